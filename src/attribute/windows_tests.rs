//! Nomad on Windows, in the shapes that its source gives it. Ticks are dates there.

use jiff::Timestamp;

use super::Supervision::{LeftOver, Orphaned, Supervised, Unmanaged};
use super::*;
use crate::model::{LocalSocket, Locality, LogonId, Platform, Process, TaskEvent, Ticks};
use crate::stage::{ALLOC, Stage};

const SERVICES: Option<LogonId> = Some(LogonId(0x3e7));

/// A task that was started at second 102, lost its executor at 150, and was started again at 202.
/// Every process starts at the second that is its PID.
fn replaced() -> Stage {
    let mut stage = Stage::new();
    let host = &mut stage.0.host;
    (host.platform, host.ticks_per_second) = (Platform::Windows, 1);
    stage.0.alloc_dirs = vec!["C:/Nomad Data/alloc".into()];
    stage.get(10).logon = SERVICES;
    let events = [(50, "Received"), (102, "Started"), (150, "Terminated"), (202, "Started")];
    let event = |(second, kind): (_, &str)| TaskEvent {
        time: Timestamp::from_second(second).unwrap(),
        kind: kind.into(),
        ..TaskEvent::default()
    };
    stage.allocation().tasks[0].events = events.map(event).into();

    let log = format!(r"c:\nomad data\alloc\{ALLOC}\web\executor.out");
    let config = serde_json::json!({ "LogFile": log }).to_string();
    process(&mut stage, 200, 10).command = vec!["nomad.exe".into(), "executor".into(), config];
    for (pid, parent) in [(101, 100), (110, 101), (201, 200)] {
        with_variables(&mut stage, pid, parent);
    }
    stage
}

fn process(stage: &mut Stage, pid: u32, parent: u32) -> &mut Process {
    let process = stage.process(pid, parent, 0);
    process.logon = SERVICES;
    process
}

fn with_variables(stage: &mut Stage, pid: u32, parent: u32) -> &mut Process {
    process(stage, pid, parent);
    stage.task_variables(pid);
    let shared = format!(r"C:\Nomad Data\alloc\{ALLOC}\alloc");
    stage.holdings(pid).task_variables.insert("NOMAD_ALLOC_DIR".into(), shared);
    stage.get(pid)
}

fn runs(stage: &Stage) -> Vec<(Supervision, Vec<u32>)> {
    let pids = |run: &Run| run.pids().map(|pid| pid.0).collect();
    let runs = attribute(&stage.0, &ProcessTree::new(&stage.0.processes)).runs;
    runs.iter().map(|run| (run.supervision, pids(run))).collect()
}

fn unproven(stage: &Stage) -> Vec<u32> {
    let found = attribute(&stage.0, &ProcessTree::new(&stage.0.processes)).unproven;
    found.iter().map(|(_, pid)| pid.0).collect()
}

#[test]
fn an_orphan_is_told_from_its_replacement() {
    assert_eq!(runs(&replaced()), [(Orphaned, vec![101, 110]), (Supervised, vec![201])]);
    assert_eq!(unproven(&replaced()), [0; 0]);
}

#[test]
fn a_stranger_with_the_dead_executors_pid_is_no_parent() {
    let mut stage = replaced();
    process(&mut stage, 100, 1).identity.started = Ticks(300);
    assert_eq!(runs(&stage), runs(&replaced()));
}

#[test]
fn an_older_process_whose_dead_parents_pid_has_gone_to_an_orphan_is_not_its_child() {
    let mut stage = replaced();
    process(&mut stage, 20, 101);
    assert_eq!(runs(&stage), runs(&replaced()));
}

#[test]
fn what_outlives_its_main_process_is_left_over() {
    let mut stage = replaced();
    stage.0.processes.retain(|process| process.pid() != Pid(101));
    assert_eq!(runs(&stage), [(LeftOver, vec![110]), (Supervised, vec![201])]);
}

#[test]
fn variables_prove_nothing_in_another_logon_or_at_another_time() {
    let mut stage = replaced();
    with_variables(&mut stage, 120, 119).logon = Some(LogonId(7));
    with_variables(&mut stage, 160, 159);
    // With a live parent it is that parent's business, and with another folder another agent's.
    with_variables(&mut stage, 121, 1);
    with_variables(&mut stage, 123, 122);
    let elsewhere = format!(r"D:\other\alloc\{ALLOC}\alloc");
    stage.holdings(123).task_variables.insert("NOMAD_ALLOC_DIR".into(), elsewhere);
    assert_eq!((runs(&stage), unproven(&stage)), (runs(&replaced()), vec![120, 160]));
    assert!(!stage.report().is_complete());
}

#[test]
fn a_step_of_the_clock_makes_no_orphan_of_a_healthy_worker() {
    let mut stage = replaced();
    with_variables(&mut stage, 120, 201);
    assert_eq!((runs(&stage), unproven(&stage)), (runs(&replaced()), vec![120]));
}

#[test]
fn an_orphan_that_cannot_be_read_leaves_the_node_unchecked() {
    let mut stage = replaced();
    stage.0.processes.retain(|process| process.pid() != Pid(110));
    stage.get(101).holdings = None;
    process(&mut stage, 130, 129).holdings = None;
    assert_eq!((runs(&stage), unproven(&stage)), (vec![(Supervised, vec![201])], vec![101]));
}

#[test]
fn without_the_agent_an_orphan_is_named_but_not_proved() {
    let mut stage = replaced();
    stage.0.locality = Locality::Unproven;
    assert_eq!((runs(&stage), unproven(&stage)), (vec![(Supervised, vec![201])], vec![101]));
}

#[test]
fn an_executor_whose_port_has_no_connection_is_unmanaged() {
    let mut stage = replaced();
    let socket = |listening| LocalSocket { path: "127.0.0.1:14000".into(), listening };
    stage.holdings(200).sockets = vec![socket(true)];
    assert_eq!(runs(&stage)[1].0, Unmanaged);
    stage.holdings(200).sockets.push(socket(false));
    assert_eq!(runs(&stage)[1].0, Supervised);
}
