//! What the gates of an upgrade need beyond a look. Its serde names are a stored format.

use std::collections::BTreeMap;
use std::time::Duration;

use serde::{Deserialize, Serialize};

use super::{Allocation, Pid};

/// What decides whether an agent can be restarted under its tasks. Each `Err` is the reason why
/// that part is unknown.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct RestartFacts {
    /// `linux` or `windows`.
    pub platform: String,
    /// `None`: the agent is no service of systemd's.
    pub unit: Result<Option<Unit>, String>,
    pub disks: Result<Vec<Disk>, String>,
    /// `None` for the embedded agent, which has none.
    pub servers: Result<Option<Servers>, String>,
    /// Executors whose socket has been deleted: its path is the next agent's only way to them.
    pub unreachable: Result<BTreeMap<Pid, String>, String>,
}

/// The systemd service that runs the agent.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Unit {
    pub name: String,
    pub kill_mode: String,
    /// The number of the signal that a restart sends.
    pub kill_signal: u8,
    /// `None`: no limit.
    pub stop_timeout: Option<Duration>,
    /// The service may ask for more time to stop.
    pub notifies: bool,
    pub private_tmp: bool,
    /// Its `ExecStop` mentions a drain.
    pub drains_on_stop: bool,
    /// Its files have changed since systemd read them.
    pub is_stale: bool,
}

/// The file system under a folder of the agent's.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Disk {
    pub path: String,
    pub free_bytes: u64,
    /// `None` where inodes are made as they are needed.
    pub free_inodes: Option<u64>,
}

/// The live servers of an agent's region.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Servers {
    /// Versions by name.
    pub versions: BTreeMap<String, String>,
    /// The agent that was asked is one of them.
    pub include_agent: bool,
}

/// What the whole cluster has of a job that has left this node, or part of which has.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Whereabouts {
    pub namespace: String,
    pub job: String,
    pub version: u64,
    /// By group. Empty if the job is stopped or gone.
    pub counts: BTreeMap<String, u32>,
    /// Those that are wanted, on any node.
    pub allocations: Vec<Allocation>,
}
