//! Whether a detached family that is younger than a supervised run comes from that run.
//!
//! Nearly always it does. But a worker of an earlier run that keeps replacing itself is younger
//! too, and on Nomad it shares the cgroup. It keeps two things from its first ancestor: the opening
//! of the log, and the session.

use super::Run;
use super::family::Family;
use super::scope::Scope;
use crate::model::{Pid, Process};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Origin {
    ThisRun,
    /// One of the two facts speaks for an earlier run.
    Unclear,
    /// Both do.
    EarlierRun,
}

/// For a family that shares no opening of a log with `run`.
pub(super) fn origin(scope: &Scope, run: &Run, family: &Family) -> Origin {
    let task = run.task.as_ref().and_then(|it| scope.allocation(&it.alloc)?.task(&it.name));
    let has_run_before = task.is_some_and(|task| {
        task.restarts > 0 || task.events.iter().filter(|it| it.kind == "Started").count() > 1
    });
    let (true, Some(oldest), Some(executor)) =
        (has_run_before, family.processes().next(), run.executor)
    else {
        return Origin::ThisRun;
    };
    let main = run.main.and_then(|pid| scope.tree.get(pid));
    let has_other_opening = main.and_then(stdout).is_some_and(|log| stdout(oldest) == Some(log));
    // A daemon starts with its run, so it soon is nearly as old. Such a worker never is.
    let host = &scope.observation.host;
    let is_young = host.since(oldest.started()) < host.since(run.began) / 2;
    match (has_other_opening, has_earlier_session(scope, oldest, executor)) {
        (true, true) => Origin::EarlierRun,
        (true, false) | (false, true) if is_young => Origin::Unclear,
        _ => Origin::ThisRun,
    }
}

/// The path of its standard output, if the kernel could compare that with other processes'.
fn stdout(process: &Process) -> Option<&str> {
    let output = process.outputs.iter().find(|it| it.descriptor == 1 && it.opening.is_some());
    output.map(|it| &*it.path)
}

/// A session has its first leader's PID, and PIDs are handed out in turn. So one that began during
/// the run lies between the executor and the process, unless the counter has gone all the way round.
fn has_earlier_session(scope: &Scope, process: &Process, executor: Pid) -> bool {
    let after_executor = |pid: Pid| pid.0.wrapping_sub(executor.0);
    process.session != Pid(0)
        && scope.tree.session_leader(process).is_none()
        && after_executor(process.session) > after_executor(process.pid())
}
