//! opsctl as a task driver of Nomad.

use std::fmt;

use serde::{Deserialize, Serialize};

use super::{Identity, Observation, RunRecord, TaskStatus};

/// The name of the driver's file in Nomad's plugin folder, which is also what jobs call it.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum DriverName {
    Opsctl,
    /// It replaces the built-in driver.
    RawExec,
}

impl DriverName {
    pub const ALL: [Self; 2] = [Self::Opsctl, Self::RawExec];

    pub fn as_str(self) -> &'static str {
        match self {
            Self::Opsctl => "opsctl",
            Self::RawExec => "raw_exec",
        }
    }
}

impl fmt::Display for DriverName {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(self.as_str())
    }
}

/// Stored format: what the driver keeps under one of its names in a data folder, as part of a
/// snapshot. The folder may be another agent's.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct DriverFolder {
    pub name: DriverName,
    pub path: String,
    /// The last plugin that has used it, and the agent of that plugin.
    pub plugin: Option<Identity>,
    pub agent: Option<Identity>,
    /// The latest run of each task, alive or not. `None`: they could not be read.
    pub runs: Option<Vec<DriverRun>>,
}

/// Stored format: part of a [`DriverFolder`].
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct DriverRun {
    pub record: RunRecord,
    /// The allocation folder of the agent that started it. `None`: its spec is lost.
    pub alloc_dir: Option<String>,
    /// The plugin's agent has not asked about it, as after the loss of its state.
    pub is_forgotten: bool,
    /// The agent has not asked about it yet, but the plugin has only just started.
    pub is_unclaimed: bool,
}

impl Observation {
    /// The data folder that the node says its driver of this name uses.
    pub(crate) fn driver_folder(&self, name: DriverName) -> Option<&String> {
        self.node.as_ref()?.driver_folders.get(&name)
    }

    /// Whether opsctl is the driver of this task of the node.
    pub(crate) fn has_our_driver(&self, task: &TaskStatus) -> bool {
        let is_replaced = self.driver_folder(DriverName::RawExec).is_some();
        task.driver == DriverName::Opsctl.as_str()
            || (task.driver == DriverName::RawExec.as_str() && is_replaced)
    }
}
