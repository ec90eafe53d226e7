//! Which run each process belongs to, and why. No I/O.
//!
//! An orphan and its healthy replacement share allocation, environment and often cgroup, so the
//! unit here is the run. Only what the kernel vouches for makes a process a member of one:
//!
//! 1. `helper` finds the executors, and `sign` what ties other processes to a task. On Windows
//!    that is `parentless`, with `birth`.
//! 2. `family` groups processes by descent and session.
//! 3. `sort` decides which run each family comes from.
//! 4. `scope` keeps the runs of this agent.

mod analysis;
mod birth;
mod family;
mod helper;
mod parentless;
mod run;
mod scope;
mod sign;
mod sort;
#[cfg(test)]
mod tests;
#[cfg(test)]
mod windows_tests;

use std::collections::HashMap;

pub(crate) use self::analysis::task_name;
pub use self::analysis::{Analysis, Wanted};
pub use self::helper::{is_agent, is_helper, is_launcher};
pub use self::run::{Ambiguous, Link, Logmon, Member, Run, Supervision, TaskRef};
use self::scope::Scope;
pub use self::sign::{in_task_cgroup, is_task_log};
use crate::model::{Observation, Pid, ProcessTree, RunId};

/// This agent's processes, by run.
#[derive(Clone, Debug, Default)]
pub struct Attribution {
    /// Oldest first.
    pub runs: Vec<Run>,
    pub logmons: Vec<Logmon>,
    pub ambiguous: Vec<Ambiguous>,
    /// Processes that may be a task's orphans, but only by their own word.
    pub unproven: Vec<(TaskRef, Pid)>,
    /// Tasks that have processes here, but whose agent cannot be told from another.
    pub disputed: Vec<Pid>,
    by_pid: HashMap<Pid, usize>,
    by_task: HashMap<TaskRef, Vec<usize>>,
}

pub fn attribute(observation: &Observation, tree: &ProcessTree) -> Attribution {
    let scope = Scope::new(observation, tree);
    let (runs, ambiguous) = sort::into_runs(&scope, family::families(&scope));
    let mut attribution = Attribution::default();
    for run in runs {
        match scope.owns(&run) {
            Some(true) => attribution.add(run),
            Some(false) => {}
            None => attribution.disputed.extend(run.pids()),
        }
    }
    let is_ours = |case: &Ambiguous| attribution.run(&case.healthy).is_some();
    attribution.ambiguous = ambiguous.into_iter().filter(is_ours).collect();
    attribution.logmons = scope.logmons();
    attribution.unproven = scope.unproven(&attribution);
    attribution
}

impl Attribution {
    fn add(&mut self, run: Run) {
        let at = self.runs.len();
        self.by_pid.extend(run.pids().chain(run.executor).map(|pid| (pid, at)));
        if let Some(task) = &run.task {
            self.by_task.entry(task.clone()).or_default().push(at);
        }
        self.runs.push(run);
    }

    pub fn run(&self, id: &RunId) -> Option<&Run> {
        self.runs.iter().find(|run| run.id == *id)
    }

    /// The run that `pid` is a member or the executor of.
    pub fn run_of(&self, pid: Pid) -> Option<&Run> {
        self.by_pid.get(&pid).map(|&at| &self.runs[at])
    }

    /// Oldest first.
    pub fn runs_of(&self, task: &TaskRef) -> impl DoubleEndedIterator<Item = &Run> + use<'_> {
        self.by_task.get(task).into_iter().flatten().map(|&at| &self.runs[at])
    }

    /// The run that the agent takes for the task's: the newest that is not a stray.
    pub fn current(&self, task: &TaskRef) -> Option<&Run> {
        self.runs_of(task).rfind(|run| !run.is_orphan())
    }

    /// Every process that is accounted for here.
    pub fn pids(&self) -> impl Iterator<Item = Pid> {
        let ambiguous = self.ambiguous.iter().flat_map(|case| case.members.iter().map(|m| m.pid));
        self.by_pid.keys().copied().chain(self.logmons.iter().map(|it| it.pid)).chain(ambiguous)
    }
}
