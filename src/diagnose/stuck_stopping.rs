//! An allocation whose stop has taken longer than its timeouts explain.

use std::time::Duration;

use super::frozen;
use super::phase::{self, Phase, Wait};
use crate::attribute::{Analysis, Run};
use crate::model::text::span;
use crate::model::{Allocation, Code, Finding, Process, ProcessState, Severity, TaskState};

/// The evidence gives the state of this many processes.
const PROCESSES_SHOWN: usize = 4;

pub(super) fn check(analysis: &Analysis, pending_after: Duration) -> Vec<Finding> {
    let findings = analysis.observation.listed().iter().filter_map(|allocation| {
        let Phase::Stopping(wait) = phase::of(analysis, allocation) else { return None };
        let waited = wait.overdue(analysis, pending_after)?;
        // `dead-executor` reports such a run, and has its cure.
        let has_cure =
            |run: &Run| run.blocks_its_slot() && frozen::freezer(analysis, run).is_none();
        (!analysis.runs_in(allocation).any(has_cure))
            .then(|| stuck(analysis, allocation, &wait, waited))
    });
    findings.collect()
}

fn stuck(analysis: &Analysis, allocation: &Allocation, wait: &Wait, waited: Duration) -> Finding {
    let runs: Vec<_> = analysis.runs_in(allocation).filter(|run| !run.is_orphan()).collect();
    let mut processes: Vec<_> = runs.iter().flat_map(|run| analysis.processes(run)).collect();
    // Nobody has told a poststop task to end, and a shell is blocked whenever it starts a command.
    let is_at_work =
        wait.task.is_some_and(|it| it.has_hook("poststop") && it.state == TaskState::Running);
    let is_blocked = |it: &Process| it.state == ProcessState::Blocked;
    let is_stuck = |it: &Process| it.is_frozen() || (is_blocked(it) && !is_at_work);
    processes.sort_by_key(|it| (!is_stuck(it), !is_blocked(it)));
    let summary = format!("{} has been stopping for {}", allocation.name, span(waited));
    let finding =
        Finding::new(Code::StuckStopping, Severity::Warning, allocation.id.as_str(), summary)
            .about(allocation, wait.task)
            .with_pids(processes.iter().map(|it| it.pid()))
            .aged(waited)
            .since(wait.since)
            .seen([format!("allocation {} is {}", allocation.id.short(), allocation.status())])
            .seen(processes.iter().take(PROCESSES_SHOWN).map(|it| frozen::state(analysis, it)))
            .then_inspect(allocation);
    if let Some(container) =
        runs.iter().filter_map(|it| it.container.as_ref()).find(|it| it.is_paused())
    {
        return finding
            .caused_by(format!("{container} is paused"))
            .seen([frozen::unpause(container)]);
    }
    if let Some(process) = processes.first().filter(|it| is_stuck(it)) {
        let run = analysis.attribution.run_of(process.pid()).map(|run| run.id.clone());
        return Finding { run, ..frozen::with_cause(finding, process) };
    }
    match wait.task {
        Some(task) if is_at_work => finding
            .caused_by(format!("the poststop task {} has not finished", task.name))
            .seen(processes.first().filter(|it| is_blocked(it)).map(|it| frozen::kernel_stack(it)))
            .seen([format!(
                "nothing limits a poststop task; wait for it, or end it with `opsctl alloc signal \
                 --task {} --signal SIGTERM {}`",
                task.name,
                allocation.id.short()
            )]),
        task => {
            let last = task.and_then(|task| Some((&task.name, task.events.last()?)));
            finding
                .seen(last.map(|(task, it)| {
                    format!("the last event of task {task} is {}: {}", it.kind, it.message)
                }))
                .seen(["the agent's log says what it is waiting for".to_owned()])
        }
    }
}
