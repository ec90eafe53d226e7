//! A process of a supervised run that is alive, but cannot run.

use super::draft::pids;
use crate::attribute::{Analysis, Containerised, Run, Supervision};
use crate::model::text::shell_words;
use crate::model::{
    Allocation, Code, EngineKind, Finding, Platform, Process, ProcessState, Severity,
    container_of_cgroup,
};

pub(super) fn check(analysis: &Analysis) -> Vec<Finding> {
    let supervised =
        |run: &&Run| matches!(run.supervision, Supervision::Supervised | Supervision::OtherDriver);
    analysis
        .attribution
        .runs
        .iter()
        .filter(supervised)
        .filter_map(|run| finding(analysis, run))
        .collect()
}

fn finding<'a>(analysis: &'a Analysis, run: &'a Run) -> Option<Finding> {
    // A process that is being stopped may wait for its disk. `stuck-stopping` limits that.
    let is_stopping = analysis.allocation_of(run).is_some_and(|it| !Allocation::is_wanted(it));
    let is_main = |it: &Process| Some(it.pid()) == run.main;
    let is_blocked = |it: &Process| is_main(it) && it.state == ProcessState::Blocked;
    let is_stuck = |it: &&Process| it.is_frozen() || (is_blocked(it) && !is_stopping);
    let stuck: Vec<_> = analysis.processes(run).filter(is_stuck).collect();
    let first = *stuck.iter().find(|it| is_main(it)).or(stuck.first())?;
    let all = || stuck.iter().map(|it| it.pid());
    let (name, pids) = (analysis.name(run), pids(all()));
    let (severity, summary) = match (is_main(first), first.is_frozen()) {
        _ if is_stopping => (Severity::Warning, format!("{name} is frozen in its stop: {pids}")),
        (true, true) => (Severity::Critical, format!("{name} is frozen: {pids}")),
        (false, _) => (Severity::Warning, format!("a part of {name} is frozen: {pids}")),
        (true, false) => (Severity::Warning, format!("{name} is stuck in the kernel: {pids}")),
    };
    let finding = Finding::new(Code::Frozen, severity, run.id.as_str(), summary)
        .about_run(analysis, run)
        .with_pids([first.pid()].into_iter().chain(all().filter(|pid| *pid != first.pid())))
        .seen([state(analysis, first)]);
    if let Some(container) = run.container.as_ref().filter(|it| it.is_paused()) {
        return paused(finding, run, container, is_stopping);
    }
    let finding = finding
        .seen((first.state == ProcessState::Stopped).then(|| resume(analysis, first)))
        .then_explain(first.pid());
    Some(with_cause(finding, first))
}

fn paused(
    finding: Finding,
    run: &Run,
    container: &Containerised,
    is_stopping: bool,
) -> Option<Finding> {
    let (task, main) = (run.task.as_ref()?, run.main?);
    let finding = finding.caused_by(format!("{container} is paused")).seen([unpause(container)]);
    Some(match container.engine {
        EngineKind::Docker if !is_stopping => finding.then_restart(task),
        // Podman refuses to stop a paused container, so a restart would hang.
        _ => finding.then_explain(main),
    })
}

pub(super) fn unpause(container: &Containerised) -> String {
    format!("to let it go on: {} unpause {}", container.engine.driver(), container.id.short())
}

/// `pid 7 (sleep 60) is blocked (state D)`
pub(super) fn state(analysis: &Analysis, process: &Process) -> String {
    let letter = match process.state {
        _ if !analysis.observation.host.platform.is_linux() => "",
        ProcessState::Blocked => " (state D)",
        ProcessState::Stopped => " (state T)",
        ProcessState::Running | ProcessState::Sleeping | ProcessState::Zombie => "",
    };
    let frozen = if process.frozen_by().is_some() { ", in a frozen cgroup" } else { "" };
    format!("{} is {}{letter}{frozen}", analysis.describe(process.pid()), process.state)
}

/// For a process that is frozen or blocked.
pub(super) fn with_cause(finding: Finding, process: &Process) -> Finding {
    let pid = process.pid();
    match process.frozen_by() {
        Some(control) => {
            let cgroup = control.rsplit_once('/').map_or(control, |(folder, _)| folder);
            finding.caused_by(format!("the cgroup {cgroup} is frozen")).seen([thaw(control)])
        }
        None if process.state == ProcessState::Stopped => {
            finding.caused_by(format!("a signal or a debugger stopped pid {pid}"))
        }
        None => finding
            .caused_by(format!("pid {pid} waits in the kernel, where no signal reaches it"))
            .seen([kernel_stack(process)]),
    }
}

/// Where a person learns what a blocked process waits for.
pub(super) fn kernel_stack(process: &Process) -> String {
    let pid = process.pid();
    format!("/proc/{pid}/stack shows what it waits for; a disk or a network mount is usual")
}

/// How a person lets a stopped process go on.
pub(super) fn resume(analysis: &Analysis, process: &Process) -> String {
    let pid = process.pid();
    match analysis.observation.host.platform {
        Platform::Linux => format!("to let it go on: kill -CONT {pid}"),
        Platform::Windows => format!("to let it go on, resume pid {pid} in Resource Monitor"),
    }
}

pub(super) fn thaw(control: &str) -> String {
    let value = if control.ends_with("freezer.state") { "THAWED" } else { "0" };
    format!("to thaw it: echo {value} > {}", shell_words(&[control]))
}

/// A process of the run, or its executor, that a cgroup has frozen. A container's pause does not
/// count, since its engine can end that.
pub(super) fn freezer<'a>(analysis: &'a Analysis, run: &'a Run) -> Option<&'a Process> {
    let executor = run.parent().and_then(|pid| analysis.process(pid));
    let paused = run.container.as_ref().filter(|it| it.is_paused());
    let is_pause = |control: &str| paused.is_some_and(|it| is_control_of(it, control));
    let mut processes = executor.into_iter().chain(analysis.processes(run));
    processes.find(|it| it.frozen_by().is_some_and(|control| !is_pause(control)))
}

/// Whether the file controls the container's own cgroup, and not one that was made inside it.
fn is_control_of(container: &Containerised, control: &str) -> bool {
    // Podman's runtime adds this level under systemd.
    let mut folders = control.rsplit('/').skip(1).skip_while(|name| *name == "container");
    folders.next().and_then(container_of_cgroup).is_some_and(|(_, id)| id == container.id.as_str())
}
