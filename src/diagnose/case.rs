//! One look with its attribution, and the questions that several checks ask of it.

use std::collections::HashMap;
use std::time::Duration;

use crate::attribute::{Attribution, Run, Supervision, TaskRef};
use crate::model::{
    AllocId, Allocation, Look, Pid, Process, ProcessTree, RunStanding, TaskState, TaskStatus,
    Unlisted,
};

pub struct Case<'a> {
    pub look: &'a Look,
    pub tree: &'a ProcessTree<'a>,
    pub attribution: &'a Attribution,
    pub(super) pending_after: Duration,
    listed: HashMap<&'a AllocId, &'a Allocation>,
    slots: HashMap<Slot<'a>, Vec<&'a Run>>,
}

/// The place that one run fills.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(super) struct Slot<'a> {
    namespace: &'a str,
    /// `job.group[index]`; the allocation's id where its name is unknown.
    name: &'a str,
    task: &'a str,
    canary: bool,
}

impl<'a> Slot<'a> {
    pub fn of(allocation: &'a Allocation, task: &'a str) -> Self {
        let Allocation { namespace, name, canary, .. } = allocation;
        Self { namespace, name, task, canary: *canary }
    }
}

/// Whether the agent still counts on a run that is beyond its control.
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

impl<'a> Case<'a> {
    pub fn new(
        look: &'a Look,
        tree: &'a ProcessTree<'a>,
        attribution: &'a Attribution,
        pending_after: Duration,
    ) -> Self {
        let listed = look.listed().iter().map(|allocation| (&allocation.id, allocation)).collect();
        let mut case =
            Self { look, tree, attribution, pending_after, listed, slots: HashMap::new() };
        for run in &attribution.runs {
            if let Some(slot) = case.slot(run) {
                case.slots.entry(slot).or_default().push(run);
            }
        }
        case
    }

    pub fn allocation(&self, id: &AllocId) -> Option<&'a Allocation> {
        match self.look.unlisted.get(id) {
            Some(Unlisted::Elsewhere(allocation)) => Some(allocation),
            _ => self.listed.get(id).copied(),
        }
    }

    pub fn allocation_of(&self, run: &Run) -> Option<&'a Allocation> {
        self.allocation(&run.task.as_ref()?.alloc)
    }

    pub fn status(&self, task: &TaskRef) -> Option<&'a TaskStatus> {
        self.allocation(&task.alloc)?.task(&task.name)
    }

    pub fn is_gone(&self, id: &AllocId) -> bool {
        self.look.unlisted.get(id) == Some(&Unlisted::Gone)
    }

    pub fn processes(&self, run: &'a Run) -> impl Iterator<Item = &'a Process> + use<'a> {
        let tree = self.tree;
        run.pids().filter_map(move |pid| tree.get(pid))
    }

    pub fn age(&self, pid: Pid) -> Duration {
        self.tree.get(pid).map(|it| self.look.host.since(it.started())).unwrap_or_default()
    }

    /// What a run's processes say of themselves, for when its allocation is gone.
    pub(super) fn mark(&self, run: &'a Run, name: &str) -> Option<&'a str> {
        self.processes(run).find_map(|process| process.mark(name))
    }

    pub fn job(&self, run: &'a Run) -> Option<&'a str> {
        self.allocation_of(run).map(|it| &*it.job).or_else(|| self.mark(run, "NOMAD_JOB_ID"))
    }

    /// `job/task`, or as much of it as is known.
    pub fn name(&self, run: &'a Run) -> String {
        match (self.job(run), &run.task) {
            (Some(job), Some(task)) => task_name(job, &task.name),
            (None, Some(task)) => format!("{}/{}", task.alloc.short(), task.name),
            (_, None) => "an unknown task".to_owned(),
        }
    }

    pub(super) fn slot(&self, run: &'a Run) -> Option<Slot<'a>> {
        let task = run.task.as_ref()?;
        Some(match self.allocation(&task.alloc) {
            Some(allocation) => Slot::of(allocation, &task.name),
            None => Slot {
                namespace: self.mark(run, "NOMAD_NAMESPACE").unwrap_or_default(),
                name: self.mark(run, "NOMAD_ALLOC_NAME").unwrap_or(task.alloc.as_str()),
                task: &task.name,
                canary: false,
            },
        })
    }

    /// The runs of this run's slot, itself included, oldest first.
    pub fn slot_mates(&self, run: &'a Run) -> &[&'a Run] {
        self.slot(run).and_then(|slot| self.slots.get(&slot)).map_or(&[], Vec::as_slice)
    }

    /// The supervised run that fills this run's slot instead.
    pub fn replacement(&self, run: &'a Run) -> Option<&'a Run> {
        let serves = |it: &&&Run| it.supervision == Supervision::Supervised && it.main.is_some();
        self.slot_mates(run).iter().filter(serves).rfind(|it| it.id != run.id).copied()
    }

    pub fn wanted(&self, run: &'a Run) -> Wanted {
        // No task of the agent's is without an executor and a name.
        let Some(task) = &run.task else {
            return if self.look.allocations.is_some() {
                Wanted::NoLonger
            } else {
                Wanted::Unknown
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

    /// In a crash loop the API often says running while no replacement does, so the events count too.
    fn has_given_up(&self, task: &TaskStatus, orphan: &Run) -> bool {
        let age = self.look.host.since(orphan.began);
        let mut since_it_began = task.events.iter().filter(|it| self.look.since(it.time) < age);
        task.state != TaskState::Running || since_it_began.any(|event| event.kind == "Terminated")
    }

    /// The tasks that the agent wants and that diagnosis understands.
    pub(super) fn wanted_tasks(&self) -> impl Iterator<Item = (&'a Allocation, &'a TaskStatus)> {
        let wanted = self.look.listed().iter().filter(|allocation| allocation.is_wanted());
        wanted
            .flat_map(|allocation| allocation.tasks.iter().map(move |task| (allocation, task)))
            .filter(|(_, task)| task.has_executor())
    }
}

/// `job/task`, or just one of them where they are the same.
pub(super) fn task_name(job: &str, task: &str) -> String {
    if job == task { job.to_owned() } else { format!("{job}/{task}") }
}
