use std::time::Duration;

use super::decide::{Action, Decider, Order, RunEvent};
use crate::executor::{MainExit, Record};
use crate::model::{Identity, Pid};
use crate::os::Exit;

const NOW: Duration = Duration::from_secs(100);
const LAUNCH: Action = Action::Launch { is_failing: false };

fn id(pid: u32) -> Identity {
    Identity { pid: Pid(pid), ..Identity::default() }
}

/// The main process is 1.
fn supervised_by(executor: u32) -> Record {
    let (main, supervisor) = (Some(id(1)), Some(id(executor)));
    Record { executors: vec![id(executor)], main, supervisor, ..Record::default() }
}

fn alive(executor: Option<u32>) -> Action {
    Action::Report(RunEvent::Alive { main: id(1), executor: executor.map(id) })
}

/// It has reported a run under executor 2.
fn running(order: Order) -> Decider {
    Decider {
        order: Some(order),
        main: Some(id(1)),
        supervising: Some(id(2)),
        ..Decider::default()
    }
}

#[test]
fn a_start_is_reported_only_once_the_command_cannot_fail_to_start() {
    let mut decider = Decider { order: Some(Order::Run), ..Decider::default() };
    assert_eq!(decider.next(&Record::default(), None, NOW), LAUNCH);
    let starting = Record { supervisor: None, ..supervised_by(2) };
    assert!(matches!(decider.next(&starting, Some(id(2)), NOW), Action::Wait(Some(_))));
    assert_eq!(decider.next(&supervised_by(2), Some(id(2)), NOW), alive(Some(2)));
    assert_eq!(decider.next(&supervised_by(2), Some(id(2)), NOW), Action::Wait(None));
}

#[test]
fn each_loss_is_reported_once_and_waits_for_an_order() {
    let mut decider = Decider { frozen: true, ..running(Order::Run) };
    for (lost, frozen) in [(2, true), (3, false)] {
        let actions = [(); 3].map(|()| decider.next(&supervised_by(lost), None, NOW));
        let loss = Action::Report(RunEvent::ExecutorLost { frozen });
        assert_eq!(actions, [alive(None), loss, Action::Wait(None)]);

        decider.take(Order::Adopt);
        assert_eq!(decider.next(&supervised_by(lost), None, NOW), LAUNCH);
        let new = lost + 1;
        let actions = [(); 2].map(|()| decider.next(&supervised_by(new), Some(id(new)), NOW));
        assert_eq!(actions, [alive(Some(new)), Action::Wait(None)]);
    }
}

#[test]
fn a_run_whose_main_process_has_exited_gets_an_executor_to_finish_it() {
    let mut decider = Decider { supervising: None, ..running(Order::Run) };
    let exited = Record { main_exit: Some(MainExit::Exited(Exit::Code(0))), ..supervised_by(2) };
    assert_eq!(decider.next(&exited, None, NOW), LAUNCH);
    let ended = Record { ended: true, ..exited };
    assert!(matches!(decider.next(&ended, Some(id(3)), NOW), Action::Wait(_)));
    assert_eq!(decider.next(&ended, None, NOW), Action::Report(RunEvent::Ended(ended.result())));
}

#[test]
fn a_stop_is_final_and_is_sent_to_each_new_executor() {
    let mut decider = Decider { is_stop_sent: true, supervising: None, ..running(Order::Stop) };
    decider.take(Order::Leave);
    assert_eq!(decider.next(&supervised_by(2), None, NOW), LAUNCH);
    decider.note_launch(NOW);
    assert_eq!(decider.next(&supervised_by(2), Some(id(3)), NOW), Action::SendStop);
}

#[test]
fn a_run_that_is_left_loses_its_executor_and_is_only_watched() {
    let mut decider = running(Order::Leave);
    assert_eq!(decider.next(&supervised_by(2), Some(id(2)), NOW), Action::KillExecutor);
    let actions = [(); 2].map(|()| decider.next(&supervised_by(2), None, NOW));
    assert_eq!(actions, [alive(None), Action::WaitForMembers]);
}

#[test]
fn executors_that_die_at_once_are_launched_less_and_less_often() {
    let mut decider = Decider { order: Some(Order::Run), ..Decider::default() };
    let (mut now, mut pauses) = (NOW, Vec::new());
    loop {
        match decider.next(&Record::default(), None, now) {
            Action::Wait(Some(pause)) => {
                now += pause;
                pauses.push(pause.as_millis());
            }
            Action::Launch { is_failing: false } => decider.note_launch(now),
            action => break assert_eq!(action, Action::Launch { is_failing: true }),
        }
    }
    assert_eq!(pauses, [8, 16, 32, 64, 128, 256, 512, 1024, 2048, 4096, 5000]);
}
