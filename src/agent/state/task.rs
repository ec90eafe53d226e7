//! A task of an allocation, and its runs.

use jiff::Timestamp;
use serde::{Deserialize, Serialize};

use super::Uptime;
use crate::model::run_cgroup::RunCgroup;
use crate::model::{AllocId, Identity, RunId, StopPolicy};
use crate::os::{Containment, Exit};

/// As many as Nomad keeps.
const EVENTS_KEPT: usize = 10;

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub(crate) struct TaskState {
    pub phase: Phase,
    /// Runs that lost their executor under the policy `restart`, and live beside the current one.
    pub abandoned: Vec<Run>,
    pub restarts: u32,
    /// When the restart policy's current interval began, and the attempts made in it.
    pub attempts: Option<(Uptime, u32)>,
    pub started: Option<Timestamp>,
    pub finished: Option<Timestamp>,
    pub last_restart: Option<Timestamp>,
    /// Its artifacts are downloaded once, and not at each start.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub has_artifacts: bool,
    /// The latest few, oldest first.
    pub events: Vec<Event>,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub(crate) enum Phase {
    /// It starts as soon as its allocation and the other tasks allow.
    #[default]
    Ready,
    Delayed {
        until: Uptime,
    },
    /// Its artifacts are being downloaded, or its templates rendered.
    Preparing {
        waiting: Option<String>,
    },
    Live(Box<Run>),
    Dead(Verdict),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub(crate) enum Verdict {
    Succeeded,
    /// It was ended, or never begun, because its allocation no longer needed it.
    Stopped,
    Failed,
    /// Batch work whose exit nobody saw. It may have been done, so it is not tried again.
    Unknown,
}

impl Verdict {
    pub(crate) fn is_failure(self) -> bool {
        matches!(self, Self::Failed | Self::Unknown)
    }
}

/// Names a run and its folder.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub(crate) struct RunKey {
    pub alloc: AllocId,
    pub task: String,
    pub id: RunId,
}

impl RunKey {
    pub(crate) fn cgroup_name(&self) -> String {
        format!("{}.{}.{}.run", self.alloc, self.task, self.id)
    }

    pub(crate) fn of_cgroup(cgroup: &RunCgroup) -> Option<Self> {
        let (alloc, rest) = cgroup.run.split_once('.')?;
        let (task, id) = rest.rsplit_once('.')?;
        let is_plain = [alloc, task, id].iter().all(|part| !["", ".", ".."].contains(part));
        is_plain.then(|| Self { alloc: alloc.into(), task: task.to_owned(), id: id.into() })
    }
}

/// A run that may have processes. It is saved before its first process exists, and is kept until
/// its last process is gone.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub(crate) struct Run {
    pub id: RunId,
    #[serde(rename = "care")]
    pub state: RunState,
    #[serde(rename = "bounds")]
    pub containment: Containment,
    pub executor: Option<Identity>,
    pub main: Option<Identity>,
    /// When the agent learnt that the command had started.
    pub since: Option<Uptime>,
    /// Why it cannot be given an executor just now.
    pub trouble: Option<String>,
    /// Set if an update has changed it since the run began.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub stop_policy: Option<StopPolicy>,
    /// It is being ended for failing a check, which counts as a failure of its own.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub is_unhealthy: bool,
}

impl Run {
    pub(crate) fn new(id: RunId, containment: Containment) -> Self {
        Self {
            id,
            state: RunState::Supervised,
            containment,
            executor: None,
            main: None,
            since: None,
            trouble: None,
            stop_policy: None,
            is_unhealthy: false,
        }
    }
}

/// What the agent does about a run.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub(crate) enum RunState {
    Supervised,
    /// To be stopped once its `shutdown_delay` has passed.
    Lingering {
        until: Uptime,
    },
    Stopping,
    /// Left without an executor by its policy.
    Unattended,
    /// Left without an executor by an operator. Nothing that happens to its job ends it.
    Released,
    /// Abandoned, and to be adopted as soon as its slot is free.
    Returning,
}

impl TaskState {
    /// The run that fills the task's slot.
    pub(crate) fn run(&self) -> Option<&Run> {
        match &self.phase {
            Phase::Live(run) => Some(run),
            _ => None,
        }
    }

    pub(crate) fn runs(&self) -> impl Iterator<Item = &Run> {
        self.run().into_iter().chain(&self.abandoned)
    }

    pub(crate) fn runs_mut(&mut self) -> impl Iterator<Item = &mut Run> {
        let current = match &mut self.phase {
            Phase::Live(run) => Some(run.as_mut()),
            _ => None,
        };
        current.into_iter().chain(&mut self.abandoned)
    }

    pub(crate) fn is_running(&self) -> bool {
        self.run().is_some_and(|run| run.main.is_some())
    }

    pub(crate) fn verdict(&self) -> Option<Verdict> {
        match self.phase {
            Phase::Dead(verdict) => Some(verdict),
            _ => None,
        }
    }

    pub(crate) fn record(&mut self, event: Event) {
        self.events.drain(..self.events.len().saturating_sub(EVENTS_KEPT - 1));
        self.events.push(event);
    }
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub(crate) struct Event {
    pub time: Timestamp,
    pub kind: EventKind,
    pub message: String,
    /// The main process's exit, if the event reports one.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub exit: Option<Exit>,
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub had_oom_kill: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub(crate) enum EventKind {
    Received,
    Started,
    Unstartable,
    Terminated,
    Restarting,
    NotRestarting,
    RestartRequested,
    Signalled,
    Lingering,
    Killing,
    Killed,
    ExecutorLost,
    Adopted,
    Released,
    Downloading,
    DownloadFailed,
    Template,
}

impl EventKind {
    /// Nomad's name for it, where Nomad has one.
    pub(crate) fn title(self) -> &'static str {
        match self {
            Self::Received => "Received",
            Self::Started => "Started",
            Self::Unstartable => "Driver Failure",
            Self::Terminated => "Terminated",
            Self::Restarting => "Restarting",
            Self::NotRestarting => "Not Restarting",
            Self::RestartRequested => "Restart Signaled",
            Self::Signalled => "Signaling",
            Self::Lingering => "Waiting for shutdown delay",
            Self::Killing => "Killing",
            Self::Killed => "Killed",
            Self::ExecutorLost => "Executor Lost",
            Self::Adopted => "Adopted",
            Self::Released => "Released",
            Self::Downloading => "Downloading Artifacts",
            Self::DownloadFailed => "Failed Artifact Download",
            Self::Template => "Template",
        }
    }
}
