//! The facts that the upgrade gates need in addition to an ordinary observation.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use serde::{Deserialize, Serialize};

use super::{Disk, Pid};

/// What decides whether an agent can be restarted under its tasks. Each `Err` is the reason why
/// that part is unknown.
///
/// Stored format: the `restart` key of an observation, in snapshot files.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct RestartFacts {
    /// `linux` or `windows`.
    pub platform: String,
    /// `None`: the agent is not a systemd service.
    pub unit: Result<Option<Unit>, String>,
    pub disks: Result<Vec<Disk>, String>,
    /// `None` for the embedded agent, which has no servers.
    pub servers: Result<Option<Servers>, String>,
    /// Executors whose socket file has been deleted, with its path. A new agent cannot reach them.
    pub unreachable: Result<BTreeMap<Pid, String>, String>,
    /// `None` for the embedded agent, and in the snapshots of opsctl 0.1.0.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub features: Option<Result<JobsByFeature, String>>,
}

/// The ids of the node's jobs that use each feature.
pub type JobsByFeature = BTreeMap<Feature, BTreeSet<String>>;

/// Something in a job that some release of Nomad breaks or removes.
///
/// Stored format: part of [`RestartFacts`], in snapshot files.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Feature {
    Bridge,
    /// Any network that CNI sets up, the bridge included.
    Cni,
    Connect,
    Csi,
    /// The fields that the `disconnect` block has replaced.
    OldDisconnectFields,
    StopOnDisconnect,
    Template,
    TemplateScript,
    TemplateSignal,
    /// A `vault` block in a task that has no workload identity for Vault.
    VaultToken,
}

/// The systemd service that runs the agent.
///
/// Stored format: part of [`RestartFacts`], in snapshot files.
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

/// The live servers of an agent's region.
///
/// Stored format: part of [`RestartFacts`], in snapshot files.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Servers {
    /// Versions by name.
    pub versions: BTreeMap<String, String>,
    /// The agent that was asked is one of them.
    pub include_agent: bool,
}
