//! The agent that answered, and its node.

use std::collections::{BTreeMap, BTreeSet};
use std::fmt;
use std::time::Duration;

use jiff::Timestamp;
use serde::{Deserialize, Serialize};

use super::{
    Allocation, DriverName, EngineKind, EngineSettings, NodeId, Observation, Scheduler, StopPolicy,
    TaskState, TaskStatus,
};

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum AgentKind {
    #[default]
    Nomad,
    Embedded,
}

/// Code that depends on the agent asks one of these, so that it says which difference matters.
impl AgentKind {
    /// Whether servers schedule its work across nodes. Otherwise it is one node on its own.
    pub(crate) fn has_servers(self) -> bool {
        self == Self::Nomad
    }

    /// Whether its tasks run under opsctl's executors, of which it keeps a record.
    pub(crate) fn has_our_executors(self) -> bool {
        self == Self::Embedded
    }

    /// Whether it may kill a stray as a side effect of stopping a task.
    pub(crate) fn empties_cgroups(self) -> bool {
        self == Self::Nomad
    }
}

impl fmt::Display for AgentKind {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(match self {
            Self::Nomad => "Nomad",
            Self::Embedded => "embedded agent",
        })
    }
}

/// Stored format: what an agent reports about itself, as part of a snapshot.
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
    /// Nomad's cap on the kill timeout of every task of its node.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub max_kill_timeout: Option<Duration>,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub engines: Vec<EngineSettings>,
    /// The interface that Nomad makes for its first allocation in `bridge` mode.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub bridge: Option<String>,
    /// Nomad's `log_file`, if it is set.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub log_file: Option<String>,
    pub acls: bool,
    /// How long the servers have been silent, if that is longer than they allow.
    pub out_of_touch: Option<Duration>,
    /// Why the embedded agent cannot save its state just now.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub state_error: Option<String>,
    /// The namespace and id of each job that the embedded agent knows only from a damaged state.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub recovered_jobs: Vec<(String, String)>,
    /// The namespace and id of each periodic job that the embedded agent does not launch, and why.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub stalled_schedules: Vec<(String, String, String)>,
    /// The deadline of the drain that it starts when it is told to shut down.
    pub drain_on_shutdown: Option<Duration>,
    /// It shuts down gracefully, and so drains, on SIGINT and on SIGTERM.
    pub leaves_on: [bool; 2],
}

impl Observation {
    /// How this node's agent stops a task.
    pub fn stop_policy(&self, task: &TaskStatus) -> StopPolicy {
        let cap = self.agent.as_ref().and_then(|agent| agent.max_kill_timeout);
        StopPolicy { timeout: task.stop.timeout.min(cap.unwrap_or(Duration::MAX)), ..task.stop }
    }

    /// The longest that this node's agent takes to stop the tasks of an allocation that still run.
    /// Nothing limits a poststop task, so it does not count.
    pub(crate) fn time_to_stop(&self, allocation: &Allocation) -> Duration {
        let tasks = allocation.tasks.iter();
        let left = tasks.filter(|it| it.state != TaskState::Dead && !it.has_hook("poststop"));
        let each = left.map(|task| task.shutdown_delay.saturating_add(self.time_to_kill(task)));
        each.max().unwrap_or_default()
    }

    /// The longest time from a task's kill signal to SIGKILL. Our executor gives each process
    /// behind a wrapper a kill timeout of its own.
    pub(crate) fn time_to_kill(&self, task: &TaskStatus) -> Duration {
        let timeout = self.stop_policy(task).timeout;
        match self.kind().is_some_and(AgentKind::has_our_executors) || self.has_our_driver(task) {
            true => super::termination::Termination::longest(timeout),
            false => timeout,
        }
    }

    /// Whether the allocation is on the node of the agent that answered.
    pub(crate) fn is_here(&self, allocation: &Allocation) -> bool {
        self.agent.as_ref().and_then(|it| it.node_id.as_ref()) == Some(&allocation.node_id)
    }
}

/// The major and minor number of a version such as `1.11.3+ent`.
pub(crate) fn release_series(version: &str) -> Option<(u32, u32)> {
    let mut numbers = version.trim_start_matches('v').split('.').map(str::parse);
    Some((numbers.next()?.ok()?, numbers.next()?.ok()?))
}

/// Stored format: part of a snapshot, like the types of its fields.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Node {
    pub id: NodeId,
    pub name: String,
    /// `ready`, `down` and so on.
    pub status: String,
    pub eligible: bool,
    /// How many of a job's MHz make up one core here, if the agent says.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub mhz_per_core: Option<u64>,
    /// Those that its drivers have detected.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub engines: Vec<EngineKind>,
    /// The data folder of opsctl's task driver, under each name that it serves here.
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    pub driver_folders: BTreeMap<DriverName, String>,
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

/// What opsctl stores with a drain that it starts, for a later run of `opsctl drain` to read.
#[derive(Clone, Copy, Debug)]
pub struct DrainMeta {
    pub was_eligible: bool,
    pub defers_system_jobs: bool,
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
    /// The drain ignores system jobs only until opsctl has stopped their orphans.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub defers_system_jobs: bool,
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
    /// The healthy ones.
    pub drivers: BTreeSet<String>,
    pub host_volumes: BTreeSet<String>,
}

impl NodeListing {
    pub(crate) fn takes_work(&self) -> bool {
        self.status == "ready" && self.eligible && !self.draining
    }

    /// Why the scheduler would give it no `raw_exec` task.
    pub(crate) fn obstacle(&self) -> Option<String> {
        let state = match self {
            Self { status, .. } if status != "ready" => status.as_str(),
            Self { draining: true, .. } => "draining",
            Self { eligible: false, .. } => "ineligible",
            Self { drivers, .. } if !drivers.contains("raw_exec") => "without the raw_exec driver",
            _ => return None,
        };
        Some(format!("the node is {state}"))
    }
}
