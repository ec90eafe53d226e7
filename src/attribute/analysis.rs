//! One observation, and everything that follows from it without a second one.

use std::collections::HashMap;
use std::sync::Arc;
use std::time::Duration;

use super::{Attribution, Run, Supervision, attribute, reading, workload};
use crate::model::{
    AllocId, Allocation, ClientStatus, Links, Observation, Pid, Process, ProcessTree, RunStanding,
    Slot, Subject, TaskRef, TaskState, TaskStatus, Unlisted,
};

/// An observation with its process tree and its attribution. Checks, plans and views all ask this.
#[derive(Clone, Debug, Default)]
pub struct Analysis {
    pub observation: Arc<Observation>,
    pub attribution: Attribution,
    links: Arc<Links>,
    /// Positions in the observation's list of allocations.
    listed: HashMap<AllocId, usize>,
    /// Positions in the attribution's list of runs.
    slots: HashMap<Slot, Vec<usize>>,
}

/// Whether the agent still counts on a run that it does not control.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Wanted {
    /// Its allocation is stopped, finished or gone.
    NoLonger,
    /// Another run fills its slot, or is about to.
    Replaced,
    /// It may be the only copy that serves.
    Still,
    /// The API did not say.
    Unknown,
}

impl Analysis {
    pub fn new(observation: impl Into<Arc<Observation>>) -> Self {
        let observation = observation.into();
        let tree = ProcessTree::new(&observation.processes);
        let (links, attribution) = (tree.links(), attribute(&observation, &tree));
        let listed = observation.listed().iter().map(|it| it.id.clone()).zip(0..).collect();
        let mut analysis = Self { observation, attribution, links, listed, slots: HashMap::new() };
        for (at, run) in analysis.attribution.runs.iter().enumerate() {
            if let Some(slot) = analysis.slot(run) {
                analysis.slots.entry(slot).or_default().push(at);
            }
        }
        analysis
    }

    pub fn tree(&self) -> ProcessTree<'_> {
        ProcessTree::with_links(&self.observation.processes, &self.links)
    }

    pub fn process(&self, pid: Pid) -> Option<&Process> {
        self.tree().get(pid)
    }

    /// The members of a run, oldest first.
    pub fn processes<'a>(&'a self, run: &'a Run) -> impl Iterator<Item = &'a Process> {
        run.pids().filter_map(|pid| self.process(pid))
    }

    /// The cgroup that the agent has made for a task, if this member of a run is in one.
    pub(crate) fn task_cgroup(&self, pid: Pid) -> Option<&str> {
        let ambiguous = self.attribution.ambiguous.iter().flat_map(|it| &it.members);
        let of_run = self.attribution.run_of(pid).into_iter().flat_map(|run| &run.members);
        of_run.chain(ambiguous).find(|member| member.pid == pid)?.cgroup.as_deref()
    }

    /// Whether the run's output goes to its executor. Otherwise it goes to a logmon, or nowhere.
    pub(crate) fn logs_through_executor(&self, run: &Run) -> bool {
        let writes_to_driver = |it| reading::driver_folder_of(it).is_some();
        self.observation.kind().is_some_and(|it| it.has_our_executors())
            || (run.driver.is_some() && self.processes(run).any(writes_to_driver))
    }

    /// Whether our driver will give this run a new executor, as soon as its plugin can.
    pub(crate) fn awaits_adoption(&self, run: &Run) -> bool {
        run.driver.is_some()
            && run.supervision == Supervision::Orphaned
            && (self.observation.agent.is_none() || self.attribution.plugin_of(run).is_some())
    }

    /// The tasks whose detached processes could go unseen, each list with its reason.
    pub(crate) fn untraceable(&self) -> impl Iterator<Item = (Vec<&str>, &'static str)> {
        let workloads =
            workload::of(&self.observation).iter().filter(|_| self.observation.agent.is_some());
        workloads.map(|it| it.untraceable(self)).filter(|(tasks, _)| !tasks.is_empty())
    }

    pub fn age(&self, pid: Pid) -> Duration {
        self.process(pid).map(|it| self.observation.host.since(it.started())).unwrap_or_default()
    }

    pub fn allocation(&self, id: &AllocId) -> Option<&Allocation> {
        match self.observation.unlisted.get(id) {
            Some(Unlisted::Elsewhere(allocation)) => Some(allocation),
            _ => self.observation.listed().get(*self.listed.get(id)?),
        }
    }

    pub fn allocation_of(&self, run: &Run) -> Option<&Allocation> {
        self.allocation(&run.task.as_ref()?.alloc)
    }

    pub fn status(&self, task: &TaskRef) -> Option<&TaskStatus> {
        self.allocation(&task.alloc)?.task(&task.name)
    }

    /// The runs of all its tasks.
    pub(crate) fn runs_in<'a>(
        &'a self,
        allocation: &'a Allocation,
    ) -> impl Iterator<Item = &'a Run> {
        let tasks = allocation.tasks.iter();
        tasks.flat_map(move |task| self.attribution.runs_of(&TaskRef::of(allocation, task)))
    }

    /// Whether the API has said that there is no such allocation.
    pub fn is_gone(&self, id: &AllocId) -> bool {
        self.observation.unlisted.get(id) == Some(&Unlisted::Gone)
    }

    /// Whether the API has said that the allocation has finished, or that there is none.
    pub(crate) fn is_over(&self, id: &AllocId) -> bool {
        self.is_gone(id) || self.allocation(id).is_some_and(|it| it.client_status.is_finished())
    }

    /// Whether a task of this allocation runs or may yet run, ignoring the runs for which `goes` is true.
    pub(crate) fn needs_network(&self, id: &AllocId, goes: impl Fn(&Run) -> bool) -> bool {
        let staying = self.attribution.runs.iter().filter(|run| !goes(run));
        let mut tasks =
            staying.filter_map(|run| run.task.as_ref()).chain(&self.attribution.disputed_tasks);
        // An allocation fails with its first task, before its poststop tasks have run.
        let is_failing = |it: &Allocation| {
            it.client_status == ClientStatus::Failed
                && it.tasks.iter().any(|task| task.state != TaskState::Dead)
        };
        tasks.any(|task| task.alloc == *id) || self.allocation(id).is_some_and(is_failing)
    }

    /// What a run's processes say of themselves. It names a run whose allocation is gone.
    pub(crate) fn task_variable<'a>(&'a self, run: &'a Run, name: &str) -> Option<&'a str> {
        self.processes(run).find_map(|process| process.task_variable(name))
    }

    pub fn job<'a>(&'a self, run: &'a Run) -> Option<&'a str> {
        let listed = self.allocation_of(run).map(|it| &*it.job);
        listed.or_else(|| self.task_variable(run, "NOMAD_JOB_ID"))
    }

    pub(crate) fn subject(&self, run: &Run) -> Subject {
        let listed = self.allocation_of(run).map(|it| &*it.namespace);
        Subject {
            namespace: listed
                .or_else(|| self.task_variable(run, "NOMAD_NAMESPACE"))
                .map(str::to_owned),
            job: self.job(run).map(str::to_owned),
            alloc_id: run.task.as_ref().map(|task| task.alloc.clone()),
            task: run.task.as_ref().map(|task| task.name.clone()),
        }
    }

    /// `job/task`, or as much of it as is known.
    pub fn name(&self, run: &Run) -> String {
        match (self.job(run), &run.task) {
            (Some(job), Some(task)) => task_name(job, &task.name),
            (None, Some(task)) => task.short(),
            (_, None) => "an unknown task".to_owned(),
        }
    }

    pub(crate) fn slot(&self, run: &Run) -> Option<Slot> {
        let task = run.task.as_ref()?;
        if let Some(allocation) = self.allocation(&task.alloc) {
            return Some(Slot::of(allocation, &task.name));
        }
        let claimed = Slot::from_variables(|name| self.task_variable(run, name), &task.name);
        Some(claimed.unwrap_or_else(|| Slot::of_unknown(&task.alloc, &task.name)))
    }

    /// The runs of this run's slot, itself included, oldest first.
    pub(crate) fn runs_in_slot<'a>(
        &'a self,
        run: &Run,
    ) -> impl DoubleEndedIterator<Item = &'a Run> + use<'a> {
        let positions = self.slot(run).and_then(|slot| self.slots.get(&slot));
        positions.into_iter().flatten().map(|&at| &self.attribution.runs[at])
    }

    /// The supervised run that fills this run's slot instead.
    pub fn replacement<'a>(&'a self, run: &Run) -> Option<&'a Run> {
        self.runs_in_slot(run).rfind(|other| {
            // A replacement can make this run a victim, so its own variables are not enough.
            let is_proved = other.task == run.task || self.allocation_of(other).is_some();
            let serves = other.supervision == Supervision::Supervised && other.main.is_some();
            other.id != run.id && serves && is_proved
        })
    }

    pub fn wanted(&self, run: &Run) -> Wanted {
        // Every run that the agent wants has an executor, which names its task.
        let Some(task) = &run.task else {
            return match self.observation.allocations {
                Some(_) => Wanted::NoLonger,
                None => Wanted::Unknown,
            };
        };
        let Some(allocation) = self.allocation(&task.alloc) else {
            return if self.is_gone(&task.alloc) { Wanted::NoLonger } else { Wanted::Unknown };
        };
        let has_moved_on = match run.standing {
            Some(standing) => standing == RunStanding::Abandoned,
            None => {
                run.is_orphan() && self.status(task).is_some_and(|it| self.has_given_up(it, run))
            }
        };
        if !allocation.is_wanted() {
            Wanted::NoLonger
        } else if has_moved_on || self.replacement(run).is_some() {
            Wanted::Replaced
        } else {
            Wanted::Still
        }
    }

    /// Whether enough is known of what the agent wants of a stray to end it. With the servers down,
    /// a supervised replacement still proves that the agent has moved on. An allocation that the
    /// token may not read is not this token's to end.
    pub fn is_judged(&self, run: &Run) -> bool {
        self.wanted(run) != Wanted::Unknown
            || (self.observation.allocations.is_none() && self.replacement(run).is_some())
    }

    /// In a crash loop the API often says "running" between two starts, so the events count too.
    fn has_given_up(&self, task: &TaskStatus, orphan: &Run) -> bool {
        let age = self.observation.host.since(orphan.began);
        let mut later = task.events.iter().filter(|it| self.observation.since(it.time) < age);
        task.state != TaskState::Running || later.any(|event| event.kind == "Terminated")
    }

    /// The tasks that the agent wants and that diagnosis understands.
    pub(crate) fn wanted_tasks(&self) -> impl Iterator<Item = (&Allocation, &TaskStatus)> {
        let wanted = self.observation.listed().iter().filter(|allocation| allocation.is_wanted());
        wanted
            .flat_map(|allocation| allocation.tasks.iter().map(move |task| (allocation, task)))
            .filter(|(_, task)| self.observation.can_check(task))
    }
}

/// `job/task`, or just one of them where they are the same.
pub(crate) fn task_name(job: &str, task: &str) -> String {
    if job == task { job.to_owned() } else { format!("{job}/{task}") }
}
