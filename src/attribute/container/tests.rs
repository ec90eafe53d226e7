//! Whose a container is, and whether its agent holds it, in the cases that are hard to stage.

use std::time::Duration;

use crate::attribute::{Analysis, Supervision};
use crate::model::{
    ClientStatus, Code, EngineAnswer, LocalSocket, MountSource, Pid, TaskEvent, TaskState,
    TaskStatus, Unlisted,
};
use crate::stage::{ALLOC, Stage};

const MAIN: u32 = 21;

fn mounts(stage: &mut Stage) -> &mut [MountSource] {
    &mut stage.get(MAIN).container.as_mut().unwrap().mounts
}

fn add_logger(stage: &mut Stage, is_connected: bool) {
    stage.process(30, 10, 10).command = vec!["nomad".into(), "docker_logger".into()];
    let socket = |listening| LocalSocket { path: "/tmp/plugin1".into(), listening };
    let holdings = stage.holdings(30);
    holdings.sockets = vec![socket(true), socket(!is_connected)];
    holdings.task_files = vec![format!("/data/alloc/{ALLOC}/alloc/logs/.web.stdout.fifo")];
}

fn forget_allocation(stage: &mut Stage) {
    stage.0.allocations = Some(Vec::new());
    stage.0.unlisted.insert(ALLOC.into(), Unlisted::Gone);
}

fn supervision(change: impl FnOnce(&mut Stage)) -> Option<Supervision> {
    let mut stage = Stage::with_container("/docker/ID");
    change(&mut stage);
    Analysis::new(stage.0).attribution.run_of(Pid(MAIN)).map(|run| run.supervision)
}

#[test]
fn every_layout_of_cgroups_names_the_container() {
    for cgroup in
        ["/docker/ID", "/system.slice/docker-ID.scope", "/nomad.slice/docker-ID.scope/own"]
    {
        let runs = Analysis::new(Stage::with_container(cgroup).0).attribution.runs;
        assert_eq!(runs.iter().map(|run| run.main).collect::<Vec<_>>(), [Some(Pid(MAIN))]);
    }
}

#[test]
fn it_is_no_run_unless_label_name_and_mounts_all_agree() {
    let changes: [fn(&mut Stage); 7] = [
        |stage| stage.listed().label = None,
        |stage| stage.listed().label = Some(ALLOC.replace('a', "b").as_str().into()),
        |stage| stage.listed().name = format!("web2-{ALLOC}"),
        |stage| stage.listed().binds.truncate(1),
        |stage| mounts(stage).iter_mut().for_each(|it| it.device = (8, 2)),
        |stage| mounts(stage).iter_mut().for_each(|it| it.path.insert_str(5, ".old")),
        |stage| stage.0.engines[0].answer = EngineAnswer::Listed(Vec::new()),
    ];
    for (at, change) in changes.into_iter().enumerate() {
        let with_allocation_gone = |stage: &mut Stage| {
            forget_allocation(stage);
            change(stage);
        };
        assert_eq!(supervision(with_allocation_gone), None, "change {at}");
    }
}

#[test]
fn a_404_makes_an_orphan_only_if_the_agent_has_let_go_too() {
    let after_404 = |change: fn(&mut Stage)| {
        supervision(|stage| {
            forget_allocation(stage);
            change(stage);
        })
    };
    assert_eq!(after_404(|_| ()), Some(Supervision::Supervised));
    assert_eq!(after_404(|stage| add_logger(stage, true)), Some(Supervision::Supervised));
    assert_eq!(after_404(|stage| add_logger(stage, false)), Some(Supervision::Orphaned));
    assert_eq!(after_404(|stage| mounts(stage)[0].is_deleted = true), Some(Supervision::Orphaned));
}

#[test]
fn a_task_of_a_failed_allocation_is_an_orphan_only_once_the_agent_has_done_with_it() {
    let in_failed = |state| {
        supervision(|stage| {
            stage.allocation().client_status = ClientStatus::Failed;
            stage.allocation().tasks[0].state = state;
        })
    };
    assert_eq!(in_failed(TaskState::Running), Some(Supervision::Supervised));
    assert_eq!(in_failed(TaskState::Pending), Some(Supervision::Supervised));
    assert_eq!(in_failed(TaskState::Dead), Some(Supervision::Orphaned));
}

#[test]
fn a_pause_does_not_stand_in_the_way_of_a_reap_but_a_freezer_inside_the_container_does() {
    let next = |frozen: &str| {
        let mut stage = Stage::with_container("/docker/ID");
        stage.allocation().client_status = ClientStatus::Failed;
        stage.allocation().tasks[0].state = TaskState::Dead;
        stage.listed().is_paused = true;
        let cgroup = frozen.replace("ID", stage.listed().id.as_str());
        stage.holdings(MAIN).frozen_by = Some(format!("/sys/fs/cgroup/{cgroup}/freezer.state"));
        let orphan = stage.report().findings.into_iter().find(|it| it.code == Code::Orphan);
        orphan.unwrap().next[1].clone()
    };
    for own in ["docker/ID", "system.slice/docker-ID.scope", "libpod-ID.scope/container"] {
        assert_eq!(next(own), "reap", "{own}");
    }
    for other in ["docker/ID/inner", "libpod-conmon-ID.scope"] {
        assert_eq!(next(other), "explain", "{other}");
    }
}

#[test]
fn one_that_was_started_after_its_task_had_ended_is_no_run() {
    let ended = |seconds_ago| {
        supervision(|stage| {
            let time = stage.0.taken - Duration::from_secs(seconds_ago);
            stage.allocation().client_status = ClientStatus::Complete;
            stage.allocation().tasks[0].state = TaskState::Dead;
            stage.allocation().tasks[0].finished = Some(time);
            let later = TaskEvent { time: stage.0.taken, ..TaskEvent::default() };
            stage.allocation().tasks[0].events = vec![later];
        })
    };
    // It is a thousand seconds old.
    assert_eq!([ended(990), ended(1010)], [Some(Supervision::Orphaned), None]);
}

#[test]
fn a_failed_allocation_needs_its_network_until_its_poststop_task_has_run() {
    let needs_network = |poststop| {
        let mut stage = Stage::with_container("/docker/ID");
        stage.allocation().client_status = ClientStatus::Failed;
        stage.allocation().tasks[0].state = TaskState::Dead;
        stage.allocation().tasks.push(TaskStatus { state: poststop, ..TaskStatus::default() });
        Analysis::new(stage.0).needs_network(&ALLOC.into(), |_| true)
    };
    assert!(needs_network(TaskState::Pending) && !needs_network(TaskState::Dead));
}

#[test]
fn a_pending_task_may_take_its_container_back() {
    let pending = |stage: &mut Stage| {
        add_logger(stage, false);
        stage.allocation().tasks[0].state = TaskState::Pending;
    };
    assert_eq!(supervision(pending), Some(Supervision::Supervised));
}

#[test]
fn a_task_of_another_driver_is_named_as_unchecked_and_leaves_the_report_complete() {
    let mut stage = Stage::new();
    stage.allocation().tasks[0].driver = "lxc".into();
    let report = stage.report();
    assert!(report.is_complete() && report.findings.is_empty());
    assert_eq!(report.tasks_of_other_drivers(), ["1 task of the lxc driver"]);
}
