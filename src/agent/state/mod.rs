//! All that the agent knows: plain data, cheap to copy.
//!
//! Stored format: these types are saved in `state.jsonl` (`docs/state-format.md`), so their serde
//! names never change. A field that is added later needs `#[serde(default)]`.

mod allocation;
mod node;
mod task;

use std::collections::BTreeMap;
use std::fmt;
use std::sync::Arc;
use std::time::Duration;

use jiff::Timestamp;
use serde::{Deserialize, Serialize};

pub(crate) use allocation::{Allocation, Slot, StopReason};
pub(crate) use node::{Drain, DrainResult, DrainSpec, Node};
pub(crate) use task::{Event, EventKind, Phase, Run, RunKey, RunState, TaskState, Verdict};

use crate::model::job::{Group, Job};
use crate::model::{AllocId, RunId};

/// A time since boot. All deadlines use it, so a step of the wall clock does not move them.
pub(super) type Uptime = Duration;

/// Records are shared between copies of the state, and replaced when they change.
#[derive(Clone, Debug, Default, PartialEq)]
pub(super) struct State {
    /// Grows with every change. Blocking queries wait on it.
    pub index: u64,
    pub node: Node,
    pub jobs: BTreeMap<JobKey, Arc<JobState>>,
    /// By `Revision::index`: every revision that a job or an allocation refers to.
    pub revisions: BTreeMap<u64, Arc<Revision>>,
    pub allocations: BTreeMap<AllocId, Arc<Allocation>>,
}

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub(super) struct JobKey {
    pub namespace: String,
    pub id: String,
}

impl JobKey {
    pub(super) fn of(job: &Job) -> Self {
        Self { namespace: job.namespace.clone(), id: job.id.clone() }
    }
}

impl fmt::Display for JobKey {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}/{}", self.namespace, self.id)
    }
}

/// A job as it was submitted once. It never changes.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub(super) struct Revision {
    /// The state's index when it was submitted, which also names it.
    pub index: u64,
    /// Counts the revisions of one job from 0.
    pub version: u64,
    pub submitted: Timestamp,
    pub job: Job,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub(super) struct JobState {
    pub key: JobKey,
    pub revision: u64,
    #[serde(rename = "wish")]
    pub desired: DesiredState,
    /// Why an allocation is not being placed or replaced yet.
    pub waiting: Option<String>,
    pub create_index: u64,
    pub modify_index: u64,
}

/// What the operator last asked of a job.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub(super) enum DesiredState {
    Run,
    Stop,
    /// Stop, and forget the job once nothing of it is left.
    Purge,
    /// The request was lost with a damaged state. Live runs are kept, and nothing starts.
    Unknown,
}

impl State {
    /// The job, unless it has been purged.
    pub(super) fn job(&self, key: &JobKey) -> Option<&JobState> {
        self.jobs.get(key).map(Arc::as_ref).filter(|job| job.desired != DesiredState::Purge)
    }

    /// The revision that a job or an allocation of this state refers to.
    pub(crate) fn revision(&self, index: u64) -> &Arc<Revision> {
        &self.revisions[&index]
    }

    /// The group that an allocation of this state is an instance of.
    pub(crate) fn group_of(&self, allocation: &Allocation) -> Option<&Group> {
        self.revision(allocation.revision).job.group(&allocation.slot.group)
    }

    pub(crate) fn allocations_of<'a>(
        &'a self,
        job: &'a JobKey,
    ) -> impl Iterator<Item = &'a Allocation> {
        self.allocations.values().map(Arc::as_ref).filter(move |found| found.slot.job == *job)
    }

    /// Every run that the agent believes to be alive.
    pub(super) fn runs(&self) -> impl Iterator<Item = (RunKey, &Run)> {
        self.allocations.values().flat_map(|allocation| allocation.runs())
    }

    pub(crate) fn find_run(&self, id: &RunId) -> Option<(RunKey, &Run)> {
        self.runs().find(|(key, _)| key.id == *id)
    }

    pub(super) fn run(&self, key: &RunKey) -> Option<&Run> {
        let task = self.allocations.get(&key.alloc)?.tasks.get(&key.task)?;
        task.runs().find(|run| run.id == key.id)
    }

    /// Whether everything that is referred to exists.
    pub(super) fn is_whole(&self) -> bool {
        let has_its_tasks = |allocation: &Allocation| {
            self.group_of(allocation).is_some_and(|group| {
                group.tasks.iter().all(|task| allocation.tasks.contains_key(&task.name))
            })
        };
        self.jobs.values().all(|job| self.revisions.contains_key(&job.revision))
            && self.allocations.values().all(|allocation| {
                self.jobs.contains_key(&allocation.slot.job)
                    && self.revisions.contains_key(&allocation.revision)
                    && has_its_tasks(allocation)
            })
    }
}
