//! What is wanted and does not run, for the states that real agents cannot be brought into quickly.

use std::time::Duration;

use super::{Options, Verdict, diagnose};
use crate::model::{
    AdoptedFrom, Allocation, ClientStatus, Code, DesiredStatus, JobPlacement, Node, Pid,
    ProcessState, Severity, Snapshot, TaskEvent, TaskState, TaskStatus, Ticks,
};
use crate::stage::Stage;

fn found(stage: &Stage) -> Vec<(Code, Severity)> {
    stage.report().findings.iter().map(|it| (it.code, it.severity)).collect()
}

fn ago(stage: &Stage, seconds: u64) -> jiff::Timestamp {
    stage.0.taken - Duration::from_secs(seconds)
}

/// An allocation that has not changed for an hour, of a driver that opsctl cannot see into.
fn old_container() -> Stage {
    let mut stage = Stage::new();
    stage.0.node = Some(Node { status: "ready".into(), eligible: true, ..Node::default() });
    let then = ago(&stage, 3600);
    let allocation = stage.allocation();
    (allocation.created, allocation.modified) = (then, then);
    allocation.tasks[0].driver = "docker".into();
    stage
}

#[test]
fn a_live_allocation_is_healthy_after_an_hour_only_if_it_is_wanted_and_runs() {
    use {ClientStatus as Client, DesiredStatus as Desired};
    for desired in [Desired::Run, Desired::Stop, Desired::Evict, Desired::Unknown] {
        for client in [Client::Pending, Client::Running, Client::Unknown] {
            for task in
                [TaskState::Pending, TaskState::Running, TaskState::Dead, TaskState::Unknown]
            {
                let mut stage = old_container();
                let allocation = stage.allocation();
                (allocation.desired_status, allocation.client_status) = (desired, client);
                allocation.tasks[0].state = task;
                let runs =
                    (desired, client, task) == (Desired::Run, Client::Running, TaskState::Running);
                let expected = if runs { Verdict::Healthy } else { Verdict::Warnings };
                assert_eq!(stage.report().verdict(), expected, "{desired}/{client}, {task}");
            }
        }
    }
}

#[test]
fn a_paused_task_and_those_that_wait_behind_it_are_not_stuck() {
    let mut stage = old_container();
    let allocation = stage.allocation();
    allocation.client_status = ClientStatus::Pending;
    (allocation.tasks[0].state, allocation.tasks[0].is_paused) = (TaskState::Pending, true);
    let hook = Some("poststart".into());
    let follower =
        TaskStatus { name: "after".into(), hook, is_paused: false, ..allocation.tasks[0].clone() };
    allocation.tasks.push(follower);
    assert_eq!(found(&stage), []);
    stage.allocation().tasks[0].is_paused = false;
    assert_eq!(found(&stage), [(Code::StuckPending, Severity::Warning)]);
}

/// The staged allocation with its job, whose other allocations are on another node. Each is given
/// as its index, its status and how many seconds ago it was created; it lasted for 20.
fn with_job(mut stage: Stage, count: u32, others: &[(u32, ClientStatus, u64)]) -> Stage {
    let own = stage.allocation().clone();
    let other = |&(index, client_status, age): &(u32, ClientStatus, u64)| Allocation {
        id: format!("{index}-{age}").as_str().into(),
        name: format!("shop.front[{index}]"),
        node_id: "other".into(),
        desired_status: DesiredStatus::Run,
        client_status,
        created: ago(&stage, age),
        modified: ago(&stage, age.saturating_sub(20)),
        ..own.clone()
    };
    let (allocations, former) =
        others.iter().map(other).chain([own.clone()]).partition(Allocation::is_wanted);
    let (namespace, job, counts) = (own.namespace, own.job, [(own.group, count)].into());
    stage.0.jobs = vec![JobPlacement {
        namespace,
        job,
        counts,
        allocations,
        former,
        ..JobPlacement::default()
    }];
    stage
}

#[test]
fn an_adopted_copy_makes_a_failure_a_warning_while_it_lives() {
    let mut stage = old_container();
    let kept = stage.process(500, 1, 500).identity;
    let origin = stage.allocation().clone();
    let (job, group, task) = (origin.job.clone(), origin.group.clone(), "web".to_owned());
    let adoption = Allocation {
        id: "cccccccc-0000-4000-8000-000000000000".into(),
        job: "opsctl-adopted-web".into(),
        adopted: vec![kept],
        adopted_from: Some(AdoptedFrom { job, group, index: 0, task }),
        ..origin
    };
    let failed = stage.allocation();
    (failed.client_status, failed.tasks[0].state) = (ClientStatus::Failed, TaskState::Dead);
    stage.0.allocations.as_mut().unwrap().push(adoption);
    assert_eq!(found(&stage), [(Code::Down, Severity::Warning)]);
    assert!(stage.report().findings[0].summary.contains("only the adopted pid 500"));
    let other = TaskStatus { name: "other".into(), ..stage.allocation().tasks[0].clone() };
    stage.allocation().tasks.push(other);
    assert_eq!(found(&stage), [(Code::Down, Severity::Critical)]);
    stage.allocation().tasks.pop();
    stage.kill(500);
    assert_eq!(found(&stage), [(Code::Down, Severity::Critical)]);
}

#[test]
fn a_failure_is_down_until_a_replacement_runs_on_any_node() {
    use ClientStatus::{Complete, Failed, Pending, Running};
    let severity = |count, others: &[_]| {
        let mut stage = old_container();
        let allocation = stage.allocation();
        (allocation.desired_status, allocation.client_status) = (DesiredStatus::Stop, Failed);
        allocation.tasks[0].state = TaskState::Dead;
        found(&with_job(stage, count, others)).first().map(|&(code, severity)| {
            assert_eq!(code, Code::Down);
            severity
        })
    };
    assert_eq!(severity(1, &[]), Some(Severity::Critical));
    assert_eq!(severity(1, &[(0, Pending, 10)]), Some(Severity::Critical));
    assert_eq!(severity(1, &[(0, Failed, 100)]), Some(Severity::Critical));
    assert_eq!(severity(2, &[(1, Running, 4000)]), Some(Severity::Warning));
    assert_eq!(severity(1, &[(0, Running, 10)]), None);
    assert_eq!(severity(1, &[(0, Complete, 100), (0, Pending, 1)]), None, "a later update");
    assert_eq!(severity(0, &[]), None, "scaled to nothing");
}

#[test]
fn a_replacement_of_two_failures_is_trusted_once_it_has_outlasted_them() {
    let codes = |age, failures: &[u64]| {
        let mut stage = old_container();
        let created = ago(&stage, age);
        (stage.allocation().created, stage.allocation().previous) = (created, Some("old".into()));
        let others: Vec<_> =
            failures.iter().map(|&it| (0, ClientStatus::Failed, age + it)).collect();
        found(&with_job(stage, 1, &others))
    };
    assert_eq!(codes(10, &[50, 100]), [(Code::RestartLoop, Severity::Warning)]);
    assert_eq!([codes(10, &[50]), codes(60, &[50, 100])], [[], []]);
}

/// The third allocation of an instance, on the observed node, after two that failed.
fn rescheduled_twice(client_status: ClientStatus) -> Stage {
    let mut stage = old_container();
    let created = ago(&stage, 10);
    let allocation = stage.allocation();
    (allocation.created, allocation.previous) = (created, Some("old".into()));
    allocation.client_status = client_status;
    let node = allocation.node_id.clone();
    stage.0.node.as_mut().unwrap().id = node;
    with_job(stage, 1, &[(0, ClientStatus::Failed, 60), (0, ClientStatus::Failed, 110)])
}

#[test]
fn an_instance_that_fails_between_two_looks_is_not_forgotten() {
    let states = [(ClientStatus::Running, Code::RestartLoop), (ClientStatus::Failed, Code::Down)];
    for [(before, _), (after, expected)] in [states, [states[1], states[0]]] {
        let (earlier, mut latest) = (rescheduled_twice(before).0, rescheduled_twice(after).0);
        latest.host.now = Ticks(latest.host.now.0 + 1000);
        let report = diagnose(Snapshot { earlier: Some(earlier), latest }, &Options::default());
        assert_eq!(report.findings.iter().map(|it| it.code).collect::<Vec<_>>(), [expected]);
    }
}

#[test]
fn a_replacement_that_began_after_the_node_was_listed_is_judged_too() {
    let mut stage = rescheduled_twice(ClientStatus::Running);
    *stage.allocation() = stage.0.jobs[0].former[0].clone();
    assert_eq!(found(&stage), [(Code::RestartLoop, Severity::Warning)]);
}

#[test]
fn a_task_that_must_wait_out_its_restart_interval_is_reported() {
    let mut stage = old_container();
    let event = |kind: &str, message: &str| TaskEvent {
        time: ago(&stage, 2400),
        kind: kind.into(),
        message: message.into(),
        cause: None,
    };
    let delay = "Exceeded allowed attempts, applying a delay - Task restarting in 23h10m";
    let events = vec![event("Started", ""), event("Terminated", ""), event("Restarting", delay)];
    let task = &mut stage.allocation().tasks[0];
    (task.state, task.started, task.events) = (TaskState::Pending, Some(events[0].time), events);
    assert_eq!(found(&stage), [(Code::RestartLoop, Severity::Warning)]);
}

#[test]
fn zombies_are_a_warning_only_while_they_multiply() {
    let severity = |ages: &[u64]| {
        let mut stage = Stage::new();
        stage.run(100);
        for (pid, age) in (200..).zip(ages) {
            let started = Ticks(stage.0.host.now.0 - age * 100);
            let zombie = stage.member(pid, 101, 100);
            (zombie.state, zombie.identity.started) = (ProcessState::Zombie, started);
        }
        found(&stage)[0].1
    };
    assert_eq!([&[5][..], &[5, 5, 5], &[900, 899, 897]].map(severity), [Severity::Info; 3]);
    assert_eq!([&[30, 20, 10][..], &[900; 10]].map(severity), [Severity::Warning; 2]);
}

#[test]
fn a_young_worker_is_an_earlier_runs_only_if_its_session_began_before_the_executors() {
    let codes = |restarts, opening, session, serial| {
        let mut stage = Stage::new();
        stage.allocation().tasks[0].restarts = restarts;
        stage.run(200);
        stage.log(201, 1);
        stage.holdings(200).session_serial = Some(50);
        stage.member(99_990, 1, session);
        stage.log(99_990, opening);
        stage.holdings(99_990).session_serial = serial;
        let findings = stage.report().findings.into_iter();
        findings.filter(|it| it.pids == [Pid(99_990)]).map(|it| it.code).collect::<Vec<_>>()
    };
    // The order of PIDs says nothing, either way.
    for session in [150, 250] {
        assert_eq!(codes(1, 2, session, Some(49)), [Code::Orphan]);
        assert_eq!(codes(1, 2, session, Some(51)), []);
        assert_eq!(codes(1, 2, session, None), [Code::Ambiguous]);
    }
    assert_eq!(codes(1, 2, 99_990, Some(51)), [Code::Ambiguous]);
    assert_eq!([codes(1, 1, 150, Some(49)), codes(0, 2, 150, Some(49))], [[], []]);
}

#[test]
fn a_batch_job_is_not_stopping_while_its_poststart_task_works() {
    let mut stage = old_container();
    let tasks = &mut stage.allocation().tasks;
    tasks.push(TaskStatus { hook: Some("poststart".into()), ..tasks[0].clone() });
    tasks[0].state = TaskState::Dead;
    assert_eq!(found(&stage), []);
    stage.allocation().tasks[1].is_sidecar = true;
    assert_eq!(found(&stage), [(Code::StuckStopping, Severity::Warning)]);
}

#[test]
fn a_poststop_task_is_blamed_for_a_late_stop_even_while_it_is_blocked() {
    for state in [ProcessState::Sleeping, ProcessState::Blocked] {
        let mut stage = Stage::new();
        stage.run(100);
        stage.member(102, 101, 100).state = state;
        let then = ago(&stage, 3600);
        let allocation = stage.allocation();
        (allocation.desired_status, allocation.modified) = (DesiredStatus::Stop, then);
        allocation.tasks[0].hook = Some("poststop".into());
        let findings = stage.report().findings;
        let late = findings.iter().find(|it| it.code == Code::StuckStopping).unwrap();
        assert!(late.cause.as_ref().unwrap().contains("poststop task"), "{late:?}");
        let names_stack = late.evidence.iter().any(|it| it.contains("/proc/102/stack"));
        assert_eq!(names_stack, state == ProcessState::Blocked, "{late:?}");
    }
}

#[test]
fn a_service_that_waits_out_a_long_restart_delay_is_reported() {
    let after = |seconds| {
        let mut stage = old_container();
        let event = |kind: &str, message: &str| TaskEvent {
            time: ago(&stage, seconds),
            kind: kind.into(),
            message: message.into(),
            cause: None,
        };
        let delay = event("Restarting", "Task restarting in 20m");
        let events = vec![event("Started", ""), event("Terminated", ""), delay];
        let task = &mut stage.allocation().tasks[0];
        (task.state, task.started, task.events) =
            (TaskState::Pending, Some(events[0].time), events);
        found(&stage)
    };
    assert_eq!([after(59), after(61)], [vec![], vec![(Code::RestartLoop, Severity::Warning)]]);
}

#[test]
fn a_process_that_gets_cpu_time_is_not_frozen() {
    let mut stage = Stage::new();
    stage.run(100);
    stage.get(101).state = ProcessState::Stopped;
    assert_eq!(found(&stage), [(Code::Frozen, Severity::Critical)]);
    let mut snapshot = stage.report().snapshot();
    snapshot.latest.processes.iter_mut().for_each(|it| it.cpu_ms += 10);
    assert!(super::diagnose(snapshot, &Default::default()).findings.is_empty());
}

#[test]
fn a_repair_that_would_be_refused_is_not_advised() {
    let next = |change: fn(&mut Stage)| {
        let mut stage = Stage::new();
        stage.run(100);
        stage.get(100).state = ProcessState::Stopped;
        change(&mut stage);
        let finding = stage.report().findings.remove(0);
        (finding.next[1].clone(), finding.evidence.join("\n"))
    };
    assert_eq!(next(|_| {}).0, "reap");
    let (verb, evidence) = next(|it| it.0.allocations = None);
    assert!(verb == "explain" && evidence.contains("bring the servers back"), "{evidence}");
    let (verb, evidence) = next(|it| (it.0.agent, it.0.allocations) = (None, None));
    assert!(verb == "explain" && evidence.contains("start the agent again"), "{evidence}");
}
