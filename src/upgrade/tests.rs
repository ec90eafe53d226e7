use std::time::Duration;

use super::*;
use crate::diagnose::{Options, Verdict};
use crate::model::{
    Agent, Allocation, BootId, ClientStatus, DesiredStatus, Disk, DrainRecord, JobPlacement,
    Locality, Node, Pid, RestartFacts, Scheduler, Servers, Severity, Snapshot, TaskState, Unit,
};
use crate::stage::Stage;

/// Nomad 1.6.3 under a sound unit, with one run and a server that is upgraded already.
fn node() -> Stage {
    let mut stage = Stage::new();
    stage.run(20);
    stage.allocation().tasks[0].memory_mb = 64;
    let node_id = Some("node-1".into());
    stage.0.agent = Some(Agent { version: "1.6.3".into(), node_id, ..Agent::default() });
    stage.0.node = Some(Node { status: "ready".into(), eligible: true, ..Node::default() });
    let unit = Unit {
        name: "nomad.service".into(),
        kill_mode: "process".into(),
        kill_signal: 2,
        stop_timeout: Some(Duration::from_secs(90)),
        ..Unit::default()
    };
    let versions = [("s1".into(), "1.11.3".into())].into();
    stage.0.restart = Some(RestartFacts {
        platform: "linux".into(),
        unit: Ok(Some(unit)),
        disks: Ok(vec![Disk { path: "/data".into(), free_bytes: 1 << 30, free_inodes: None }]),
        servers: Ok(Some(Servers { versions, include_agent: false })),
        unreachable: Ok([].into()),
        features: Some(Ok([].into())),
    });
    stage
}

fn facts(stage: &mut Stage) -> &mut RestartFacts {
    stage.0.restart.as_mut().unwrap()
}

fn unit(stage: &mut Stage) -> &mut Unit {
    facts(stage).unit.as_mut().unwrap().as_mut().unwrap()
}

fn agent(stage: &mut Stage) -> &mut Agent {
    stage.0.agent.as_mut().unwrap()
}

fn assessed(stage: &Stage, target: &str, fail_on: FailOn) -> Assessment {
    assess(&stage.report(), &target.parse().unwrap(), fail_on)
}

/// The verdict on going to 1.11.3, and the checks that object.
fn objections(change: impl FnOnce(&mut Stage)) -> (Advice, Vec<&'static str>) {
    let mut stage = node();
    change(&mut stage);
    let Assessment { verdict, reasons, .. } = assessed(&stage, "1.11.3", FailOn::Any);
    let objecting = reasons.iter().filter(|it| it.verdict != Advice::RestartInPlace);
    (verdict, objecting.map(|reason| reason.check).collect())
}

#[test]
fn each_hazard_is_named_by_its_own_check() {
    use Advice::*;
    type Hazard = fn(&mut Stage);
    let hazards: [(Hazard, Advice, &str); 15] = [
        (|it| it.kill(20), FixFirst, "faults"),
        (
            |it| facts(it).unreachable = Ok([(Pid(20), "/tmp/p".into())].into()),
            DrainFirst,
            "executors",
        ),
        (|it| unit(it).kill_mode = "mixed".into(), DrainFirst, "unit"),
        (|it| unit(it).private_tmp = true, DrainFirst, "unit"),
        (|it| unit(it).is_stale = true, FixFirst, "unit"),
        (|it| facts(it).unit = Err("no bus".into()), Unknown, "unit"),
        (|it| it.0.restart = None, Unknown, "unit"),
        (|it| unit(it).drains_on_stop = true, DrainFirst, "shutdown"),
        (|it| it.0.node.as_mut().unwrap().status = "down".into(), FixFirst, "servers"),
        (|it| facts(it).servers = Ok(Some(Servers::default())), Unknown, "servers"),
        (|it| agent(it).version = "2.0.0".into(), DrainFirst, "version"),
        (|it| facts(it).disks.as_mut().unwrap()[0].free_bytes = 1 << 20, FixFirst, "disk"),
        (|it| facts(it).disks.as_mut().unwrap()[0].free_inodes = Some(9), FixFirst, "disk"),
        (|it| facts(it).features = Some(Err("timed out".into())), Unknown, "changes"),
        (|it| it.get(21).memory_bytes = 65 << 20, FixFirst, "memory"),
    ];
    assert_eq!(objections(|_| {}), (RestartInPlace, vec![]));
    for (hazard, verdict, check) in hazards {
        assert_eq!(objections(hazard), (verdict, vec![check]));
    }
}

#[test]
fn a_drain_on_shutdown_counts_only_if_the_units_signal_starts_it() {
    let drains = |leaves_on, seconds| {
        objections(|stage| {
            agent(stage).drain_on_shutdown = Some(Duration::from_secs(seconds));
            (agent(stage).leaves_on, agent(stage).version) = (leaves_on, "1.11.1".into());
        })
    };
    assert_eq!(drains([false, true], 60), (Advice::RestartInPlace, vec![]));
    assert_eq!(drains([true, false], 60), (Advice::DrainFirst, vec!["shutdown"]));
    assert_eq!(drains([true, false], 91), (Advice::DrainFirst, vec!["shutdown"; 2]));
}

#[test]
fn an_empty_node_needs_no_drain() {
    let drained = |stage: &mut Stage| {
        unit(stage).kill_mode = "control-group".into();
        stage.kill(21);
        stage.kill(20);
        stage.allocation().client_status = ClientStatus::Complete;
    };
    assert_eq!(objections(drained), (Advice::RestartInPlace, vec![]));
}

#[test]
fn a_client_may_not_overtake_its_servers_but_a_server_may() {
    let mut stage = node();
    assert_eq!(assessed(&stage, "1.11.4+ent", FailOn::Any).verdict, Advice::RestartInPlace);
    assert_eq!(assessed(&stage, "2.0.0", FailOn::Any).verdict, Advice::FixFirst);
    facts(&mut stage).servers.as_mut().unwrap().as_mut().unwrap().include_agent = true;
    let assessment = assessed(&stage, "7.0.0", FailOn::Any);
    assert_eq!(assessment.verdict, Advice::RestartInPlace);
    assert!(assessment.reasons.iter().any(|it| it.summary.contains("newer than the table")));
}

#[test]
fn memory_matters_only_on_the_way_across_1_7() {
    let mut stage = node();
    stage.get(21).memory_bytes = 65 << 20;
    assert_eq!(assessed(&stage, "1.6.10", FailOn::Any).verdict, Advice::RestartInPlace);
    agent(&mut stage).version = "1.7.0".into();
    assert_eq!(assessed(&stage, "1.11.3", FailOn::Any).verdict, Advice::RestartInPlace);
}

#[test]
fn old_faults_can_be_let_through_but_not_a_frozen_executor() {
    let mut stage = node();
    stage.kill(20);
    stage.run(30);
    assert_eq!(assessed(&stage, "1.11.3", FailOn::New).verdict, Advice::RestartInPlace);
    stage.get(30).state = crate::model::ProcessState::Stopped;
    assert_eq!(assessed(&stage, "1.11.3", FailOn::New).verdict, Advice::FixFirst);
}

#[test]
fn a_finding_that_is_information_fails_neither_gate() {
    let mut stage = node();
    let baseline = baseline(&stage);
    let mut report = stage.report();
    stage.kill(20);
    let fault = stage.report().findings.remove(0);
    let target = "1.11.3".parse().unwrap();
    let mut verdicts = |severity| {
        report.findings = vec![crate::model::Finding { severity, ..fault.clone() }];
        let after = baseline.compare(&report, None, FailOn::Any).unwrap();
        (assess(&report, &target, FailOn::Any).verdict, after.verdict)
    };
    assert_eq!(verdicts(Severity::Info), (Advice::RestartInPlace, Verdict::Healthy));
    assert_eq!(verdicts(Severity::Warning), (Advice::FixFirst, Verdict::Warnings));
}

fn baseline(stage: &Stage) -> Baseline {
    let mut earlier = stage.0.clone();
    earlier.host.now.0 -= 1000;
    let snapshot = Snapshot { earlier: Some(earlier), latest: stage.0.clone() };
    Baseline::new(snapshot, &Options::default()).unwrap()
}

fn compared(mut stage: Stage, fail_on: FailOn, change: impl FnOnce(&mut Stage)) -> Comparison {
    let baseline = baseline(&stage);
    change(&mut stage);
    baseline.compare(&stage.report(), None, fail_on).unwrap()
}

fn result(change: impl FnOnce(&mut Stage)) -> (TaskResult, Verdict) {
    let comparison = compared(node(), FailOn::Any, change);
    (comparison.tasks[0].result, comparison.verdict)
}

fn end(stage: &mut Stage) {
    stage.kill(21);
    stage.kill(20);
}

fn restart(stage: &mut Stage) {
    end(stage);
    stage.run(30);
}

/// Stops the allocation. Its job has this count, and perhaps a replacement on another node.
fn depart(stage: &mut Stage, count: u32, replacement: Option<ClientStatus>) {
    let other = replacement.map(|client_status| Allocation {
        id: "bbbbbbbb".into(),
        node_id: "node-2".into(),
        client_status,
        ..stage.allocation().clone()
    });
    stage.0.departed = vec![JobPlacement {
        namespace: "default".into(),
        job: "shop".into(),
        counts: [("front".into(), count)].into(),
        allocations: other.into_iter().collect(),
        ..JobPlacement::default()
    }];
    stage.allocation().desired_status = DesiredStatus::Stop;
    stage.allocation().client_status = ClientStatus::Complete;
    stage.allocation().tasks[0].state = TaskState::Dead;
}

#[test]
fn a_task_that_stays_is_followed_by_its_process() {
    assert_eq!(result(|_| {}), (TaskResult::SameProcess, Verdict::Healthy));
    assert_eq!(result(restart), (TaskResult::Restarted, Verdict::Warnings));
    assert_eq!(result(end), (TaskResult::Missing, Verdict::Critical));
    let duplicate = |stage: &mut Stage| {
        stage.kill(20);
        stage.run(30);
    };
    assert_eq!(result(duplicate), (TaskResult::Duplicated, Verdict::Critical));
    assert_eq!(result(|it| it.0.allocations = None), (TaskResult::Unknown, Verdict::Incomplete));
}

#[test]
fn after_a_reboot_the_same_pid_is_another_process_and_no_surprise() {
    let reboot = |stage: &mut Stage| {
        stage.0.host.boot = BootId(2);
        stage.0.processes.iter_mut().for_each(|process| process.identity.boot = BootId(2));
        let Locality::Local { process, .. } = &mut stage.0.locality else { unreachable!() };
        process.boot = BootId(2);
    };
    assert_eq!(result(reboot), (TaskResult::Restarted, Verdict::Healthy));
}

#[test]
fn a_task_that_leaves_is_followed_through_its_job() {
    let left = |count, replacement| {
        result(|stage| {
            end(stage);
            depart(stage, count, replacement);
        })
    };
    assert_eq!(left(1, Some(ClientStatus::Running)), (TaskResult::Moved, Verdict::Warnings));
    assert_eq!(left(1, Some(ClientStatus::Pending)), (TaskResult::Missing, Verdict::Critical));
    assert_eq!(left(1, None), (TaskResult::Missing, Verdict::Critical));
    assert_eq!(left(0, None), (TaskResult::Finished, Verdict::Healthy));
    let lingers = |stage: &mut Stage| depart(stage, 1, Some(ClientStatus::Running));
    assert_eq!(result(lingers), (TaskResult::Duplicated, Verdict::Critical));
    let drained = |stage: &mut Stage| {
        end(stage);
        lingers(stage);
        stage.0.node.as_mut().unwrap().last_drain = Some(DrainRecord::default());
    };
    assert_eq!(result(drained), (TaskResult::Moved, Verdict::Healthy));
}

#[test]
fn another_nodes_copy_of_a_system_job_replaces_nothing() {
    let mut stage = node();
    stage.allocation().scheduler = Scheduler::System;
    let comparison = compared(stage, FailOn::Any, |stage| {
        end(stage);
        depart(stage, 1, Some(ClientStatus::Running));
    });
    assert_eq!(comparison.tasks[0].result, TaskResult::Missing);
}

#[test]
fn fail_on_new_forgives_an_old_duplicate_but_not_a_third_copy() {
    let twice = || {
        let mut stage = node();
        stage.kill(20);
        stage.run(30);
        stage
    };
    assert_eq!(compared(twice(), FailOn::Any, |_| {}).verdict, Verdict::Critical);
    let same = compared(twice(), FailOn::New, |_| {});
    assert_eq!((same.verdict, same.tasks[0].severity), (Verdict::Healthy, Severity::Info));
    let thrice = compared(twice(), FailOn::New, |stage| {
        stage.kill(30);
        stage.run(40);
    });
    assert_eq!(thrice.verdict, Verdict::Critical);
}

#[test]
fn a_baseline_must_be_whole_and_this_nodes() {
    let mut stage = node();
    let baseline = baseline(&stage);
    agent(&mut stage).node_id = Some("node-2".into());
    assert!(baseline.compare(&stage.report(), None, FailOn::Any).is_err());
    stage.0.allocations = None;
    let snapshot = Snapshot { earlier: None, latest: stage.0 };
    assert!(Baseline::new(snapshot, &Options::default()).is_err());
}
