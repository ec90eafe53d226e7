//! Nomad's container tasks.
//!
//! A container is a run. Its cgroup says which processes it has, so no family has to be worked out:
//!
//! 1. `sighting` joins what the kernel shows of each container with what its engine lists.
//! 2. `owner` decides whether it is a task of this agent, and which.
//! 3. `standing` decides whether the agent still holds it.

mod owner;
mod sighting;
mod standing;
#[cfg(test)]
mod tests;

use std::collections::{HashMap, HashSet};
use std::fmt;

pub(super) use self::owner::may_be_task_mount;
use self::owner::{Verdict, verdict};
pub(crate) use self::sighting::is_engines_helper;
use self::sighting::{Sighting, sightings};
pub(super) use self::sighting::{is_containerd_shim, is_proxy};
use super::scope::Scope;
use super::{Link, Member, Run};
use crate::model::{
    AllocId, Container, ContainerId, EngineKind, Pid, Port, Process, RunId, TaskRef, digest,
};

/// The container that a run is, or that holds an allocation's network.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Containerised {
    pub id: ContainerId,
    pub engine: EngineKind,
    /// `None`: the engine has not answered. Only it can tell Nomad's container from a copy that a
    /// person has started, so then the container is never a victim.
    pub listed: Option<Container>,
    /// The parent of its main process, which passes on its output and its exit status.
    pub shim: Option<Pid>,
    /// The live `docker-proxy` of each published port that has one.
    pub proxies: Vec<(Port, Pid)>,
}

impl Containerised {
    /// The engine's processes that serve this container alone.
    pub fn helpers(&self) -> impl Iterator<Item = Pid> {
        self.shim.into_iter().chain(self.proxies.iter().map(|(_, pid)| *pid))
    }

    pub fn ports(&self) -> &[Port] {
        self.listed.as_ref().map_or(&[], |it| &it.ports)
    }

    pub fn is_paused(&self) -> bool {
        self.listed.as_ref().is_some_and(|it| it.is_paused)
    }
}

/// `container 3f2a9c1e77d0 (web-ALLOC)`
impl fmt::Display for Containerised {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "container {}", self.id.short())?;
        self.listed.iter().try_for_each(|it| write!(f, " ({})", it.name))
    }
}

/// A container that only holds the network of an allocation in `bridge` mode.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct PauseContainer {
    pub container: Containerised,
    pub alloc: AllocId,
    pub pids: Vec<Pid>,
    /// It has no mounts. So it is this agent's only through its allocation, or through a task in it.
    pub is_proved: bool,
}

/// A container that has Nomad's label, and is not this agent's.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct ForeignContainer {
    pub container: Containerised,
    pub pids: Vec<Pid>,
    /// The allocation folder of the other client that runs it. `None`: no client does.
    pub other_client: Option<String>,
}

#[derive(Default)]
pub(super) struct Containers {
    pub runs: Vec<Run>,
    pub pauses: Vec<PauseContainer>,
    pub foreign: Vec<ForeignContainer>,
    /// Those that may be this agent's, with the task that each would be.
    pub disputed: Vec<(TaskRef, Vec<Pid>)>,
}

pub(super) fn attribute(scope: &Scope) -> Containers {
    let (mut found, mut pauses, mut copies) = (Containers::default(), Vec::new(), Vec::new());
    let mut taken = HashSet::new();
    let loggers = standing::Loggers::of(scope);
    for sighting in sightings(scope) {
        let pids = || sighting.members.iter().map(|it| it.pid()).collect::<Vec<_>>();
        let foreign = |other_client| ForeignContainer {
            container: sighting.container.clone(),
            pids: pids(),
            other_client,
        };
        match verdict(scope, &sighting) {
            Verdict::Task(task) => {
                let run = run(scope, &loggers, &sighting, task.clone());
                let is_late =
                    run.is_stray() && standing::began_after_its_end(scope, &sighting, &task);
                // A task has one container. Without names, the oldest is taken to be Nomad's.
                if !is_late && taken.insert(task.clone()) {
                    found.runs.push(run);
                } else {
                    found.disputed.push((task, pids()));
                }
            }
            Verdict::Disputed(task) => found.disputed.push((task, pids())),
            Verdict::Pause(alloc) => pauses.push((alloc, pids(), sighting.container)),
            Verdict::Copy(task) => copies.push((task, foreign(None))),
            Verdict::OtherClient(folder) => found.foreign.push(foreign(Some(folder))),
            Verdict::Labelled => found.foreign.push(foreign(None)),
            Verdict::Unrelated => {}
        }
    }
    for (task, copy) in copies {
        // With no container of the right name beside it, it may be the task's own, renamed.
        if !taken.contains(&task) && standing::is_said_to_run(scope, &task, copy.container.engine) {
            found.disputed.push((task, copy.pids));
        } else if copy.container.listed.as_ref().is_some_and(|it| it.label.is_some()) {
            found.foreign.push(copy);
        }
    }
    found.add_pauses(scope, pauses);
    found
}

impl Containers {
    fn add_pauses(&mut self, scope: &Scope, pauses: Vec<(AllocId, Vec<Pid>, Containerised)>) {
        let ours = self.runs.iter().filter_map(|run| Some((&run.task.as_ref()?.alloc, true)));
        let others = self.foreign.iter().filter(|it| it.other_client.is_some());
        let others = others.filter_map(|it| it.container.listed.as_ref()?.label.as_ref());
        let siblings: HashMap<_, _> = others.map(|alloc| (alloc, false)).chain(ours).collect();
        for (alloc, pids, container) in pauses {
            let sibling = siblings.get(&alloc).copied();
            let is_proved = scope.is_listed(&alloc) || sibling == Some(true);
            if is_proved || sibling.is_none() {
                self.pauses.push(PauseContainer { container, alloc, pids, is_proved });
            }
        }
    }
}

fn run(scope: &Scope, loggers: &standing::Loggers, sighting: &Sighting, task: TaskRef) -> Run {
    let Sighting { container, members, main } = sighting;
    let member = |process: &&Process| Member {
        pid: process.pid(),
        link: Link::Container(container.id.clone()),
        cgroup: None,
    };
    let shim = container.shim.and_then(|pid| scope.tree.get(pid));
    let (supervision, unmanaged_because) = standing::of(scope, loggers, sighting, &task);
    Run {
        driver: None,
        built_in_executor: None,
        id: RunId(digest(container.id.as_str())),
        task: Some(task),
        alloc_dir: None,
        supervision,
        executor: None,
        lost_executor: None,
        main: main.map(Process::pid),
        members: members.iter().map(member).collect(),
        began: main.or(shim).map(Process::started).unwrap_or_default(),
        standing: None,
        unmanaged_because,
        container: Some(container.clone()),
    }
}
