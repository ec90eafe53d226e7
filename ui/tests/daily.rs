//! What keeps a busy node readable.

use opsctl::model::{ClientStatus, Pid, TaskState, Ticks};

use super::Rig;
use crate::ui::app::{Effect, Event};
use crate::ui::log::Merger;

#[test]
fn finished_allocations_take_one_row_unless_they_have_left_a_process() {
    let mut rig = Rig::healthy(160, 45);
    for index in 0..9 {
        let id = rig.node.allocation("nightly", index, 9);
        let allocation = rig.node.0.allocations.as_mut().unwrap().last_mut().unwrap();
        (allocation.client_status, allocation.tasks[0].state) =
            (ClientStatus::Complete, TaskState::Dead);
        allocation.scheduler = opsctl::model::Scheduler::Batch;
        if index == 4 {
            rig.node.run(&id, 600, "/opt/job", 0);
            rig.node.kill(600);
        }
    }
    rig.wait(5);
    rig.shows("▸ 8 finished").shows("app[4]").lacks("app[5]").click("▸ 8 finished");
    rig.shows("nightly.app[5]");
}

#[test]
fn only_the_end_of_a_process_that_matters_stays_in_view() {
    let mut rig = Rig::healthy(160, 45);
    let now = rig.node.0.host.now;
    let young = rig.node.process(103, 101, 100, &["sleep"]);
    young.identity.started = Ticks(now.0);
    rig.wait(1);
    rig.shows("─ sleep").node.kill(103);
    rig.node.kill(202);
    rig.wait(1);
    rig.lacks("─ sleep").lacks("ended sleep").shows("ended mailer worker");
}

#[test]
fn a_long_status_is_whole_and_a_sum_of_memory_says_what_it_is() {
    let mut rig = Rig::healthy(160, 45);
    for allocation in rig.node.0.allocations.iter_mut().flatten() {
        allocation.tasks[0].memory_mb = 64;
    }
    rig.node.0.allocations.as_mut().unwrap()[3].client_status = ClientStatus::Pending;
    rig.wait(1);
    rig.shows("◐ 1/2 running").lacks("…").click("ledger");
    rig.shows("≤15M of 64M").shows("counts shared pages for each of 2 processes");
    let measured = rig.app.wanted().memory.unwrap();
    let pids: Vec<_> = rig.app.scene.processes_of(&measured).iter().map(|it| it.pid).collect();
    assert_eq!(pids, [Pid(101), Pid(102)]);
    rig.event(Event::Memory(measured, Some(9 << 20)));
    rig.shows("9.0M without repeats").press("4").shows("16M┤").shows("0┤");
}

#[test]
fn a_signal_is_never_offered_for_a_process_that_would_not_get_it() {
    let mut rig = Rig::troubled(120, 40);
    rig.press("K").shows("cannot signal a stray");
    rig.press("⇥⇥/pid 502⏎K").shows("only a task's main process");
    rig.press("⎋/pid 501⏎K").shows("Send SIGHUP");
    // Another signal is another plan, so the confirm button must be chosen again.
    assert!(rig.press("→5").shows("Send SIGKILL").press("⏎").applied().is_empty());
}

#[test]
fn a_copied_command_reaches_the_same_agent_and_is_one_line() {
    let mut rig = Rig::healthy(120, 40);
    rig.app.connection = vec!["--address".into(), "unix:///a b".into()];
    rig.node.0.allocations.as_mut().unwrap()[0].job = "a\nreboot".into();
    rig.wait(9);
    let Some(Effect::Copy(text)) = rig.press("gjc").effects.pop() else { panic!() };
    assert_eq!(text, r"opsctl job status --namespace default 'a\nreboot' --address 'unix:///a b'");
}

#[test]
fn a_long_log_line_wraps_and_a_search_goes_to_the_place_of_its_match() {
    let mut rig = Rig::healthy(80, 24);
    let task = rig.press("j2⏎").app.selected_task().unwrap();
    let text = format!("start {0}Needle {0}end\n", "日本 ".repeat(900));
    rig.event(Event::Log(task.clone(), Merger::default().merge([Ok(text), Ok(String::new())])));
    rig.shows("end").lacks("Needle").press("/needle⏎").shows("Needle").lacks("end\n");
    rig.event(Event::Log(task, Merger::default().merge([Ok("new".into()), Ok(String::new())])));
    rig.shows("Needle").press("⎋W").shows("start").lacks("Needle");
}
