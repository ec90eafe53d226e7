//! Which run each process belongs to, and why. No I/O.
//!
//! An orphan and its healthy replacement share allocation, environment and often cgroup, so the
//! unit here is the run. Only facts from the kernel make a process a member of one:
//!
//! 1. Each `workload` finds the `evidence` that ties a process to a task.
//! 2. `scope` and `claims` decide which agent each executor and each piece of evidence belongs to.
//! 3. `family` groups processes by descent and session.
//! 4. `sort` decides which run each of this agent's families comes from.
//!
//! A `container` is a run by itself, and has its own rules.

mod analysis;
mod claims;
mod container;
mod evidence;
mod family;
mod focus;
mod origin;
pub(crate) mod reading;
mod records;
mod run;
mod scope;
mod sort;
#[cfg(test)]
mod tests;
#[cfg(test)]
mod windows_tests;
mod workload;

use std::collections::{HashMap, HashSet};

pub(crate) use self::analysis::task_name;
pub use self::analysis::{Analysis, Wanted};
pub(crate) use self::container::is_engines_helper;
pub use self::container::{Containerised, ForeignContainer, PauseContainer};
use self::evidence::Owner;
pub(crate) use self::focus::{Focus, Unrelated};
pub use self::run::{Ambiguous, Link, Logmon, Member, Plugin, Run, Supervision};
use self::scope::Scope;
pub use self::workload::{is_agent, is_helper, is_launcher};
use crate::model::{Observation, Pid, Process, ProcessTree, RunId, TaskRef};

/// This agent's processes, by run.
#[derive(Clone, Debug, Default)]
pub struct Attribution {
    /// Oldest first.
    pub runs: Vec<Run>,
    pub logmons: Vec<Logmon>,
    pub plugins: Vec<Plugin>,
    pub ambiguous: Vec<Ambiguous>,
    pub pause_containers: Vec<PauseContainer>,
    pub foreign_containers: Vec<ForeignContainer>,
    /// Processes that may be a task's orphans, but only by their own word.
    pub unproven: Vec<(TaskRef, Pid)>,
    /// Logmons that no agent is connected to, and that may be this agent's.
    pub unproven_logmons: Vec<Pid>,
    /// Processes of some agent's task, where nothing tells whether that agent is this one.
    pub disputed: Vec<Pid>,
    /// The tasks that the executors among those say they run.
    pub disputed_tasks: HashSet<TaskRef>,
    by_pid: HashMap<Pid, usize>,
    by_task: HashMap<TaskRef, Vec<usize>>,
}

pub(crate) fn attribute(observation: &Observation, tree: &ProcessTree) -> Attribution {
    let scope = Scope::new(observation, tree);
    let mut attribution = Attribution::default();
    let mut ours = Vec::new();
    let in_doubt = scope.executors.values().filter(|it| it.owner == Owner::Unknown);
    attribution.disputed_tasks = in_doubt.map(|it| it.claim.task.clone()).collect();
    attribution.disputed_tasks.extend(workload::driver::unreadable_tasks(observation));
    attribution.plugins = scope.plugins.clone();
    let containers = container::attribute(&scope);
    for family in family::families(&scope, containers.runs.iter().flat_map(Run::pids)) {
        // If a task's executor is in doubt, so is a daemon that this executor may be supervising.
        let is_disputed = |task: &TaskRef| attribution.disputed_tasks.contains(task);
        let may_be_supervised = family.executor.is_none()
            && family.evidence.iter().filter_map(|it| it.task.as_ref()).any(is_disputed);
        match family.owner {
            Owner::Ours if !may_be_supervised => ours.push(family),
            Owner::Ours | Owner::Unknown => {
                let everyone = family.executor.into_iter().chain(family.processes());
                attribution.disputed.extend(everyone.map(Process::pid));
            }
            Owner::Other => {}
        }
    }
    for (task, pids) in containers.disputed {
        attribution.disputed_tasks.insert(task);
        attribution.disputed.extend(pids);
    }
    attribution.pause_containers = containers.pauses;
    attribution.foreign_containers = containers.foreign;
    let (mut runs, ambiguous) = sort::into_runs(&scope, &ours);
    runs.extend(containers.runs);
    runs.sort_by_key(|run| run.began);
    runs.into_iter().for_each(|run| attribution.add(run));
    attribution.ambiguous = ambiguous;
    for (process, owner, task) in &scope.logmons {
        let (pid, task, connected) = (process.pid(), task.clone(), workload::is_connected(process));
        let is_docker_logger = workload::is_docker_logger(process);
        match owner {
            Owner::Ours => {
                attribution.logmons.push(Logmon { pid, task, connected, is_docker_logger })
            }
            Owner::Unknown => attribution.disputed.push(pid),
            Owner::Other => {}
        }
    }
    attribution.unproven_logmons = scope.unproven_logmons().map(Process::pid).collect();
    let suspects = scope.workloads.iter().flat_map(|it| it.suspects(&scope, &attribution));
    attribution.unproven = suspects.collect();
    attribution
}

impl Attribution {
    fn add(&mut self, run: Run) {
        let at = self.runs.len();
        self.by_pid.extend(run.pids().chain(run.helpers()).map(|pid| (pid, at)));
        if let Some(task) = &run.task {
            self.by_task.entry(task.clone()).or_default().push(at);
        }
        self.runs.push(run);
    }

    pub fn run(&self, id: &RunId) -> Option<&Run> {
        self.runs.iter().find(|run| run.id == *id)
    }

    /// The run that `pid` is a member or a helper of.
    pub fn run_of(&self, pid: Pid) -> Option<&Run> {
        self.by_pid.get(&pid).map(|&at| &self.runs[at])
    }

    /// Oldest first.
    pub fn runs_of(&self, task: &TaskRef) -> impl DoubleEndedIterator<Item = &Run> + use<'_> {
        self.by_task.get(task).into_iter().flatten().map(|&at| &self.runs[at])
    }

    /// Those of its task, which its other runs share.
    pub fn loggers_of<'a>(&'a self, run: &'a Run) -> impl Iterator<Item = &'a Logmon> {
        self.logmons.iter().filter(|it| it.task.is_some() && it.task == run.task)
    }

    /// The plugin that serves a run of our driver.
    pub fn plugin_of(&self, run: &Run) -> Option<&Plugin> {
        self.plugins.iter().find(|it| Some(it.name) == run.driver)
    }

    pub fn plugin(&self, pid: Pid) -> Option<&Plugin> {
        self.plugins.iter().find(|it| it.pid == pid)
    }

    /// The run that the agent takes for the task's: the newest that is not a stray.
    pub fn current(&self, task: &TaskRef) -> Option<&Run> {
        self.runs_of(task).rfind(|run| !run.is_orphan())
    }

    /// Every process that is accounted for here.
    pub fn pids(&self) -> impl Iterator<Item = Pid> {
        let ambiguous = self.ambiguous.iter().flat_map(|case| case.members.iter().map(|m| m.pid));
        let pauses = self.pause_containers.iter().filter(|it| it.is_proved);
        let pauses = pauses.flat_map(|it| it.pids.iter().copied().chain(it.container.shim));
        let logmons = self.logmons.iter().map(|it| it.pid).chain(self.unproven_logmons.clone());
        let plugins = self.plugins.iter().map(|it| it.pid);
        self.by_pid.keys().copied().chain(logmons).chain(plugins).chain(ambiguous).chain(pauses)
    }
}
