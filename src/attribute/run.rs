//! What attribution concludes.

use std::collections::HashSet;
use std::fmt;

use super::Containerised;
use crate::model::{
    ContainerId, DriverName, Pid, Process, ProcessTree, RunId, RunStanding, TaskRef, Ticks,
};

/// One start of a task, with those of its processes that are still alive.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Run {
    pub id: RunId,
    /// `None`: its cgroup is Nomad's, but nothing names the task any more.
    pub task: Option<TaskRef>,
    /// The allocation folder that its executor or its logs lie in.
    pub alloc_dir: Option<String>,
    pub supervision: Supervision,
    /// Set while the executor is alive, even if it is frozen.
    pub executor: Option<Pid>,
    /// The PID that its dead executor had. It is still the run's session id on Linux, and the parent
    /// PID of its main process on Windows.
    pub lost_executor: Option<Pid>,
    pub main: Option<Pid>,
    /// Oldest first; neither the executor nor zombies.
    pub members: Vec<Member>,
    pub began: Ticks,
    /// What the embedded agent is doing about it.
    pub standing: Option<RunStanding>,
    /// Set if opsctl's task driver has a record of it.
    pub driver: Option<DriverName>,
    /// Nomad's executor, which started the run before our driver took it over. It is still the parent
    /// of the main process.
    pub built_in_executor: Option<Pid>,
    /// How an unmanaged run is known to be one.
    pub unmanaged_because: Option<&'static str>,
    /// Set if the run is a container. It then has no executor.
    pub container: Option<Containerised>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Supervision {
    /// Its executor or container runs, and is not known to be cut off from the agent.
    Supervised,
    /// Its executor or shim is stopped, or is in a frozen cgroup.
    Frozen,
    /// Its executor or container runs, but the agent has no connection to it or record of it.
    Unmanaged,
    /// Its main process runs on, though its executor is gone or its container's allocation is over.
    Orphaned,
    /// Its executor and main process are gone; these are what they left.
    LeftOver,
    /// Its driver has neither an executor nor a known engine. It is shown, but never judged.
    OtherDriver,
}

impl fmt::Display for Supervision {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(match self {
            Self::Supervised => "supervised",
            Self::Frozen => "frozen",
            Self::Unmanaged => "unmanaged",
            Self::Orphaned => "orphaned",
            Self::LeftOver => "left-over",
            Self::OtherDriver => "unchecked",
        })
    }
}

impl Run {
    pub fn pids(&self) -> impl Iterator<Item = Pid> {
        self.members.iter().map(|member| member.pid)
    }

    /// Its executors, or its container's shim and proxies.
    pub fn helpers(&self) -> impl Iterator<Item = Pid> {
        let executors = self.executor.into_iter().chain(self.built_in_executor);
        executors.chain(self.container.iter().flat_map(Containerised::helpers))
    }

    /// Whether our driver started it, and so gave its processes a run tag.
    pub(super) fn has_run_tag(&self) -> bool {
        self.driver.is_some() && self.built_in_executor.is_none()
    }

    /// The helper that its main process reports to: its executor, or its container's shim.
    pub(crate) fn parent(&self) -> Option<Pid> {
        self.executor.or(self.container.as_ref().and_then(|it| it.shim))
    }

    /// The members, each after its parent, with its depth below the run's topmost.
    pub fn outline<'a>(&self, tree: &ProcessTree<'a>) -> Vec<(&'a Process, usize)> {
        let members: HashSet<_> = self.pids().collect();
        let is_top = |pid: &Pid| tree.parent(*pid).is_none_or(|it| !members.contains(&it.pid()));
        let tops = self.pids().filter(is_top).filter_map(|pid| tree.get(pid));
        tops.flat_map(|top| std::iter::once((top, 0)).chain(tree.descendants(top.pid())))
            .filter(|(process, _)| members.contains(&process.pid()))
            .collect()
    }

    pub(crate) fn is_orphan(&self) -> bool {
        matches!(self.supervision, Supervision::Orphaned | Supervision::LeftOver)
    }

    /// Whether the agent waits for this run to end, but cannot end it.
    pub(crate) fn blocks_its_slot(&self) -> bool {
        self.supervision == Supervision::Frozen || self.standing == Some(RunStanding::Held)
    }

    /// Whether it runs beyond the agent's control.
    pub fn is_stray(&self) -> bool {
        !matches!(self.supervision, Supervision::Supervised | Supervision::OtherDriver)
    }
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Member {
    pub pid: Pid,
    pub link: Link,
    /// The cgroup of a task that it is in.
    pub cgroup: Option<String>,
}

/// Why a process is taken to be part of a run.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Link {
    ChildOf(Pid),
    Session(Pid),
    Cgroup(String),
    /// It is in the cgroup of the task's container.
    Container(ContainerId),
    /// Its standard output or error is this log of the task.
    Log(String),
    /// The agent or a stand-in names it by its identity.
    Named,
    /// It has inherited the resource limit with which our executor tags the run.
    RunTag,
    /// It is in the job object that the embedded agent made for the run.
    Job,
    /// On Windows: its parent is gone, and its logon, creation time and environment are a task's.
    Birth,
    /// Its environment names the task. That is enough to show it, but never to end it.
    Variables,
}

impl fmt::Display for Link {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::ChildOf(parent) => write!(f, "is a child of pid {parent}"),
            Self::Session(leader) => write!(f, "is in the run's session, {leader}"),
            Self::Cgroup(path) => write!(f, "is in the task's cgroup, {path}"),
            Self::Container(id) => write!(f, "is in the task's container, {}", id.short()),
            Self::Log(path) => write!(f, "writes to the task's log, {path}"),
            Self::Named => {
                f.write_str("is the process that the agent has on record (same PID and start time)")
            }
            Self::RunTag => f.write_str("has inherited the run's tag, a resource limit"),
            Self::Job => f.write_str("is in the run's job object"),
            Self::Birth => f.write_str(
                "was created in the agent's logon while the task ran, with the task's variables, \
                 and its parent is gone",
            ),
            Self::Variables => f.write_str("names the task in its environment"),
        }
    }
}

/// Detached processes that either of two runs could have started.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Ambiguous {
    pub members: Vec<Member>,
    /// `None`: it would be a run of which nothing else is left.
    pub orphaned: Option<RunId>,
    pub healthy: RunId,
}

impl Ambiguous {
    /// `the orphaned run 4f2a9c1e`
    pub(crate) fn earlier_run(&self) -> String {
        self.orphaned
            .as_ref()
            .map_or("an earlier run".to_owned(), |id| format!("the orphaned run {id}"))
    }
}

/// The agent's child that serves opsctl's task driver under one name.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Plugin {
    pub name: DriverName,
    pub pid: Pid,
    /// The data folder whose plugin file names it.
    pub folder: Option<String>,
}

/// One of Nomad's log collectors for a task.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Logmon {
    pub pid: Pid,
    /// `None`: it has no log open.
    pub task: Option<TaskRef>,
    /// `None`: its sockets could not be read.
    pub connected: Option<bool>,
    /// It passes a container's output from the engine to the real logmon.
    pub is_docker_logger: bool,
}

impl Logmon {
    pub fn kind(&self) -> &'static str {
        if self.is_docker_logger { "docker_logger" } else { "logmon" }
    }
}
