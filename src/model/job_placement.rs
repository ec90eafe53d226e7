//! Where a job runs in the whole cluster.

use std::collections::BTreeMap;

use jiff::Timestamp;
use serde::{Deserialize, Serialize};

use super::{Allocation, Scheduler};

/// Stored format: an entry of `jobs` or `departed` in an observation, in snapshot files.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct JobPlacement {
    pub namespace: String,
    pub job: String,
    pub scheduler: Scheduler,
    pub version: u64,
    /// The count of each group. Empty if the job is stopped or gone.
    pub counts: BTreeMap<String, u32>,
    /// The allocations that should be running, on any node.
    pub allocations: Vec<Allocation>,
    /// The others: those that are stopping or have finished.
    pub former: Vec<Allocation>,
    /// The groups that the scheduler cannot place, each with the reason.
    pub unplaced: BTreeMap<String, String>,
    /// Whether each group must run on the observed node, as far as that is known.
    pub belongs_here: BTreeMap<String, bool>,
    /// When the job was last stopped or purged, while the servers remember that.
    pub stopped_at: Option<Timestamp>,
    /// The servers still have it, and it is stopped.
    pub is_stopped: bool,
    /// By id, when each evaluation that waits out a reschedule delay is due.
    pub waiting_evaluations: BTreeMap<String, Timestamp>,
}

impl JobPlacement {
    /// All the allocations of one group.
    pub(crate) fn of_group(&self, group: &str) -> impl Iterator<Item = &Allocation> {
        self.allocations.iter().chain(&self.former).filter(move |it| it.group == group)
    }
}
