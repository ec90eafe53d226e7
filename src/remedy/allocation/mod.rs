//! Actions on one allocation, through its agent.

mod exec;
mod restart;
mod signal;
mod stop;

use std::time::Duration;

pub use self::exec::{AllocationExec, ExecResult};
use super::{Abort, Execution, ProcessSummary, Refusal, is_alive};
use crate::attribute::Analysis;
use crate::model::text::{list, span};
use crate::model::{Allocation, Observation, Problem, TaskRef, TaskState, TaskStatus};

/// How long an action waits for the agent, unless it is told otherwise.
pub const DEFAULT_WAIT: Duration = Duration::from_mins(5);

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
    fn running(&self, name: Option<&str>) -> Vec<&TaskStatus> {
        let running = self.allocation.tasks.iter().filter(|task| task.state == TaskState::Running);
        running.filter(|task| name.is_none_or(|it| it == task.name)).collect()
    }

    /// As [`Self::running`], but refuses if there is none.
    fn some_running(&self, name: Option<&str>) -> Result<Vec<&TaskStatus>, Refusal> {
        let what = name.map_or("no task is".to_owned(), |name| format!("task {name} is not"));
        let message = format!("{what} running in {} ({})", self.name(), self.allocation.status());
        let hint = format!("see `opsctl alloc status {}`", self.allocation.id.short());
        Some(self.running(name))
            .filter(|it| !it.is_empty())
            .ok_or(Refusal::forbidden(message, hint))
    }

    /// The command line of `alloc VERB` for this allocation.
    fn words<'a>(&'a self, verb: &'a str, task: Option<&'a str>) -> impl Iterator<Item = &'a str> {
        let flag = task.into_iter().flat_map(|task| ["--task", task]);
        ["alloc", verb, self.allocation.id.short()].into_iter().chain(flag)
    }

    /// The main processes of these tasks' supervised runs.
    fn main_processes(&self, tasks: &[&TaskStatus], analysis: &Analysis) -> Vec<ProcessSummary> {
        let tasks = tasks.iter().map(|task| TaskRef::of(&self.allocation, task));
        let runs =
            tasks.flat_map(|it| analysis.attribution.runs_of(&it)).filter(|it| !it.is_stray());
        ProcessSummary::of(analysis, runs.filter_map(|run| analysis.process(run.main?)))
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
            let timeout = span(stop.timeout);
            format!("task {} ({}, SIGKILL after {timeout}{cap})", task.name, stop.signal)
        }))
    }

    /// Waits until the API satisfies `is_done` and the plan's processes have ended.
    async fn verify(
        &self,
        verb: &str,
        execution: &mut Execution<'_>,
        is_done: impl Fn(Option<&Allocation>) -> Result<bool, Problem>,
    ) -> Result<(), Abort> {
        execution.outcome.changed = true;
        if self.wait.is_none() {
            execution.note(format!("{} is being {verb}", self.name()));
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
                Ok(_) => {
                    let alive = execution.plan.processes.iter().find(|it| is_alive(&it.identity));
                    alive.map(|it| format!("pid {} is still alive", it.pid))
                }
            })
        };
        execution.poll(self.wait, waits_for).await?;
        execution.note(format!("{verb} {}", self.name()));
        Ok(())
    }
}
