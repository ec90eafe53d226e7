//! All that the agent knows: plain data, cheap to copy.
//!
//! Stored format: these types are saved in `state.jsonl` (`docs/state-format.md`), so their serde
//! names never change. A field that is added later needs `#[serde(default)]`.

mod allocation;
mod check;
mod deployment;
mod node;
mod task;

use std::collections::BTreeMap;
use std::fmt;
use std::sync::Arc;
use std::time::Duration;

use jiff::Timestamp;
use serde::{Deserialize, Serialize};

pub(crate) use allocation::{Allocation, Slot, StopReason};
pub(crate) use check::{CheckKey, CheckState};
pub(crate) use deployment::{Outcome, Progress, Tally, Version};
pub(crate) use node::{Drain, DrainResult, DrainSpec, Node};
pub(crate) use task::{Event, EventKind, Phase, Run, RunKey, RunState, TaskState, Verdict};

use crate::model::job::{Group, Job, Launch};
use crate::model::{AllocId, RunId, duration};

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
    /// Oldest first. The last is `revision`.
    #[serde(default)]
    pub versions: Vec<Version>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub progress: Option<Progress>,
    #[serde(default, skip_serializing_if = "Launches::is_empty")]
    pub launches: Launches,
}

impl JobState {
    /// A job with one version.
    pub(super) fn new(key: JobKey, revision: u64, desired: DesiredState) -> Self {
        Self {
            key,
            revision,
            desired,
            waiting: None,
            create_index: revision,
            modify_index: revision,
            versions: vec![Version { revision, outcome: None }],
            progress: None,
            launches: Launches::default(),
        }
    }

    /// That of its current version.
    pub(super) fn outcome(&self) -> Option<&Outcome> {
        self.versions.last()?.outcome.as_ref()
    }

    /// The revisions that it refers to.
    pub(super) fn revisions(&self) -> impl Iterator<Item = u64> {
        self.versions.iter().map(|it| it.revision).chain([self.revision])
    }
}

/// Where a periodic job is in its schedule.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub(super) struct Launches {
    /// Every due time up to this one has been dealt with.
    pub last: Option<Timestamp>,
    pub next: Option<Timestamp>,
    /// Why the last due time gave no launch.
    pub skipped: Option<String>,
}

/// Whether one of the two times must come from a clock that was wrong.
pub(super) fn is_far_ahead(time: Timestamp, now: Timestamp) -> bool {
    duration::between(now, time) > Duration::from_hours(24)
}

impl Launches {
    fn is_empty(&self) -> bool {
        *self == Self::default()
    }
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

    /// The jobs that a periodic job has launched, as far as they are still kept.
    pub(super) fn launches_of<'a>(&'a self, job: &'a JobKey) -> impl Iterator<Item = &'a JobState> {
        let is_launch = |it: &&JobState| {
            it.key.namespace == job.namespace
                && Launch::of(&it.key.id).is_some_and(|it| it.parent == job.id)
        };
        self.jobs.values().map(Arc::as_ref).filter(is_launch)
    }

    /// Why a periodic job launches nothing. A skip for a launch of under an hour's age is ordinary.
    pub(super) fn why_stalled(&self, job: &JobState, now: Timestamp) -> Option<String> {
        let launches = Some(&job.launches).filter(|_| job.desired == DesiredState::Run)?;
        let last =
            launches.last.unwrap_or(Timestamp::MIN).max(self.revision(job.revision).submitted);
        if launches.next.is_some() && is_far_ahead(last, now) {
            let cure = "set the clock; or, if it was wrong then, stop the job and run it again";
            return Some(format!(
                "it was last launched or submitted at {last}, which is in the future; {cure}"
            ));
        }
        let is_old = |it: &JobState| {
            let age = duration::between(self.revision(it.revision).submitted, now);
            age > Duration::from_hours(1) && !self.is_dead(it)
        };
        launches
            .skipped
            .clone()
            .filter(|_| launches.next.is_none() || self.launches_of(&job.key).any(is_old))
    }

    /// Whether nothing of the job runs, and nothing will.
    pub(super) fn is_dead(&self, job: &JobState) -> bool {
        job.waiting.is_none() && self.allocations_of(&job.key).all(|it| it.finished.is_some())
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
        self.jobs
            .values()
            .flat_map(|job| job.revisions())
            .all(|it| self.revisions.contains_key(&it))
            && self.allocations.values().all(|allocation| {
                self.jobs.contains_key(&allocation.slot.job)
                    && self.revisions.contains_key(&allocation.revision)
                    && has_its_tasks(allocation)
            })
    }
}
