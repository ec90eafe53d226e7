//! Everything that was seen of a node. Diagnosis needs nothing else, so it can be replayed.
//!
//! Stored format: `doctor --save` writes these types. A new field needs `#[serde(default)]`.

use std::collections::BTreeMap;

use jiff::Timestamp;
use serde::{Deserialize, Serialize};

use super::{
    Agent, AgentKind, AllocId, Allocation, Death, Disk, DriverFolder, Engine, FileId, Forward,
    Host, Identity, JobPlacement, MountSource, Node, Problem, Process, RunRecord, Unchecked,
    UserId,
};

/// One observation, or two if the first showed something that had to be confirmed.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Snapshot {
    pub earlier: Option<Observation>,
    pub latest: Observation,
}

/// The API's view and the kernel's, taken within a moment of each other.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Observation {
    pub taken: Timestamp,
    pub host: Host,
    /// `None`: no agent was named or found.
    pub address: Option<String>,
    /// The server that answered in place of the agent, if one did.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub server: Option<String>,
    /// `None`: it did not answer.
    pub agent: Option<Agent>,
    pub locality: Locality,
    /// The agent's allocation folder, as configured and with links resolved. Empty if unknown.
    pub alloc_dirs: Vec<String>,
    /// The identity of that folder. `None` on Windows, and where it cannot be reached.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub alloc_folder: Option<FileId>,
    /// The place of that folder in its file system. Read only if there is an engine.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub alloc_source: Option<MountSource>,
    /// The cgroup that the agent sees as the root, if that is not the real root, as in a container.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub cgroup_root: Option<String>,
    pub node: Option<Node>,
    /// `None`: they could not be listed.
    pub allocations: Option<Vec<Allocation>>,
    /// What became of allocations that processes point at but that are not in the list.
    pub unlisted: BTreeMap<AllocId, Unlisted>,
    /// The jobs that this node's allocations alone do not account for.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub jobs: Vec<JobPlacement>,
    /// The namespace and id of each job that has failed here, and is the latest launch of a periodic job.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub latest_launches: Vec<(String, String)>,
    /// The embedded agent's runs. `None` on Nomad.
    pub records: Option<Vec<RunRecord>>,
    /// The data folders of opsctl's task driver that the node or a process names.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub drivers: Vec<DriverFolder>,
    pub processes: Vec<Process>,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub engines: Vec<Engine>,
    /// In the order in which the firewall tries them. `None`: they were not read.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub forwards: Option<Vec<Forward>>,
    /// Those of the agent's data folder and of its allocation folder.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub disks: Vec<Disk>,
    /// The mount points inside the allocation folder, relative to it.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub mounts: Vec<String>,
    /// The cgroups that were made for a task, and have neither a process nor a live allocation.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub empty_cgroups: Vec<String>,
    /// Looked for only once something is wrong.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub deaths: Vec<Death>,
    pub unchecked: Vec<Unchecked>,
    /// Why the API's view is missing.
    pub error: Option<Problem>,
    /// Read for the gate before an upgrade only.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub restart: Option<super::RestartFacts>,
    /// Read for the gate after an upgrade only.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub departed: Vec<JobPlacement>,
}

/// Whether the agent's tasks are processes of this host.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Locality {
    /// This process owns the API's socket.
    Local { process: Identity, user: UserId },
    /// The agent is down, or the owner of its socket cannot be seen.
    #[default]
    Unproven,
    /// A server, a proxy or another host. No process of this host is read.
    Remote,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Unlisted {
    Gone,
    /// It is on another node, which is what a client that lost its identity leaves behind.
    Elsewhere(Box<Allocation>),
    /// The API gave no answer, for this reason.
    Unknown(String),
}

impl Observation {
    pub fn kind(&self) -> Option<AgentKind> {
        self.agent.as_ref().map(|agent| agent.kind)
    }

    /// The user of the agent's process, if that process is known.
    pub fn agent_user(&self) -> Option<UserId> {
        match self.locality {
            Locality::Local { user, .. } => Some(user),
            Locality::Unproven | Locality::Remote => None,
        }
    }

    /// The agent's process, if it is proved to run on this host.
    pub fn agent_process(&self) -> Option<Identity> {
        match self.locality {
            Locality::Local { process, .. } => Some(process),
            Locality::Unproven | Locality::Remote => None,
        }
    }

    pub fn is_local(&self) -> bool {
        self.agent_user().is_some()
    }

    /// This node's allocations; none if they could not be listed.
    pub fn listed(&self) -> &[Allocation] {
        self.allocations.as_deref().unwrap_or_default()
    }

    /// A task's events can quote anything, such as the address of an artifact with its password.
    pub(crate) fn redact_events(&mut self) {
        let jobs = self.jobs.iter_mut().chain(&mut self.departed);
        let of_jobs = jobs.flat_map(|it| it.allocations.iter_mut().chain(&mut it.former));
        let allocations = self.allocations.iter_mut().flatten().chain(of_jobs);
        for event in allocations.flat_map(|it| &mut it.tasks).flat_map(|it| &mut it.events) {
            // These quote nothing, and are all that a node at rest has.
            if !matches!(&*event.kind, "Received" | "Task Setup" | "Started") {
                event.message = super::redact_text(&event.message);
            }
        }
    }

    pub(crate) fn job(&self, namespace: &str, id: &str) -> Option<&JobPlacement> {
        self.jobs.iter().find(|it| it.namespace == namespace && it.job == id)
    }

    /// Whether the agent answers and hears from its servers, so that it acts on what they decide.
    pub(crate) fn is_agent_in_touch(&self) -> bool {
        self.server.is_none() && self.agent.as_ref().is_some_and(|it| it.out_of_touch.is_none())
    }

    /// How long before this observation `time` was, by the wall clock; zero if it was later.
    pub fn since(&self, time: Timestamp) -> std::time::Duration {
        super::duration::between(time, self.taken)
    }
}
