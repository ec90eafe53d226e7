use std::time::{Duration, Instant};

use super::activity::Activity;
use super::incidents::{Absences, CLEARS_AFTER, Change, Incidents};
use crate::model::{
    BootId, ClientStatus, DesiredStatus, Event, EventKind, JobPlacement, Node, Pid, Port, Problem,
    Protocol, Scheduler, Severity, TaskEvent, TaskState, Ticks, Unchecked,
};
use crate::remedy::{Decision, Heal, Jobs};
use crate::stage::Stage;

fn note(stage: &mut Stage, kind: &str, message: &str, seconds_ago: u64) {
    let time = stage.0.taken - Duration::from_secs(seconds_ago);
    let event = TaskEvent { time, kind: kind.into(), message: message.into(), cause: None };
    stage.allocation().tasks[0].events.push(event);
}

/// Pid 101 has lost its executor, and the agent starts the task again after this delay.
fn orphaned(delay: &str) -> Stage {
    let mut stage = Stage::new();
    stage.0.node = Some(Node { status: "ready".into(), eligible: true, ..Node::default() });
    stage.0.agent.as_mut().unwrap().node_id = Some("".into());
    stage.run(100);
    stage.log(101, 1);
    stage.kill(100);
    note(&mut stage, "Started", "", 900);
    note(&mut stage, "Terminated", "", 2);
    note(&mut stage, "Restarting", &format!("Task restarting in {delay}"), 2);
    let started = stage.0.taken - Duration::from_secs(900);
    let task = &mut stage.allocation().tasks[0];
    (task.state, task.restarts, task.started) = (TaskState::Pending, 1, Some(started));
    stage
}

fn listen(stage: &mut Stage, pid: u32) {
    stage.allocation().ports = vec![80];
    stage.holdings(pid).ports =
        vec![Port { protocol: Protocol::Tcp, address: ([0; 4], 80).into() }];
}

fn decide_for(heal: Heal, stage: &Stage) -> String {
    let report = stage.report();
    match &heal.decide(&report)[..] {
        [(_, Decision::Repair(plan))] => format!("reap {}", plan.processes[0].pid),
        [(_, Decision::Wait(time))] => format!("wait {time:?}"),
        [(_, Decision::Leave(why))] => why.clone(),
        all => format!("{} strays", all.len()),
    }
}

fn decide(stage: &Stage) -> String {
    decide_for(Heal { jobs: Jobs::All, limit: 10 }, stage)
}

fn shop() -> JobPlacement {
    JobPlacement {
        namespace: "default".into(),
        job: "shop".into(),
        scheduler: Scheduler::Service,
        counts: [("front".into(), 1)].into(),
        ..JobPlacement::default()
    }
}

const ONLY_COPY: &str = "it may be the only copy that serves";

#[test]
fn the_only_copy_goes_just_before_a_replacement_that_needs_its_port() {
    for (delay, decision) in [("10m0s", "wait 590s"), ("15s", "wait 5s"), ("9s", "reap 101")] {
        let mut stage = orphaned(delay);
        assert_eq!(decide(&stage), ONLY_COPY);
        listen(&mut stage, 101);
        assert_eq!(decide(&stage), decision);
    }
}

#[test]
fn a_copy_that_blocks_nothing_goes_once_its_replacement_runs() {
    let mut stage = orphaned("1s");
    stage.run(200);
    stage.log(201, 2);
    stage.allocation().tasks[0].state = TaskState::Running;
    assert_eq!(decide(&stage), "reap 101");
    let began = Ticks(stage.0.host.now.0 - 400);
    [200, 201].into_iter().for_each(|pid| stage.get(pid).identity.started = began);
    assert_eq!(decide(&stage), "wait 6s");
}

#[test]
fn the_only_copy_stays_until_the_agent_has_said_that_it_will_try_again() {
    for (kind, age, decision) in [
        ("Terminated", 1, "wait 2s"),
        ("Terminated", 4, ONLY_COPY),
        ("Not Restarting", 1, ONLY_COPY),
        ("Started", 1, "wait 2s"),
        ("Started", 4, ONLY_COPY),
    ] {
        let mut stage = orphaned("1s");
        listen(&mut stage, 101);
        note(&mut stage, kind, "", age);
        assert_eq!(decide(&stage), decision, "{kind}");
    }
    let mut stage = orphaned("1s");
    listen(&mut stage, 101);
    stage.run(200);
    stage.log(201, 2);
    note(&mut stage, "Started", "", 4);
    stage.allocation().tasks[0].state = TaskState::Running;
    assert_eq!(decide(&stage), "reap 101");
}

#[test]
fn the_only_copy_stays_if_its_replacement_fails_before_it_needs_the_port() {
    let mut stage = orphaned("1s");
    listen(&mut stage, 101);
    note(&mut stage, "Failed Artifact Download", "404", 1);
    note(&mut stage, "Restarting", "Task restarting in 1s", 1);
    assert_eq!(decide(&stage), ONLY_COPY);
}

#[test]
fn the_only_copy_goes_for_a_failed_allocation_only_just_before_that_is_rescheduled() {
    let mut stage = orphaned("1s");
    listen(&mut stage, 101);
    let own = stage.allocation();
    (own.client_status, own.tasks[0].state, own.tasks[0].failed) =
        (ClientStatus::Failed, TaskState::Dead, true);
    let mut later = own.clone();
    (later.id, later.followup) = ("b".into(), Some("e".into()));
    later.created += Duration::from_secs(1);
    stage.0.allocations.as_mut().unwrap().push(later);
    stage.0.jobs = vec![shop()];
    assert_eq!(decide(&stage), ONLY_COPY);
    for (seconds, decision) in [(60, "wait 52s"), (5, "reap 101")] {
        let due = stage.0.taken + Duration::from_secs(seconds);
        stage.0.jobs[0].waiting_evaluations = [("e".into(), due)].into();
        assert_eq!(decide(&stage), decision);
    }
    stage.0.node.as_mut().unwrap().eligible = false;
    assert_eq!(decide(&stage), ONLY_COPY);
    stage.0.node.as_mut().unwrap().eligible = true;
    let failure = TaskEvent { kind: "Driver Failure".into(), ..TaskEvent::default() };
    stage.0.allocations.as_mut().unwrap()[1].tasks[0].events.push(failure);
    assert_eq!(decide(&stage), ONLY_COPY);
}

#[test]
fn the_orphan_of_a_finished_allocation_goes_only_if_its_work_is_over_or_runs_elsewhere() {
    let mut stage = orphaned("1s");
    stage.allocation().client_status = ClientStatus::Failed;
    let mut elsewhere = stage.allocation().clone();
    (elsewhere.id, elsewhere.node_id, elsewhere.client_status) =
        ("b".into(), "other".into(), ClientStatus::Pending);
    stage.0.jobs = vec![JobPlacement { allocations: vec![elsewhere], ..shop() }];
    assert_eq!(decide(&stage), ONLY_COPY);
    stage.0.jobs[0].allocations[0].client_status = ClientStatus::Running;
    assert_eq!(decide(&stage), ONLY_COPY);
    stage.0.jobs[0].allocations[0].tasks[0].state = TaskState::Running;
    assert_eq!(decide(&stage), "reap 101");
    stage.0.jobs[0].scheduler = Scheduler::System;
    assert_eq!(decide(&stage), ONLY_COPY);
    // Its replacement has found no place.
    stage.allocation().desired_status = DesiredStatus::Stop;
    assert_eq!(decide(&stage), ONLY_COPY);
    stage.allocation().client_status = ClientStatus::Complete;
    assert_eq!(decide(&stage), "reap 101");
}

#[test]
fn batch_work_that_nomad_takes_for_complete_is_left_to_finish() {
    let mut stage = orphaned("1s");
    let allocation = stage.allocation();
    (allocation.scheduler, allocation.client_status) = (Scheduler::Batch, ClientStatus::Complete);
    assert_eq!(decide(&stage), ONLY_COPY);
    // The servers have collected the job.
    stage.0.jobs = vec![JobPlacement { counts: [].into(), ..shop() }];
    assert_eq!(decide(&stage), ONLY_COPY);
    stage.0.jobs[0].is_stopped = true;
    assert_eq!(decide(&stage), "reap 101");
}

#[test]
fn nothing_is_healed_in_another_job_beyond_the_limit_or_on_an_incomplete_report() {
    let mut stage = orphaned("1s");
    listen(&mut stage, 101);
    let named = |namespace: &str, job: &str| {
        decide_for(
            Heal { jobs: Jobs::Named(vec![(namespace.into(), job.into())]), limit: 10 },
            &stage,
        )
    };
    assert_eq!([named("default", "shop"), named("*", "shop")], ["reap 101"; 2]);
    assert_eq!(
        [named("other", "shop"), named("default", "sho")],
        ["its job is not chosen for healing"; 2]
    );
    assert!(decide_for(Heal { jobs: Jobs::All, limit: 0 }, &stage).contains("--max-victims is 0"));
    stage.0.unchecked.push(Unchecked::gap("something", "it did not answer"));
    assert!(decide(&stage).starts_with("too little can be seen"));
}

#[test]
fn an_incident_is_told_once_and_clears_only_on_complete_reports() {
    let (mut incidents, mut absences, start) =
        (Incidents::default(), Absences::default(), Instant::now());
    let mut advance = |stage: &Stage, periods: u32| {
        let updates =
            incidents.advance(&stage.report(), &[], &mut absences, start + CLEARS_AFTER * periods);
        let codes: Vec<_> = updates
            .events
            .iter()
            .map(|it| format!("{} {}", it.kind, it.code.as_ref().unwrap()))
            .collect();
        (codes.join(", "), updates.notices.iter().map(|it| it.event).collect::<Vec<_>>())
    };
    let mut stage = orphaned("15s");
    assert_eq!(
        advance(&stage, 0),
        ("finding orphan, finding dead-executor".into(), vec![Change::New])
    );
    listen(&mut stage, 101);
    assert_eq!(advance(&stage, 1), ("finding port-held".into(), vec![]));

    stage.kill(101);
    stage.0.error = Some(Problem::new("no answer", ""));
    assert_eq!(
        [advance(&stage, 2), advance(&stage, 3)],
        [(String::new(), vec![]), (String::new(), vec![])]
    );
    stage.0.error = None;
    assert_eq!(advance(&stage, 4), (String::new(), vec![]));
    let (events, notices) = advance(&stage, 5);
    assert_eq!((events.matches("cleared").count(), notices), (3, vec![Change::Cleared]));
}

#[test]
fn a_warning_that_becomes_critical_is_told_again() {
    let (mut incidents, mut absences) = (Incidents::default(), Absences::default());
    let critical = orphaned("15s").report();
    let mut warning = orphaned("15s").report();
    warning.findings.iter_mut().for_each(|it| it.severity = Severity::Warning);
    let told = [&warning, &critical, &critical, &warning].map(|report| {
        let updates = incidents.advance(report, &[], &mut absences, Instant::now());
        updates.notices.first().map(|it| it.event)
    });
    assert_eq!(told, [Some(Change::New), Some(Change::Escalated), None, None]);
}

#[test]
fn each_task_event_is_recorded_once_and_a_reboot_ends_what_was_alive() {
    let mut activity = Activity::default();
    let mut advance = |stage: &Stage| -> Vec<Event> {
        activity.advance(&stage.report(), Duration::from_secs(60), &|| &[])
    };
    let kinds = |events: &[Event]| events.iter().map(|it| it.kind).collect::<Vec<_>>();
    let mut stage = orphaned("15s");
    assert_eq!(kinds(&advance(&stage)), [EventKind::Start, EventKind::Exit]);
    assert_eq!(advance(&stage), []);
    // The clock has been set back.
    note(&mut stage, "Started", "", 500);
    assert_eq!(kinds(&advance(&stage)), [EventKind::Start]);
    // The task runs on after its template's script has failed.
    note(&mut stage, "Task hook failed", "", 1);
    assert_eq!(advance(&stage), []);

    stage.0.processes.retain(|it| it.pid() != Pid(101));
    stage.0.host.boot =
        BootId::try_from("11111111-1111-4111-8111-111111111111".to_owned()).unwrap();
    let events = advance(&stage);
    assert_eq!(kinds(&events), [EventKind::Exit, EventKind::Reboot]);
    assert_eq!(
        (events[0].cause.as_deref(), events[0].subject.job.as_deref()),
        (Some("a reboot"), Some("shop"))
    );
}
