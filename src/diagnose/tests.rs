//! Rules that are quicker to state on a staged look. Real faults are in the end-to-end tests.

use std::time::Duration;

use super::*;
use crate::model::job::{JobKind, RestartPolicy};
use crate::model::{
    Allocation, ClientStatus, DesiredStatus, Drain, DrainRecord, DrainStatus, Lock, LockState,
    Node, Pid, Port, ProcessState, Protocol, Severity, TaskEvent, TaskState, TaskStatus, Unchecked,
};
use crate::stage::Stage;

fn codes(stage: &Stage) -> Vec<&'static str> {
    stage.report().findings.iter().map(|finding| finding.code.as_str()).collect()
}

fn healthy() -> Stage {
    let mut stage = Stage::new();
    stage.run(100);
    stage
}

/// The events, as kinds with how many seconds ago each was.
fn events(stage: &mut Stage, events: &[(&str, u64)]) {
    let taken = stage.0.taken;
    let event = |&(kind, ago): &(&str, u64)| TaskEvent {
        time: taken - Duration::from_secs(ago),
        kind: kind.into(),
        message: "Task restarting in 5m0s".into(),
        cause: None,
    };
    stage.allocation().tasks[0].events = events.iter().map(event).collect();
}

/// The executor has died, and every replacement fails at once.
fn blocked() -> Stage {
    let mut stage = healthy();
    stage.kill(100);
    stage.allocation().tasks[0].state = TaskState::Pending;
    events(&mut stage, &[("Started", 9), ("Terminated", 9), ("Started", 4), ("Terminated", 4)]);
    stage
}

#[test]
fn a_fault_needs_two_looks_and_a_healthy_node_one() {
    let once =
        |stage: Stage| diagnose(Snapshot { earlier: None, latest: stage.0 }, &Options::default());
    let report = once(healthy());
    assert_eq!((report.verdict(), report.suspected.len()), (Verdict::Healthy, 0));
    let report = once(blocked());
    assert!(report.findings.is_empty() && !report.suspected.is_empty());
    assert_eq!(report.verdict(), Verdict::Incomplete);
}

#[test]
fn an_incident_is_one_entry_that_begins_with_what_it_breaks() {
    let mut stage = blocked();
    stage.holdings(101).ports =
        vec![Port { protocol: Protocol::Tcp, address: ([0; 4], 5432).into() }];
    let report = stage.report();
    assert_eq!(codes(&stage), ["port-held", "orphan", "dead-executor", "restart-loop"]);
    assert_eq!(
        report.incidents().map(|incident| &*incident.headline.summary).collect::<Vec<_>>(),
        ["shop/web restarts because pid 101, left by its earlier run, holds port 5432"]
    );
}

#[test]
fn a_lock_is_a_finding_only_if_the_task_lacks_it() {
    let lock = |state| vec![Lock { path: "/run/web.lock".into(), state, file: None }];
    let mut stage = healthy();
    stage.kill(100);
    stage.run(200);
    stage.holdings(101).locks = lock(LockState::Shared);
    stage.holdings(201).locks = lock(LockState::Shared);
    assert!(!codes(&stage).contains(&"lock-held"));
    stage.holdings(201).locks = lock(LockState::Waiting);
    assert_eq!(codes(&stage)[0], "lock-held");
}

#[test]
fn restarts_that_were_asked_for_or_that_helped_are_no_loop() {
    let mut stage = healthy();
    events(&mut stage, &[("Started", 9), ("Terminated", 9), ("Started", 4), ("Terminated", 4)]);
    assert_eq!(codes(&stage), [""; 0]);

    let mut stage = Stage::new();
    stage.allocation().tasks[0].state = TaskState::Pending;
    let asked = [("Started", 9), ("Restart Signaled", 9), ("Terminated", 9)];
    events(&mut stage, &asked.repeat(3));
    assert_eq!(codes(&stage), [""; 0]);
}

#[test]
fn a_restart_delay_explains_a_wait_until_it_is_over() {
    let mut stage = Stage::new();
    stage.allocation().client_status = ClientStatus::Pending;
    stage.allocation().tasks[0].state = TaskState::Pending;
    events(&mut stage, &[("Restarting", 350)]);
    assert_eq!(codes(&stage), [""; 0]);
    events(&mut stage, &[("Restarting", 370)]);
    assert_eq!(codes(&stage), ["stuck-pending"]);
}

#[test]
fn a_second_allocation_of_one_name_is_healthy_only_in_an_update() {
    let mut stage = healthy();
    let twin = Allocation {
        id: "bbbbbbbb-0000-4000-8000-000000000000".into(),
        ..stage.allocation().clone()
    };
    stage.executor(200).command[2] = stage.get(100).command[2].replace("aaaaaaaa", "bbbbbbbb");
    stage.process(201, 200, 200).group = Pid(201);
    let changes: [fn(&mut Allocation); 4] = [
        |_| {},
        |twin| twin.canary = true,
        |twin| (twin.job_version, twin.in_deployment) = (1, true),
        |twin| twin.desired_status = DesiredStatus::Stop,
    ];
    let seen = changes.map(|change| {
        let mut stage = Stage(stage.0.clone());
        let mut twin = twin.clone();
        change(&mut twin);
        stage.0.allocations.as_mut().unwrap().push(twin);
        assert!(
            stage.report().findings.iter().all(|finding| finding.severity == Severity::Warning)
        );
        codes(&stage)
    });
    assert_eq!(seen, [vec!["duplicate", "over-count"], vec![], vec![], vec![]]);
}

#[test]
fn a_drain_is_incomplete_only_past_the_time_that_stopping_takes() {
    let drained = |ago, status| {
        let mut stage = healthy();
        let then = stage.0.taken - Duration::from_secs(ago);
        (stage.allocation().desired_status, stage.allocation().modified) =
            (DesiredStatus::Stop, then);
        stage.0.node = Some(Node {
            drain: (status == DrainStatus::Draining).then(Drain::default),
            last_drain: Some(DrainRecord {
                status,
                started: then,
                updated: then,
                ..DrainRecord::default()
            }),
            status: "ready".into(),
            ..Node::default()
        });
        let faults = stage.report().findings.into_iter().filter(|it| it.code != Code::Ineligible);
        faults.map(|it| (it.code, it.severity)).collect::<Vec<_>>()
    };
    assert_eq!([drained(64, DrainStatus::Draining), drained(64, DrainStatus::Complete)], [[], []]);
    let late = [Code::DrainIncomplete, Code::StuckStopping].map(|code| (code, Severity::Warning));
    assert_eq!(drained(66, DrainStatus::Draining), late);
    assert_eq!(drained(66, DrainStatus::Complete), late);
}

#[test]
fn critical_wins_over_incomplete_and_incomplete_over_warnings() {
    let mut stage = healthy();
    stage.0.unchecked.push(Unchecked::note("docker", "not ours"));
    assert_eq!(stage.report().verdict(), Verdict::Healthy);
    stage.member(102, 101, 100).state = ProcessState::Zombie;
    assert_eq!(stage.report().verdict(), Verdict::Healthy);
    stage.0.node = Some(Node { status: "down".into(), ..Node::default() });
    assert_eq!(stage.report().verdict(), Verdict::Warnings);
    stage.0.unchecked.push(Unchecked::gap("something", "refused"));
    assert_eq!(stage.report().verdict(), Verdict::Incomplete);
    stage.get(100).state = ProcessState::Stopped;
    assert_eq!(stage.report().verdict(), Verdict::Critical);
}

#[test]
fn a_leftover_that_keeps_replacing_itself_is_confirmed_all_the_same() {
    let [mut earlier, latest] = [300, 301].map(|pid| {
        let mut stage = Stage::new();
        stage.allocation().desired_status = DesiredStatus::Stop;
        stage.member(pid, 1, 200);
        stage.0
    });
    earlier.host.now.0 -= 100;
    let report = diagnose(Snapshot { earlier: Some(earlier), latest }, &Options::default());
    assert_eq!(report.findings[0].pids, [Pid(301)]);
}

#[test]
fn a_process_is_in_doubt_only_if_two_observations_cannot_read_it() {
    let verdict = |in_doubt: [bool; 2]| {
        let [earlier, latest] = in_doubt.map(|in_doubt| {
            let mut stage = healthy();
            stage.get(100).holdings.take_if(|_| in_doubt);
            stage.0
        });
        diagnose(Snapshot { earlier: Some(earlier), latest }, &Options::default()).verdict()
    };
    assert_eq!([[true, false], [false, true]].map(verdict), [Verdict::Healthy; 2]);
    assert_eq!(verdict([true, true]), Verdict::Incomplete);
}

#[test]
fn a_task_that_has_stopped_after_its_leader_is_not_critical_while_others_still_stop() {
    let severities = |has_leader, its_driver: &str| {
        let mut stage = healthy();
        let restart = Some(RestartPolicy::default_for(JobKind::Service));
        for (name, is_leader) in [("first", has_leader), ("second", false)] {
            let web = stage.allocation().tasks[0].clone();
            let task = TaskStatus { name: name.into(), is_leader, restart, ..web };
            stage.allocation().tasks.push(task);
        }
        stage.allocation().tasks[1].driver = its_driver.into();
        stage.report().findings.iter().map(|it| it.severity).collect::<Vec<_>>()
    };
    assert_eq!(severities(true, "raw_exec"), [Severity::Warning; 2]);
    assert_eq!(severities(false, "raw_exec"), [Severity::Critical; 2]);
    // A leader whose processes cannot be checked is not known to have ended.
    assert_eq!(severities(true, "virt"), [Severity::Critical]);
}
