//! Containers, as their engine lists them and as the kernel shows them.
//!
//! Stored format: these types are part of a snapshot. None holds a container's environment.

use std::fmt;
use std::time::Duration;

use serde::{Deserialize, Serialize};

use super::{AllocId, ContainerId, Observation, Pid, Port, Process, Protocol, TaskStatus};

/// A task driver that runs its tasks through a container engine.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum EngineKind {
    Docker,
    Podman,
}

impl EngineKind {
    pub(crate) const ALL: [Self; 2] = [Self::Docker, Self::Podman];

    pub(crate) fn of_driver(driver: &str) -> Option<Self> {
        Self::ALL.into_iter().find(|kind| kind.driver() == driver)
    }

    /// The name of Nomad's driver, which is also that of the engine's command.
    pub fn driver(self) -> &'static str {
        match self {
            Self::Docker => "docker",
            Self::Podman => "podman",
        }
    }

    /// Whether its driver labels every container, and removes those that it does not know.
    pub(crate) fn has_collector(self) -> bool {
        self == Self::Docker
    }

    /// Whether a `docker_logger` passes its tasks' output on. Podman's shim writes to the log itself.
    pub(crate) fn has_loggers(self) -> bool {
        self == Self::Docker
    }
}

impl fmt::Display for EngineKind {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(match self {
            Self::Docker => "Docker",
            Self::Podman => "Podman",
        })
    }
}

/// What an agent's configuration says about one engine.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct EngineSettings {
    pub kind: EngineKind,
    pub endpoint: Option<String>,
    pub collects_logs: bool,
    /// `None`: it is turned off.
    pub collector: Option<Collector>,
}

/// Nomad's collector of dangling containers. It removes every container with Nomad's label that its
/// own agent does not track.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Collector {
    pub period: Duration,
    /// It spares a container that is younger than this.
    pub grace: Duration,
}

/// An engine that this agent uses, or may have used.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Engine {
    pub kind: EngineKind,
    /// The path of its socket.
    pub socket: String,
    pub answer: EngineAnswer,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum EngineAnswer {
    #[default]
    NotAsked,
    /// The containers that run or are paused.
    Listed(Vec<Container>),
    /// This user may not ask, or there was too little time. Neither is the engine's fault.
    Unknown(String),
    Failed(String),
}

impl Engine {
    /// `None`: it has not answered.
    pub fn containers(&self) -> Option<&[Container]> {
        match &self.answer {
            EngineAnswer::Listed(containers) => Some(containers),
            _ => None,
        }
    }
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Container {
    pub id: ContainerId,
    pub name: String,
    pub image: String,
    pub is_paused: bool,
    /// Nomad's label. An image that was committed from a task's container has it too.
    pub label: Option<AllocId>,
    /// The host's folders that are mounted in it.
    pub binds: Vec<String>,
    /// The ports that the engine has published on the host.
    pub ports: Vec<Port>,
    pub network: ContainerNetwork,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum ContainerNetwork {
    /// The engine has connected it to a network.
    Own,
    /// It has joined that of another container.
    Joined,
    /// It has the host's or none, or its engine does not say.
    #[default]
    Other,
}

/// What the kernel shows from inside a container.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct ContainerView {
    /// Those of its mounts that may come from an allocation's folder.
    pub mounts: Vec<MountSource>,
    /// Whether it has a network interface besides loopback.
    pub has_network: bool,
}

/// A folder, by its place in its file system. That is the same in every mount namespace.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct MountSource {
    /// The major and minor number of the file system.
    pub device: (u32, u32),
    pub path: String,
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub is_deleted: bool,
}

/// A firewall rule with which CNI sends ports of the host to an allocation's network.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Forward {
    pub alloc: AllocId,
    pub protocol: Protocol,
    pub ports: Vec<u16>,
    /// The command that deletes the rule, as separate words.
    pub deletion: Vec<String>,
}

impl Observation {
    pub fn engine(&self, kind: EngineKind) -> Option<&Engine> {
        self.engines.iter().find(|engine| engine.kind == kind)
    }

    pub(crate) fn engine_settings(&self, kind: EngineKind) -> Option<&EngineSettings> {
        self.agent.as_ref()?.engines.iter().find(|settings| settings.kind == kind)
    }

    /// The containers that have this name, or else whose id starts so, each with its oldest process.
    pub fn containers_called(&self, text: &str) -> Vec<(ContainerId, Pid)> {
        let mut listed = self.engines.iter().filter_map(Engine::containers).flatten();
        let named = listed.find(|it| it.name == text.trim_start_matches('/'));
        let start = named.map_or(text, |it| it.id.as_str());
        let alive = self.processes.iter().filter(|it| it.is_alive() && !text.is_empty());
        let mut found: Vec<_> = alive
            .flat_map(|it| it.containers().map(move |(_, id)| (id, it.started(), it.pid())))
            .filter(|(id, ..)| id.starts_with(start))
            .collect();
        found.sort_unstable();
        found.dedup_by_key(|(id, ..)| *id);
        found.into_iter().map(|(id, _, pid)| (id.into(), pid)).collect()
    }

    /// Whether what the API says of this task is compared with its processes.
    pub fn can_check(&self, task: &TaskStatus) -> bool {
        task.has_executor() || task.engine().is_some_and(|kind| self.engine(kind).is_some())
    }
}

impl Process {
    /// The containers that it is in, the outermost first.
    pub(crate) fn containers(&self) -> impl Iterator<Item = (EngineKind, &str)> {
        let names = self.main_cgroup.iter().flat_map(|cgroup| cgroup.path().split('/'));
        names.filter_map(container_of_cgroup)
    }
}

/// Docker names a container's cgroup `ID`, and Podman `libpod-ID`. Under systemd they are
/// `docker-ID.scope` and `libpod-ID.scope`.
pub(crate) fn container_of_cgroup(name: &str) -> Option<(EngineKind, &str)> {
    let name = name.strip_suffix(".scope").unwrap_or(name);
    let (kind, id) = match name.strip_prefix("libpod-") {
        Some(id) => (EngineKind::Podman, id),
        None => (EngineKind::Docker, name.strip_prefix("docker-").unwrap_or(name)),
    };
    (id.len() == 64 && id.bytes().all(|it| it.is_ascii_hexdigit())).then_some((kind, id))
}
