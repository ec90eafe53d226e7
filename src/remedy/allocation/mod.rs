//! Actions on one allocation, through its agent.

mod restart;
mod signal;
mod stop;

use std::time::Duration;

pub(super) use self::signal::signal;
pub(super) use self::stop::AllocationStop;
use super::at_risk::Risks;
use super::{Abort, Execution, Plan, ProcessSummary, Refusal, is_alive};
use crate::attribute::{Analysis, Run, TaskRef};
use crate::model::text::{list, span};
use crate::model::{Allocation, Observation, Problem, TaskState, TaskStatus};

const DEFAULT_WAIT: Duration = Duration::from_mins(5);

/// The allocation may be on any node. On this one, the end of its processes is verified too.
#[derive(Clone, Debug)]
pub struct AllocationTarget {
    pub allocation: Allocation,
    /// How long to wait for the result. `None`: not at all.
    pub wait: Option<Duration>,
}

impl AllocationTarget {
    pub fn new(allocation: Allocation) -> Self {
        Self { allocation, wait: Some(DEFAULT_WAIT) }
    }

    fn name(&self) -> String {
        format!("allocation {} ({})", self.allocation.id.short(), self.allocation.name)
    }

    /// The named task if it runs, or else all that run.
    fn running_tasks(&self, name: Option<&str>) -> Vec<&TaskStatus> {
        let chosen =
            self.allocation.tasks.iter().filter(|task| name.is_none_or(|it| it == task.name));
        chosen.filter(|task| task.state == TaskState::Running).collect()
    }

    /// As [`Self::running_tasks`], but refuses if there is none.
    fn running(&self, name: Option<&str>) -> Result<Vec<&TaskStatus>, Refusal> {
        Some(self.running_tasks(name)).filter(|tasks| !tasks.is_empty()).ok_or_else(|| {
            let what = name.map_or("no task is".to_owned(), |name| format!("task {name} is not"));
            let message =
                format!("{what} running in {} ({})", self.name(), self.allocation.status());
            Refusal::forbidden(
                message,
                format!("see `opsctl alloc status {}`", self.allocation.id.short()),
            )
        })
    }

    /// The main processes of these tasks' supervised runs.
    fn main_processes(&self, tasks: &[&TaskStatus], analysis: &Analysis) -> Vec<ProcessSummary> {
        let runs = tasks
            .iter()
            .flat_map(|task| analysis.attribution.runs_of(&TaskRef::of(&self.allocation, task)));
        let processes =
            runs.filter(|run| !run.is_stray()).filter_map(|run| analysis.process(run.main?));
        processes.map(|process| ProcessSummary::of(&analysis.observation, process)).collect()
    }

    /// `task web (SIGINT, SIGKILL after 5s)`, for each task.
    fn signals(&self, tasks: &[&TaskStatus], observation: &Observation) -> String {
        let is_here = observation.is_here(&self.allocation);
        list(tasks.iter().map(|task| {
            let stop = if is_here { observation.stop_policy(task) } else { task.stop };
            let longest = observation.time_to_kill(task);
            let cap = match is_here {
                true if longest > stop.timeout => format!("; {} if it has wrappers", span(longest)),
                true => String::new(),
                false => " or its node's max_kill_timeout, whichever is shorter".to_owned(),
            };
            format!(
                "task {} ({}, SIGKILL after {}{cap})",
                task.name,
                stop.signal,
                span(stop.timeout)
            )
        }))
    }

    /// Waits until the API satisfies `is_done` and the `old` processes have ended.
    async fn verify(
        &self,
        verb: &str,
        old: &[ProcessSummary],
        execution: &mut Execution<'_>,
        is_done: impl Fn(Option<&Allocation>) -> Result<bool, Problem>,
    ) -> Result<(), Abort> {
        execution.outcome.changed = true;
        if self.wait.is_none() {
            execution.outcome.notes.push(format!("{} is being {verb}", self.name()));
            return Ok(());
        }
        execution.entry.unlock();
        let waits_for = async |execution: &mut Execution| {
            Ok(match execution.surveyor.client()?.allocation(&self.allocation.id).await {
                Err(error) if error.is_denied() => return Err(error.into()),
                // An agent that stays away makes this wait time out, like a task that does not end.
                Err(error) => Some(error.to_string()),
                Ok(now) if !is_done(now.as_ref())? => {
                    Some(format!("{} has not {verb} yet", self.name()))
                }
                Ok(_) => old
                    .iter()
                    .find(|it| is_alive(&it.identity))
                    .map(|it| format!("pid {} is still alive", it.pid)),
            })
        };
        execution.poll(self.wait, waits_for).await?;
        execution.outcome.notes.push(format!("{verb} {}", self.name()));
        Ok(())
    }
}

/// Says what becomes of the strays of these tasks that neither opsctl nor Nomad's cleanup ends.
pub(super) fn describe_strays(
    analysis: &Analysis,
    risks: &Risks,
    plan: &mut Plan,
    is_meant: impl Fn(&TaskRef) -> bool,
) {
    let is_left = |run: &&Run| {
        run.is_stray() && !risks.includes(run) && run.task.as_ref().is_some_and(&is_meant)
    };
    plan.left_alone.extend(analysis.attribution.runs.iter().filter(is_left).map(|run| {
        let outlook = match analysis.observation.kind() {
            _ if run.blocks_its_slot() => "which the agent may wait for until it is reaped",
            Some(kind) if !kind.has_our_executors() => "which Nomad does not end",
            _ => "which the agent may not be able to end",
        };
        format!(
            "the {} run {} of {}, {outlook}: see `opsctl doctor`",
            run.supervision,
            run.id,
            analysis.name(run)
        )
    }));
}
