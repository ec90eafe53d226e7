//! A process as the kernel shows it.
//!
//! Identity, ancestry, session, user, cgroups and open files are facts. Name, command, variables
//! and directory are claims: the process can set them to anything.
//!
//! Stored format: these types are part of a snapshot.

use std::collections::BTreeMap;
use std::fmt;
use std::net::{IpAddr, Ipv4Addr, Ipv6Addr, SocketAddr};

use serde::{Deserialize, Serialize};

use super::{ContainerView, Identity, Pid, Ticks};

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
#[derive(Serialize, Deserialize)]
#[serde(transparent)]
pub struct UserId(pub u32);

impl UserId {
    pub const ROOT: Self = Self(0);
    /// The system refused to tell.
    pub const UNKNOWN: Self = Self(u32::MAX);

    /// Whether the kernel would let this user signal a process of `other`.
    pub(crate) fn may_signal(self, other: Self) -> bool {
        self == Self::ROOT || self == other
    }
}

/// One logon to Windows. A process inherits it, and cannot choose another without a password or an
/// administrator's rights.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(transparent)]
pub struct LogonId(pub u64);

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum ProcessState {
    Running,
    #[default]
    Sleeping,
    /// In a wait that no signal ends, usually for a disk or a network file system.
    Blocked,
    /// Stopped by a signal or a debugger.
    Stopped,
    /// Ended, and waiting for its parent to collect the status.
    Zombie,
}

impl fmt::Display for ProcessState {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(match self {
            Self::Running => "running",
            Self::Sleeping => "sleeping",
            Self::Blocked => "blocked",
            Self::Stopped => "stopped",
            Self::Zombie => "zombie",
        })
    }
}

/// The inode of a process's folder in `/proc`. Listing `/proc` gives it, without a read of the process.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct EntryId(pub u64);

/// A row of the process table. The fields from `command` on cost more to read, and are empty
/// until somebody asks for them.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Process {
    pub identity: Identity,
    pub parent: Pid,
    /// Zero on Windows, as is the session.
    pub group: Pid,
    pub session: Pid,
    pub state: ProcessState,
    /// The real user once `holdings` are read; before that, the effective one.
    pub user: UserId,
    /// On Windows alone.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub logon: Option<LogonId>,
    pub name: String,
    pub cpu_ms: u64,
    pub memory_bytes: u64,
    pub threads: u32,
    /// Set if its first thread has ended: one that runs on. Only that one still shows its files.
    #[serde(skip)]
    pub live_thread: Option<Pid>,
    /// Set in a table that has been read on Linux.
    #[serde(skip)]
    pub entry: Option<EntryId>,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub command: Vec<String>,
    /// Its distinct paths in all cgroup hierarchies, the root left out.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub cgroups: Vec<String>,
    /// Its path in the hierarchy that Nomad tracks tasks by.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub main_cgroup: Option<CgroupPath>,
    /// Read only for processes that may belong to an agent.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub namespaces: Option<Namespaces>,
    /// Read only for a process that leads a session in a container, as its first one does.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub container: Option<Box<ContainerView>>,
    /// The files behind standard output and standard error.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub outputs: Vec<Output>,
    /// Set if it carries the tag of one of the embedded agent's runs, or is in its job object.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    #[serde(rename = "run_mark")]
    pub run_tag: Option<u64>,
    /// `None` if nobody asked, or the kernel refused.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub holdings: Option<Box<Holdings>>,
}

impl Process {
    pub fn pid(&self) -> Pid {
        self.identity.pid
    }

    /// The number under which `/proc` shows its command, files and namespaces.
    pub(crate) fn readable_id(&self) -> Pid {
        self.live_thread.unwrap_or(self.pid())
    }

    pub fn started(&self) -> Ticks {
        self.identity.started
    }

    /// A zombie still accepts signals, but it is not alive.
    pub fn is_alive(&self) -> bool {
        self.state != ProcessState::Zombie
    }

    /// The control file of the cgroup that has frozen it.
    pub(crate) fn frozen_by(&self) -> Option<&str> {
        self.holdings.as_ref()?.frozen_by.as_deref()
    }

    /// Whether a signal, a debugger or a cgroup keeps it from running.
    pub(crate) fn is_frozen(&self) -> bool {
        self.state == ProcessState::Stopped || self.frozen_by().is_some()
    }

    pub(crate) fn leads_session(&self) -> bool {
        self.session == self.pid()
    }

    /// The word after the program's name. Like all its arguments, that is only a claim.
    pub(crate) fn subcommand(&self) -> Option<&str> {
        self.command.get(1).map(String::as_str)
    }

    /// The argument of `PROGRAM executor ARGUMENT`, which is how Nomad's executors and ours are run.
    pub(crate) fn executor_argument(&self) -> Option<&str> {
        let [_, subcommand, argument] = &self.command[..] else { return None };
        (subcommand == "executor").then_some(argument)
    }

    /// The command line as one string, or the name in brackets when there is none.
    pub fn command_line(&self) -> String {
        if self.command.is_empty() { format!("[{}]", self.name) } else { self.command.join(" ") }
    }

    pub fn ports(&self) -> &[Port] {
        self.holdings.as_ref().map_or(&[], |holdings| &holdings.ports)
    }

    /// Its ports, unless it has a network namespace of its own.
    pub fn host_ports(&self) -> &[Port] {
        let is_apart = self.holdings.as_ref().is_some_and(|it| it.has_own_network);
        if is_apart { &[] } else { self.ports() }
    }

    pub fn locks(&self) -> &[Lock] {
        self.holdings.as_ref().map_or(&[], |holdings| &holdings.locks)
    }

    pub fn task_variable(&self, name: &str) -> Option<&str> {
        self.holdings.as_ref()?.task_variables.get(name).map(String::as_str)
    }
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum CgroupPath {
    /// In the v1 freezer hierarchy, on a host that has one.
    V1(String),
    V2(String),
}

impl CgroupPath {
    pub(crate) fn path(&self) -> &str {
        let (Self::V1(path) | Self::V2(path)) = self;
        path
    }
}

/// The inode numbers of a process's namespaces.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Namespaces {
    pub mount: u64,
    pub pid: u64,
}

/// What tells a file or a folder from every other, whatever its path is.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub struct FileId {
    pub device: u64,
    pub inode: u64,
}

/// A file that a process has as standard output or standard error.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Output {
    pub descriptor: u8,
    pub path: String,
    /// Equal for descriptors that were inherited from one `open`. Every run opens its log anew,
    /// so this tells runs apart where the path does not. Comparable within one observation only.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub opening: Option<u32>,
    /// For a task's log: the allocation folder that it belongs to.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub folder: Option<FileId>,
}

/// What a process has open, and the variables of its environment that name a task.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
pub struct Holdings {
    /// The running program's path, ending in ` (deleted)` once it has been replaced.
    pub program: Option<String>,
    pub directory: Option<String>,
    /// Those of [`TASK_VARIABLES`] that are set.
    #[serde(rename = "marks")]
    pub task_variables: BTreeMap<String, String>,
    pub ports: Vec<Port>,
    /// Set if its network namespace is not that of opsctl, so that its ports are not the host's.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub has_own_network: bool,
    pub locks: Vec<Lock>,
    /// Greater for a session that began later. Session ids cannot tell that: they wrap round.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub session_serial: Option<u64>,
    /// For a helper: the files of a task that it has open.
    #[serde(rename = "logs")]
    pub task_files: Vec<String>,
    /// The allocation folder that the first of those belongs to.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub folder: Option<FileId>,
    /// The folder that this process finds at the path of the agent's allocation folder.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub folder_at_agents_path: Option<FileId>,
    /// Unix sockets with a path, listening or accepted. On Windows, TCP sockets on loopback.
    pub sockets: Vec<LocalSocket>,
    /// The `freezer.state` (v1) or `cgroup.freeze` (v2) of the cgroup that has frozen it.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub frozen_by: Option<String>,
}

/// Every task that opsctl starts has this variable. Its value is the name of its run's folder.
pub(crate) const RUN_ID_VARIABLE: &str = "OPSCTL_RUN_ID";

/// The only environment variables that are ever kept: the others may be secrets.
pub const TASK_VARIABLES: [&str; 8] = [
    "NOMAD_ALLOC_DIR",
    "NOMAD_ALLOC_ID",
    "NOMAD_ALLOC_NAME",
    "NOMAD_GROUP_NAME",
    "NOMAD_JOB_ID",
    "NOMAD_NAMESPACE",
    "NOMAD_TASK_NAME",
    RUN_ID_VARIABLE,
];

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Protocol {
    Tcp,
    Udp,
}

/// A listening TCP socket or a bound UDP socket.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub struct Port {
    pub protocol: Protocol,
    pub address: SocketAddr,
}

impl Port {
    pub fn number(&self) -> u16 {
        self.address.port()
    }

    /// Whether it keeps a TCP server from listening on this address, at the same port.
    pub(crate) fn takes_address(&self, wanted: IpAddr) -> bool {
        let own = self.address.ip();
        // Nomad may pick either spelling of localhost, and a task that is given one may use the other.
        let is_localhost = |ip: IpAddr| ip == Ipv4Addr::LOCALHOST || ip == Ipv6Addr::LOCALHOST;
        own.is_unspecified() || own == wanted || (is_localhost(own) && is_localhost(wanted))
    }
}

/// `5432/tcp`
impl fmt::Display for Port {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let protocol = match self.protocol {
            Protocol::Tcp => "tcp",
            Protocol::Udp => "udp",
        };
        write!(f, "{}/{protocol}", self.number())
    }
}

/// A lock on a file, or the wait for one.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct Lock {
    pub path: String,
    pub state: LockState,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub file: Option<FileId>,
}

impl Lock {
    /// In a container or a chroot, the same path names another file.
    pub(crate) fn is_on_same_file(&self, other: &Self) -> bool {
        self.file.zip(other.file).map_or(self.path == other.path, |(one, other)| one == other)
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum LockState {
    Shared,
    Exclusive,
    Waiting,
}

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct LocalSocket {
    pub path: String,
    /// `false`: it is a connection that somebody made to this path.
    pub listening: bool,
}
