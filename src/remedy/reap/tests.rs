use super::*;
use crate::attribute::Analysis;
use crate::model::{
    CgroupPath, ClientStatus, DesiredStatus, EngineAnswer, Locality, Namespaces, ProcessState,
    TaskEvent, TaskState, Ticks, Unlisted,
};
use crate::remedy::{Action, Ending, RefusalKind};
use crate::stage::{ALLOC, Stage};

const ALL: Selection = Selection::All { limit: Selection::DEFAULT_LIMIT };

fn reaped(stage: &Stage, selection: Selection) -> Result<Vec<u32>, RefusalKind> {
    let plan = Action::Reap(Reap { force: true, ..Reap::of(selection) }).plan(&stage.report());
    Ok(plan.map_err(|refusal| refusal.kind)?.processes.iter().map(|it| it.pid.0).collect())
}

fn orphaned() -> Stage {
    let mut stage = Stage::new();
    stage.run(100);
    stage.kill(100);
    stage
}

fn replaced() -> Stage {
    let mut stage = orphaned();
    stage.run(200);
    stage
}

#[test]
fn every_finding_of_a_duplicate_leads_to_the_unsupervised_copy() {
    let stage = replaced();
    let ids: Vec<_> = stage.report().findings.into_iter().map(|finding| finding.id).collect();
    assert_eq!(ids.len(), 3);
    for id in &ids {
        assert_eq!(reaped(&stage, Selection::Findings(vec![id.clone()])), Ok(vec![101]));
    }
    assert_eq!(reaped(&stage, Selection::Findings(ids)), Ok(vec![101]));
}

#[test]
fn all_leaves_the_only_copy_until_the_agent_moves_on() {
    let mut stage = orphaned();
    assert_eq!(reaped(&stage, ALL), Ok(vec![]));
    assert_eq!(reaped(&stage, Selection::Pid(Pid(101))), Ok(vec![101]));
    stage.allocation().tasks[0].state = TaskState::Pending;
    assert_eq!(reaped(&stage, ALL), Ok(vec![101]));
    assert_eq!(reaped(&stage, Selection::All { limit: 0 }), Err(RefusalKind::Forbidden));
}

#[test]
fn an_orphan_stays_replaced_between_two_starts_of_a_crash_loop() {
    // The orphan is 999 s old.
    for (ended_ago, victims) in [(1000, vec![]), (998, vec![101])] {
        let mut stage = orphaned();
        let time = stage.0.taken - std::time::Duration::from_secs(ended_ago);
        stage.allocation().tasks[0].events =
            vec![TaskEvent { time, kind: "Terminated".into(), ..TaskEvent::default() }];
        assert_eq!(reaped(&stage, ALL), Ok(victims));
    }
}

#[test]
fn all_never_takes_an_unmanaged_run() {
    let mut stage = Stage::new();
    stage.run(100);
    stage.holdings(100).sockets.pop();
    stage.allocation().desired_status = DesiredStatus::Stop;
    assert_eq!(reaped(&stage, ALL), Ok(vec![]));
    assert_eq!(reaped(&stage, Selection::Pid(Pid(101))), Ok(vec![101, 100]));
}

#[test]
fn an_ambiguous_process_goes_only_by_its_pid() {
    let mut stage = replaced();
    stage.member(300, 1, 300);
    let id = stage.report().findings.pop().unwrap().id;
    assert!(id.as_str().starts_with("ambiguous-"));
    assert_eq!(reaped(&stage, ALL), Ok(vec![101]));
    assert_eq!(reaped(&stage, Selection::Findings(vec![id])), Err(RefusalKind::Forbidden));
    assert_eq!(reaped(&stage, Selection::Pid(Pid(300))), Ok(vec![300]));
}

#[test]
fn nothing_but_a_stray_can_be_named() {
    let mut stage = replaced();
    stage.process(50, 1, 50);
    stage.member(102, 101, 100).state = ProcessState::Zombie;
    for pid in [1, 10, 50, 102, 200, 201] {
        assert_eq!(reaped(&stage, Selection::Pid(Pid(pid))), Err(RefusalKind::Forbidden), "{pid}");
    }
    assert_eq!(reaped(&stage, Selection::Pid(Pid(7))), Err(RefusalKind::Unknown("7".into())));
}

#[test]
fn a_run_that_opsctl_descends_from_is_left_whole() {
    let mut stage = replaced();
    stage.0.host.observer = stage.member(150, 101, 100).pid();
    assert_eq!(reaped(&stage, ALL), Ok(vec![]));
    assert_eq!(reaped(&stage, Selection::Pid(Pid(101))), Err(RefusalKind::Forbidden));
}

#[test]
fn what_is_unknown_makes_no_victim() {
    let mut hidden = replaced();
    hidden.task_variables(101);
    hidden.0.allocations = Some(Vec::new());
    hidden.0.unlisted.insert(ALLOC.into(), Unlisted::Unknown("refused".into()));
    let mut unproven = replaced();
    unproven.0.locality = Locality::Unproven;
    for stage in [hidden, unproven] {
        assert!(!stage.report().findings.is_empty());
        assert_eq!(reaped(&stage, ALL), Err(RefusalKind::Blind));
        assert_eq!(reaped(&stage, Selection::Pid(Pid(101))), Err(RefusalKind::Blind));
    }
}

#[test]
fn all_spares_a_container_whose_pid_namespace_would_take_another_with_it() {
    let reaped_beside = |pid, selection| {
        let mut stage = Stage::with_container("/docker/ID");
        stage.allocation().client_status = ClientStatus::Complete;
        stage.allocation().tasks[0].state = TaskState::Dead;
        let other = stage.process(pid, 1, pid);
        other.main_cgroup = Some(CgroupPath::V2(format!("/docker/{}", "d".repeat(64))));
        for pid in [21, pid] {
            stage.get(pid).namespaces = Some(Namespaces { mount: pid.into(), pid: 7 });
        }
        reaped(&stage, selection).unwrap()
    };
    let (owner, guest) = (15, 30);
    assert_eq!(reaped_beside(owner, ALL), [21]);
    assert_eq!(reaped_beside(guest, ALL), [0; 0]);
    assert_eq!(reaped_beside(guest, Selection::Pid(Pid(21))), [21]);
}

#[test]
fn a_container_is_left_unless_it_is_proved_again_just_before_its_removal() {
    let check_after = |change: fn(&mut Stage)| {
        let mut stage = Stage::with_container("/docker/ID");
        stage.allocation().client_status = ClientStatus::Complete;
        stage.allocation().tasks[0].state = TaskState::Dead;
        let logmon = stage.process(30, 1, 30).identity;
        let planned = Analysis::new(stage.0.clone());
        let victim = Victim::of_run(&planned, &planned.attribution.runs[0]);
        let victim = Victim { helpers: vec![logmon], ..victim };
        change(&mut stage);
        apply::why_not_now(&victim, &Analysis::new(stage.0)).map_err(|abort| abort.0)
    };
    let renamed = |stage: &mut Stage| stage.listed().name = "kept".into();
    let restarted = |stage: &mut Stage| stage.get(21).identity.started = Ticks(99_000);
    let stopped = |stage: &mut Stage| {
        [20, 21].into_iter().for_each(|pid| stage.kill(pid));
        stage.0.engines[0].answer = EngineAnswer::Listed(Vec::new());
    };
    let unanswered =
        |stage: &mut Stage| stage.0.engines[0].answer = EngineAnswer::Failed("timed out".into());
    assert_eq!(check_after(|_| ()), Ok(None));
    assert_eq!(check_after(renamed), Err(Ending::Refused));
    assert_eq!(check_after(restarted), Err(Ending::Refused));
    assert!(check_after(stopped).unwrap().unwrap().starts_with("it has ended by itself"));
    assert_eq!(check_after(unanswered), Err(Ending::Unverified));
    assert_eq!(check_after(|stage| stage.0.processes.clear()), Err(Ending::Unverified));
}
