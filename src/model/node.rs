//! The agent that answered, and its node.

use std::fmt;
use std::time::Duration;

use jiff::Timestamp;
use serde::{Deserialize, Serialize};

use super::{Allocation, NodeId, Scheduler};

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum AgentKind {
    #[default]
    Nomad,
    Embedded,
}

impl fmt::Display for AgentKind {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(match self {
            Self::Nomad => "Nomad",
            Self::Embedded => "embedded agent",
        })
    }
}

/// What an agent says of itself.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Agent {
    pub kind: AgentKind,
    pub version: String,
    /// `None` for a server that runs no tasks.
    pub node_id: Option<NodeId>,
    /// `None` for Nomad in dev mode.
    pub data_dir: Option<String>,
    /// `None` for Nomad in dev mode.
    pub alloc_dir: Option<String>,
    /// Nomad's `cgroup_parent`, if it is set.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub cgroup_parent: Option<String>,
    pub acls: bool,
    /// How long the servers have been silent, if that is longer than they allow.
    pub out_of_touch: Option<Duration>,
    /// The deadline of the drain that it starts when it is told to shut down.
    pub drain_on_shutdown: Option<Duration>,
    /// It shuts down gracefully, and so drains, on SIGINT and on SIGTERM.
    pub leaves_on: [bool; 2],
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Node {
    pub id: NodeId,
    pub name: String,
    /// `ready`, `down` and so on.
    pub status: String,
    pub eligible: bool,
    /// The drain under way.
    pub drain: Option<Drain>,
    /// The latest drain, under way or ended.
    pub last_drain: Option<DrainRecord>,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Drain {
    /// When what is left gets stopped regardless. `None`: never, or at once.
    pub deadline: Option<Timestamp>,
    pub ignore_system_jobs: bool,
}

/// What a new drain is asked to do.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct DrainSpec {
    pub deadline: DrainDeadline,
    pub ignore_system_jobs: bool,
    pub message: Option<String>,
}

/// When the work that has not moved is stopped regardless.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum DrainDeadline {
    Now,
    After(Duration),
    Never,
}

/// Nomad's default.
impl Default for DrainDeadline {
    fn default() -> Self {
        Self::After(Duration::from_hours(1))
    }
}

impl Drain {
    /// Whether this drain is to stop that allocation.
    pub fn covers(&self, allocation: &Allocation) -> bool {
        !(self.ignore_system_jobs && allocation.scheduler == Scheduler::System)
    }
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct DrainRecord {
    pub status: DrainStatus,
    pub started: Timestamp,
    pub updated: Timestamp,
    pub message: Option<String>,
    /// Whether the node was eligible before, if it was opsctl that started the drain.
    pub was_eligible: Option<bool>,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum DrainStatus {
    Draining,
    Complete,
    #[default]
    #[serde(other)]
    Canceled,
}

/// A line in the list of a cluster's nodes.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct NodeListing {
    pub id: NodeId,
    pub name: String,
    pub datacenter: String,
    pub pool: String,
    pub class: String,
    pub version: String,
    pub status: String,
    pub eligible: bool,
    pub draining: bool,
    pub has_raw_exec: bool,
}

impl NodeListing {
    /// Why the scheduler would give it no `raw_exec` task.
    pub fn obstacle(&self) -> Option<String> {
        let state = match self {
            Self { status, .. } if status != "ready" => status.as_str(),
            Self { draining: true, .. } => "draining",
            Self { eligible: false, .. } => "ineligible",
            Self { has_raw_exec: false, .. } => "without the raw_exec driver",
            _ => return None,
        };
        Some(format!("the node is {state}"))
    }
}
