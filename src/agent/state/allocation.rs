//! One instance of a job's group.

use std::collections::BTreeMap;

use jiff::Timestamp;
use serde::{Deserialize, Serialize};

use super::{CheckState, JobKey, Run, RunKey, TaskState, Uptime, Verdict};
use crate::model::{AllocId, ClientStatus, TIMED_OUT};

/// The place that one allocation at a time may fill.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub(crate) struct Slot {
    pub job: JobKey,
    pub group: String,
    pub index: u32,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub(crate) struct Allocation {
    pub id: AllocId,
    pub slot: Slot,
    pub revision: u64,
    /// Of the allocations of one slot, the one with the highest rank is the current one.
    pub rank: u64,
    pub previous: Option<AllocId>,
    pub next: Option<AllocId>,
    /// `None` while it is wanted.
    pub stop: Option<StopReason>,
    /// It has its slot, its memory and its ports, and keeps them until it is finished.
    pub admitted: bool,
    pub ports: BTreeMap<String, u16>,
    /// At some point its tasks have all run, and its checks have passed, for `min_healthy_time`.
    pub healthy: bool,
    /// Its `healthy_deadline` has passed before that.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub is_overdue: bool,
    /// Its `healthy_deadline` or its `max_run_duration` counts from this time.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub began: Option<Uptime>,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub checks: Vec<CheckState>,
    /// What it, or one of its tasks, is waiting for.
    pub waiting: Option<String>,
    pub tasks: BTreeMap<String, TaskState>,
    /// When its last task ended.
    pub finished: Option<Uptime>,
    /// When each of the failed allocations before it was replaced, oldest first.
    pub reschedules: Vec<Uptime>,
    pub created: Timestamp,
    pub modified: Timestamp,
    pub create_index: u64,
    pub modify_index: u64,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub(crate) enum StopReason {
    /// Its job was stopped, or no longer has its slot.
    NotNeeded,
    Updated,
    Requested,
    Drained,
    /// It failed and was rescheduled, or gave way to an adopted run.
    Replaced,
    /// Batch work has reached its `max_run_duration`.
    TimedOut,
}

impl StopReason {
    pub(crate) fn describe(self) -> &'static str {
        match self {
            Self::NotNeeded => "its job no longer needs it",
            Self::Updated => "its job has changed",
            Self::Requested => "an operator stopped it",
            Self::Drained => "the node is being drained",
            Self::Replaced => "another allocation has taken its place",
            Self::TimedOut => TIMED_OUT,
        }
    }
}

impl Allocation {
    /// One that has not been admitted yet. `index` is the state's, once that holds the allocation.
    pub(crate) fn new(
        id: AllocId,
        slot: Slot,
        revision: u64,
        tasks: BTreeMap<String, TaskState>,
        index: u64,
        now: Timestamp,
    ) -> Self {
        Self {
            id,
            slot,
            revision,
            rank: index,
            previous: None,
            next: None,
            stop: None,
            admitted: false,
            ports: BTreeMap::new(),
            healthy: false,
            is_overdue: false,
            began: None,
            checks: Vec::new(),
            waiting: None,
            tasks,
            finished: None,
            reschedules: Vec::new(),
            created: now,
            modified: now,
            create_index: index,
            modify_index: 0,
        }
    }

    /// As Nomad names it: `job.group[index]`.
    pub(crate) fn name(&self) -> String {
        format!("{}.{}[{}]", self.slot.job.id, self.slot.group, self.slot.index)
    }

    pub(crate) fn status(&self) -> ClientStatus {
        match self.finished {
            Some(_) if self.has_failed() => ClientStatus::Failed,
            Some(_) => ClientStatus::Complete,
            None if self.tasks.values().any(TaskState::is_running) => ClientStatus::Running,
            None => ClientStatus::Pending,
        }
    }

    pub(crate) fn has_failed(&self) -> bool {
        self.tasks.values().filter_map(TaskState::verdict).any(Verdict::is_failure)
    }

    /// Whether it has finished, and has no abandoned run left either.
    pub(crate) fn is_gone(&self) -> bool {
        self.finished.is_some() && self.tasks.values().all(|task| task.abandoned.is_empty())
    }

    pub(crate) fn runs(&self) -> impl Iterator<Item = (RunKey, &Run)> {
        self.tasks.iter().flat_map(move |(name, task)| {
            task.runs().map(move |run| {
                (RunKey { alloc: self.id.clone(), task: name.clone(), id: run.id.clone() }, run)
            })
        })
    }
}
