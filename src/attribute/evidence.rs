//! Facts that tie a process to a task, and the names in which agents spell tasks.

use super::Link;
use crate::model::path::with_slashes;
use crate::model::{Process, RunId, TaskRef};

/// A fact that ties a process to a task of some agent.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(super) struct Evidence {
    pub owner: Owner,
    pub task: Option<TaskRef>,
    pub alloc_dir: Option<String>,
    pub fingerprint: Option<Fingerprint>,
    pub link: Link,
}

impl Evidence {
    pub(super) fn new(owner: Owner, task: Option<TaskRef>, link: Link) -> Self {
        Self { owner, task, alloc_dir: None, fingerprint: None, link }
    }
}

/// Which agent something belongs to. The order goes from the least proof to the most.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Owner {
    /// Another agent's, or no agent's at all. It is not reported.
    Other,
    /// It may be this agent's. It is reported as unchecked, and is never a victim.
    Unknown,
    Ours,
}

/// Something that no two runs share.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub(super) enum Fingerprint {
    /// The embedded agent's own id.
    Run(RunId),
    /// Nomad 1.6 on cgroups v1 makes a cgroup for each run.
    Cgroup(String),
    /// One opening of a log. Unlike the others, a run can have several.
    Opening(u32),
}

impl Fingerprint {
    /// Whether a process with another of this kind must come from another run.
    pub(super) fn is_unique(&self) -> bool {
        !matches!(self, Self::Opening(_))
    }
}

/// What the path of a file in an agent's folder says. It does not say which agent's folder that is.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(super) struct TaskFile {
    pub alloc_dir: String,
    pub task: TaskRef,
    pub run: Option<RunId>,
    /// The agent gives it to the task as standard output or standard error.
    pub is_output: bool,
}

/// The task and allocation folder that a process claims in its environment.
pub(super) fn claimed_task(process: &Process) -> Option<(TaskRef, Option<String>)> {
    let variable = |name| process.task_variable(name);
    let task = task_ref(variable("NOMAD_ALLOC_ID")?, variable("NOMAD_TASK_NAME")?)?;
    let shared = variable("NOMAD_ALLOC_DIR").map(with_slashes);
    let alloc_dir =
        shared.as_ref().and_then(|path| path.strip_suffix(&format!("/{}/alloc", task.alloc)));
    Some((task, alloc_dir.map(str::to_owned)))
}

pub(super) fn task_ref(alloc: &str, task: &str) -> Option<TaskRef> {
    is_uuid(alloc).then(|| TaskRef { alloc: alloc.into(), name: task.to_owned() })
}

pub(super) fn is_uuid(text: &str) -> bool {
    text.len() == uuid::fmt::Hyphenated::LENGTH && uuid::Uuid::try_parse(text).is_ok()
}
