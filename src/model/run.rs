//! What the embedded agent and opsctl's task driver remember of a run. Nomad has no such record.

use std::fmt;

use serde::{Deserialize, Serialize};

use super::{AllocId, Identity, RunId};

/// One entry of `GET /v1/opsctl/runs`: a run that the agent believes to be alive.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct RunRecord {
    pub id: RunId,
    pub alloc_id: AllocId,
    pub task: String,
    /// `None` before the executor is started, and after it is lost.
    pub executor: Option<Identity>,
    /// `None` before the task's command is started.
    pub main: Option<Identity>,
    pub standing: RunStanding,
    pub containment: ContainmentKind,
    /// Without a cgroup: the number that its processes carry as their limit on file locks, or that
    /// names its job object.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    #[serde(rename = "mark")]
    pub run_tag: Option<u64>,
}

impl RunRecord {
    /// On Linux. A job object does for a run on Windows what a cgroup does.
    pub(crate) fn lacks_cgroup(&self) -> bool {
        self.containment == ContainmentKind::Subreaper
    }
}

/// What the agent is doing about a run.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum RunStanding {
    /// It is starting, running, stopping, or being given a new executor.
    Supervised,
    /// It has no executor, and its slot stays blocked until an operator decides.
    Held,
    /// It has no executor, and the agent fills its slot regardless.
    Abandoned,
}

/// How the processes of a run are kept track of.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum ContainmentKind {
    /// A cgroup of its own, which no process leaves by forking or detaching.
    Cgroup,
    /// Descent from the executor while it lives; after that, sessions, log files and run tags.
    Subreaper,
    /// A Windows job object, which no process leaves.
    JobObject,
}

impl fmt::Display for ContainmentKind {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(match self {
            Self::Cgroup => "cgroup",
            Self::Subreaper => "subreaper",
            Self::JobObject => "job-object",
        })
    }
}
