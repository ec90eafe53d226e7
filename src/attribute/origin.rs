//! Whether a detached family that is younger than a supervised run comes from that run.
//!
//! Nearly always it does. But a worker of an earlier run that keeps replacing itself is younger
//! too, and on Nomad it shares the cgroup. What it keeps from its first ancestor is the session,
//! and nothing that descends from an executor is in a session older than the executor's.

use super::Run;
use super::family::Family;
use super::scope::Scope;
use crate::model::Process;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Origin {
    ThisRun,
    /// Something speaks for an earlier run, but nothing proves it.
    Unclear,
    EarlierRun,
}

/// For a family that shares no opening of a log with `run`.
pub(super) fn origin(scope: &Scope, run: &Run, family: &Family) -> Origin {
    // Our driver ends a whole run before the next, and an adopting executor is younger than its run.
    if run.driver.is_some() {
        return Origin::ThisRun;
    }
    let task = run.task.as_ref().and_then(|it| scope.allocation(&it.alloc)?.task(&it.name));
    let has_run_before = task.is_some_and(|task| {
        task.restarts > 0 || task.events.iter().filter(|it| it.kind == "Started").count() > 1
    });
    let [executor, main] = [run.executor, run.main].map(|pid| scope.tree.get(pid?));
    let (true, Some(oldest), Some(executor)) =
        (has_run_before, family.processes().next(), executor)
    else {
        return Origin::ThisRun;
    };
    // A daemon starts with its run, so it soon is nearly as old. Such a worker never is.
    let host = &scope.observation.host;
    let is_young = host.since(oldest.started()) < host.since(run.began) / 2;
    let has_other_opening = main.and_then(stdout).is_some_and(|log| stdout(oldest) == Some(log));
    // An operator's command that writes to the log has an older session too, but none of these.
    let is_from_a_run = scope.tree.session_leader(oldest).is_none()
        && (oldest.task_variable("NOMAD_ALLOC_ID").is_some()
            || main.is_some_and(|it| it.main_cgroup == oldest.main_cgroup));
    match session_serial(oldest).zip(session_serial(executor)) {
        Some((its, executors)) if its < executors && is_from_a_run => Origin::EarlierRun,
        // Unless it has just made itself a new session, this one began during the run.
        Some((its, executors)) if its >= executors && !oldest.leads_session() => Origin::ThisRun,
        _ if is_young && has_other_opening => Origin::Unclear,
        _ => Origin::ThisRun,
    }
}

/// The path of its standard output, if the kernel could compare that with other processes'.
fn stdout(process: &Process) -> Option<&str> {
    let output = process.outputs.iter().find(|it| it.descriptor == 1 && it.opening.is_some());
    output.map(|it| &*it.path)
}

fn session_serial(process: &Process) -> Option<u64> {
    process.holdings.as_ref()?.session_serial
}
