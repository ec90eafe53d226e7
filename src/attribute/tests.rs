use super::Supervision::{Frozen, LeftOver, Orphaned, OtherDriver, Supervised, Unmanaged};
use super::*;
use crate::model::{
    AgentKind, Allocation, CgroupPath, ClientStatus, ContainmentKind, Locality, Lock, LockState,
    Output, ProcessState, RunRecord, RunStanding, Unlisted,
};
use crate::stage::{ALLOC, NOBODY, Stage};

fn attribution(stage: &Stage) -> Attribution {
    attribute(&stage.0, &ProcessTree::new(&stage.0.processes))
}

fn runs(stage: &Stage) -> Vec<(Supervision, Vec<u32>)> {
    let pids = |run: &Run| run.pids().map(|pid| pid.0).collect();
    attribution(stage).runs.iter().map(|run| (run.supervision, pids(run))).collect()
}

/// A run with a child and a daemon, whose executor has died, and its replacement.
fn replaced() -> Stage {
    let mut stage = Stage::new();
    stage.run(100);
    stage.member(102, 101, 100).group = Pid(101);
    stage.member(104, 1, 103);
    stage.kill(100);
    stage.run(200);
    stage
}

#[test]
fn an_orphan_is_told_from_its_replacement_in_one_cgroup() {
    assert_eq!(runs(&replaced()), [(Orphaned, vec![101, 102, 104]), (Supervised, vec![201])]);
}

#[test]
fn a_run_keeps_its_id_when_its_executor_dies() {
    let mut stage = Stage::new();
    stage.run(100);
    assert_eq!(attribution(&stage).runs[0].id, attribution(&replaced()).runs[0].id);
}

#[test]
fn a_daemon_that_either_run_could_have_started_is_in_neither() {
    let mut stage = replaced();
    stage.member(300, 1, 300);
    assert_eq!(runs(&stage), runs(&replaced()));
    assert_eq!(attribution(&stage).ambiguous[0].members[0].pid, Pid(300));
}

#[test]
fn an_inherited_log_settles_which_run_a_daemon_comes_from() {
    let mut stage = replaced();
    stage.member(300, 1, 300);
    stage.member(400, 1, 400);
    for (pid, opening) in [(101, 1), (201, 2), (300, 2), (400, 1)] {
        stage.log(pid, opening);
    }
    assert_eq!(runs(&stage), [(Orphaned, vec![101, 102, 104, 400]), (Supervised, vec![201, 300])]);
}

#[test]
fn a_daemon_is_left_over_only_if_it_is_older_than_the_current_run() {
    let mut stage = Stage::new();
    stage.run(200);
    stage.member(300, 1, 300);
    // A job that was sent to the background in a shell of the task looks like a lost main process.
    stage.member(401, 1, 400).group = Pid(401);
    assert_eq!(runs(&stage), [(Supervised, vec![201, 300, 401])]);
    stage.kill(200);
    stage.kill(201);
    stage.kill(401);
    stage.run(500);
    assert_eq!(runs(&stage), [(LeftOver, vec![300]), (Supervised, vec![501])]);
}

#[test]
fn copied_variables_make_nobody_a_member() {
    let mut stage = Stage::new();
    stage.run(200);
    stage.process(51, 1, 50).group = Pid(51);
    stage.task_variables(51);
    assert_eq!(runs(&stage), [(Supervised, vec![201])]);
    assert_eq!(attribution(&stage).unproven, []);
}

#[test]
fn with_neither_cgroups_nor_logs_a_likely_orphan_is_only_a_suspect() {
    let mut stage = replaced();
    stage.0.processes.iter_mut().for_each(|process| process.cgroups.clear());
    stage.task_variables(101);
    assert_eq!(runs(&stage), [(Supervised, vec![201])]);
    assert_eq!(attribution(&stage).unproven[0].1, Pid(101));
}

#[test]
fn a_shell_is_not_condemned_for_what_its_child_has_open() {
    let mut stage = Stage::new();
    stage.process(50, 1, 50);
    stage.member(51, 50, 50);
    stage.log(51, 1);
    assert_eq!(runs(&stage), []);
}

#[test]
fn an_imitated_executor_neither_shields_nor_displaces_a_run() {
    let mut stage = replaced();
    stage.executor(900).user = NOBODY;
    stage.executor(20).user = NOBODY;
    assert_eq!(runs(&stage), runs(&replaced()));
}

#[test]
fn an_agent_condemns_nothing_that_its_user_could_not_signal() {
    let mut stage = replaced();
    stage.0.locality = Locality::Local { process: stage.get(10).identity, user: NOBODY };
    stage.get(201).user = NOBODY;
    assert_eq!(runs(&stage), []);
}

#[test]
fn another_agents_runs_are_left_to_it() {
    let mut stage = replaced();
    stage.task_variables(101);
    stage.0.allocations = Some(Vec::new());
    assert_eq!(runs(&stage).len(), 2);
    stage.0.alloc_dirs = vec!["/other/alloc".into()];
    assert_eq!(runs(&stage), []);
}

#[test]
fn a_nameless_leftover_is_disputed_while_two_agents_run() {
    let mut stage = Stage::new();
    stage.process(100, 1, 100).cgroups = vec![format!("/nomad/{ALLOC}")];
    assert_eq!(runs(&stage), [(LeftOver, vec![100])]);
    let rival = stage.get(10).clone();
    let other = stage.process(11, 1, 11);
    (other.name, other.command) = (rival.name, rival.command);
    assert_eq!((runs(&stage), attribution(&stage).disputed), (vec![], vec![Pid(100)]));
}

#[test]
fn an_executor_is_unmanaged_only_while_its_agent_is_up() {
    let mut stage = Stage::new();
    stage.run(100);
    stage.holdings(100).sockets.pop();
    assert_eq!(runs(&stage), [(Unmanaged, vec![101])]);
    (stage.0.agent, stage.0.locality) = (None, Locality::Unproven);
    assert_eq!(runs(&stage), [(Supervised, vec![101])]);
    stage.get(100).state = ProcessState::Stopped;
    assert_eq!(runs(&stage), [(Frozen, vec![101])]);
}

#[test]
fn a_container_is_shown_but_never_an_orphan() {
    let mut stage = Stage::new();
    stage.allocation().tasks[0].driver = "docker".into();
    stage.process(50, 1, 50).name = "containerd-shim".into();
    stage.process(51, 50, 51);
    stage.task_variables(51);
    stage.process(52, 51, 51);
    assert_eq!(runs(&stage), [(OtherDriver, vec![51, 52])]);

    stage.0.allocations = None;
    stage.get(51).cgroups = vec![format!("/nomad.slice/{ALLOC}.web.scope")];
    assert_eq!(runs(&stage), [(OtherDriver, vec![51, 52])]);
}

#[test]
fn a_zombie_is_no_member_and_no_executor() {
    let mut stage = Stage::new();
    stage.run(100);
    stage.member(102, 101, 100).state = ProcessState::Zombie;
    stage.get(100).state = ProcessState::Zombie;
    assert_eq!(runs(&stage), [(Orphaned, vec![101])]);
}

#[test]
fn an_orphan_stays_one_under_the_shim_of_an_agent_in_a_container() {
    let mut stage = replaced();
    stage.process(5, 1, 5).name = "containerd-shim".into();
    stage.get(101).parent = Pid(5);
    assert_eq!(runs(&stage), runs(&replaced()));
}

#[test]
fn a_lone_process_of_an_unknown_driver_is_no_orphan() {
    let mut stage = Stage::new();
    stage.member(100, 1, 100);
    stage.log(100, 1);
    assert_eq!(runs(&stage), [(LeftOver, vec![100])]);
    stage.0.allocations = None;
    assert_eq!(runs(&stage), [(OtherDriver, vec![100])]);
}

#[test]
fn an_adoption_takes_in_descendants_but_not_the_other_jobs_of_a_login() {
    let mut stage = Stage::new();
    stage.run(200);
    stage.allocation().adopted = vec![stage.process(51, 1, 50).identity];
    stage.process(52, 1, 50);
    stage.process(53, 51, 50);
    assert_eq!(runs(&stage), [(Supervised, vec![51, 53, 201])]);
}

#[test]
fn an_orphan_whose_adoption_has_failed_is_an_orphan_again() {
    let mut stage = replaced();
    let adoption = Allocation {
        id: "adoption".into(),
        adopted: vec![stage.get(101).identity],
        ..stage.allocation().clone()
    };
    stage.kill(104);
    stage.0.allocations.as_mut().unwrap().push(adoption);
    assert_eq!(runs(&stage), [(Supervised, vec![201])]);
    stage.0.allocations.as_mut().unwrap()[1].client_status = ClientStatus::Failed;
    assert_eq!(runs(&stage), [(Orphaned, vec![101, 102]), (Supervised, vec![201])]);
}

#[test]
fn the_main_process_of_an_exec_task_leads_its_own_session() {
    let mut stage = Stage::new();
    stage.allocation().tasks[0].driver = "exec".into();
    stage.member(101, 1, 101);
    stage.member(102, 101, 102);
    stage.executor(200);
    stage.member(201, 200, 201);
    assert_eq!(runs(&stage), [(Orphaned, vec![101, 102]), (Supervised, vec![201])]);
}

#[test]
fn an_operators_writer_to_a_log_takes_nobody_with_it() {
    let mut stage = Stage::new();
    stage.process(51, 1, 50);
    stage.process(52, 1, 50);
    stage.log(51, 1);
    // A login shell that has redirected its own output.
    stage.process(60, 1, 60);
    stage.process(61, 60, 61);
    stage.log(61, 2);
    assert_eq!(runs(&stage), [(LeftOver, vec![51])]);
    stage.task_variables(51);
    assert_eq!(runs(&stage), [(LeftOver, vec![51, 52])]);
}

#[test]
fn a_writer_to_a_log_counts_in_anothers_session_only_where_no_cgroup_would_find_it() {
    let runs_in = |session, containment: Option<_>| {
        let mut stage = Stage::new();
        stage.0.agent.as_mut().unwrap().kind = AgentKind::Embedded;
        let record = |id: &str, containment| RunRecord {
            id: id.into(),
            alloc_id: ALLOC.into(),
            task: "web".into(),
            executor: None,
            main: None,
            standing: RunStanding::Held,
            containment,
            run_tag: None,
        };
        let own = containment.map(|it| record("00000001", it));
        let unrelated = record("00000002", ContainmentKind::Subreaper);
        stage.0.records = Some(own.into_iter().chain([unrelated]).collect());
        stage.process(50, 1, 50);
        let path = format!("/data/runs/{ALLOC}/web/00000001/stdout");
        stage.process(60, 1, session).outputs =
            vec![Output { descriptor: 1, path, ..Output::default() }];
        runs(&stage).len()
    };
    let (live_leader, other_namespace, dead_leader) = (50, 0, 55);
    let sessions = [live_leader, other_namespace, dead_leader];
    assert_eq!(sessions.map(|it| runs_in(it, None)), [0, 0, 1]);
    assert_eq!(sessions.map(|it| runs_in(it, Some(ContainmentKind::Cgroup))), [0, 0, 1]);
    assert_eq!(sessions.map(|it| runs_in(it, Some(ContainmentKind::Subreaper))), [1, 0, 1]);
}

#[test]
fn a_cgroup_alone_does_not_make_another_nodes_allocation_this_agents() {
    let mut stage = Stage::new();
    stage.member(100, 1, 100);
    let elsewhere = Unlisted::Elsewhere(stage.allocation().clone().into());
    stage.0.allocations = Some(Vec::new());
    stage.0.unlisted.insert(ALLOC.into(), Unlisted::Gone);
    assert_eq!(runs(&stage), [(LeftOver, vec![100])]);
    stage.0.unlisted.insert(ALLOC.into(), elsewhere);
    assert_eq!((runs(&stage), attribution(&stage).disputed), (vec![], vec![Pid(100)]));
}

#[test]
fn a_second_agent_of_another_name_is_known_by_its_state_file() {
    let mut stage = Stage::new();
    stage.process(100, 1, 100).cgroups = vec![format!("/nomad/{ALLOC}")];
    stage.process(11, 1, 11).command = vec!["canary".into(), "agent".into()];
    assert_eq!(runs(&stage), [(LeftOver, vec![100])]);
    for (pid, path) in [(10, "/data/client/state.db"), (11, "/other/client/state.db")] {
        stage.holdings(pid).locks =
            vec![Lock { path: path.into(), state: LockState::Exclusive, file: None }];
    }
    assert_eq!((runs(&stage), attribution(&stage).disputed), (vec![], vec![Pid(100)]));
}

#[test]
fn an_agent_in_a_container_has_its_cgroups_below_the_containers() {
    let mut stage = Stage::new();
    stage.process(100, 1, 100).main_cgroup =
        Some(CgroupPath::V1(format!("/docker/x/nomad/{ALLOC}.web")));
    stage.process(200, 1, 200).main_cgroup = Some(CgroupPath::V1(format!("/nomad/{ALLOC}.web")));
    assert_eq!(runs(&stage), [(LeftOver, vec![200])]);
    stage.0.cgroup_root = Some("/docker/x".into());
    assert_eq!(runs(&stage), [(LeftOver, vec![100])]);
}
