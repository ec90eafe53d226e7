//! A job as the embedded agent runs it: checked, with every default filled in.
//!
//! Stored format: every type here is saved in the agent's `state.jsonl` and `origin.json`. A field
//! added later needs `#[serde(default)]`.
//!
//! Text may still hold `${NOMAD_*}`, `${attr.*}` and the like, which only the node can resolve.

mod artifact;
mod periodic;
mod policy;
mod service;
mod template;

use std::collections::BTreeMap;
use std::time::Duration;

use serde::{Deserialize, Serialize};

pub use self::artifact::{Artifact, ArtifactMode};
pub(crate) use self::artifact::{Checksum, Download, Hash, Packing};
pub use self::periodic::{Launch, Periodic};
pub use self::policy::{DelayFunction, ReschedulePolicy, RestartMode, RestartPolicy, UpdatePolicy};
pub use self::service::{Check, CheckRestart, HttpProbe, OnUpdate, Probe, Service};
pub use self::template::{ChangeMode, Rendering, Template};
use super::{Signal, StopPolicy};

/// The namespace of a job that names none.
pub const DEFAULT_NAMESPACE: &str = "default";

/// Names and their values, in a stable order.
pub type Vars = BTreeMap<String, String>;

/// What a job file asks for. Two equal jobs run the same way.
///
/// Stored format: in `state.jsonl` and `origin.json`, with all the types that it holds.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Job {
    pub namespace: String,
    pub id: String,
    pub name: String,
    pub kind: JobKind,
    pub priority: u32,
    /// For display only: a single node has no datacenter to choose.
    pub datacenters: Vec<String>,
    pub meta: Vars,
    pub constraints: Vec<Constraint>,
    pub groups: Vec<Group>,
    /// Such a job runs nothing itself. It launches a copy of itself at each due time.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub periodic: Option<Periodic>,
}

impl Job {
    /// A job with Nomad's defaults.
    pub fn new(id: &str, kind: JobKind, groups: Vec<Group>) -> Self {
        Self {
            namespace: DEFAULT_NAMESPACE.to_owned(),
            id: id.to_owned(),
            name: id.to_owned(),
            kind,
            priority: 50,
            datacenters: vec!["*".to_owned()],
            meta: Vars::new(),
            constraints: Vec::new(),
            groups,
            periodic: None,
        }
    }

    pub fn group(&self, name: &str) -> Option<&Group> {
        self.groups.iter().find(|group| group.name == name)
    }

    /// How many allocations of `group` the node should have.
    pub(crate) fn slots(&self, group: &Group) -> u32 {
        match self.periodic {
            Some(_) => 0,
            None if self.kind.is_per_node() => group.count.min(1),
            None => group.count,
        }
    }

    /// The `meta` that a task sees: its own over its group's over the job's.
    pub(crate) fn meta_of(&self, group: &Group, task: &Task) -> Vars {
        let levels = [&self.meta, &group.meta, &task.meta];
        levels.into_iter().flatten().map(|(key, value)| (key.clone(), value.clone())).collect()
    }

    /// Every constraint that a node must meet to run an allocation of `group`.
    pub(crate) fn constraints_of<'a>(
        &'a self,
        group: &'a Group,
    ) -> impl Iterator<Item = &'a Constraint> {
        let of_tasks = group.tasks.iter().flat_map(|task| &task.constraints);
        self.constraints.iter().chain(&group.constraints).chain(of_tasks)
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum JobKind {
    /// Runs until it is stopped; any exit is a failure.
    Service,
    /// Runs to completion.
    Batch,
    /// A service with one allocation on each node, never rescheduled.
    System,
    /// Batch work with one allocation on each node, never rescheduled.
    Sysbatch,
}

impl JobKind {
    pub(crate) fn is_batch(self) -> bool {
        matches!(self, Self::Batch | Self::Sysbatch)
    }

    pub(crate) fn is_per_node(self) -> bool {
        matches!(self, Self::System | Self::Sysbatch)
    }

    pub fn as_str(self) -> &'static str {
        match self {
            Self::Service => "service",
            Self::Batch => "batch",
            Self::System => "system",
            Self::Sysbatch => "sysbatch",
        }
    }
}

/// Tasks that are placed together; each of its `count` instances is an allocation.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Group {
    pub name: String,
    pub count: u32,
    pub meta: Vars,
    pub constraints: Vec<Constraint>,
    pub ports: Vec<Port>,
    pub reschedule: ReschedulePolicy,
    pub update: UpdatePolicy,
    /// The delay before any task is asked to stop. Each task's own delay follows it.
    pub shutdown_delay: Duration,
    pub tasks: Vec<Task>,
    /// Its tasks' services too, since a change of one restarts nothing.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub services: Vec<Service>,
    /// Batch work is stopped this long after it began.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub max_run_duration: Option<Duration>,
}

impl Group {
    /// A group of one allocation, with Nomad's defaults for a job of this kind.
    pub fn new(name: &str, kind: JobKind, tasks: Vec<Task>) -> Self {
        Self {
            name: name.to_owned(),
            count: 1,
            meta: Vars::new(),
            constraints: Vec::new(),
            ports: Vec::new(),
            reschedule: ReschedulePolicy::default_for(kind),
            update: UpdatePolicy::default(),
            shutdown_delay: Duration::ZERO,
            tasks,
            services: Vec::new(),
            max_run_duration: None,
        }
    }

    pub fn task(&self, name: &str) -> Option<&Task> {
        self.tasks.iter().find(|task| task.name == name)
    }

    /// A check is known by its position here.
    pub(crate) fn checks(&self) -> impl Iterator<Item = (&Service, &Check)> {
        self.services.iter().flat_map(|service| service.checks.iter().map(move |it| (service, it)))
    }

    /// The task of this name, or without a name all that are meant to keep running.
    pub(crate) fn tasks_behind(&self, name: Option<&str>) -> impl Iterator<Item = &Task> {
        self.tasks.iter().filter(move |it| name.map_or(it.is_lasting(), |name| it.name == name))
    }

    /// The memory that one allocation declares.
    pub fn memory_mb(&self) -> u64 {
        self.tasks.iter().map(|task| u64::from(task.resources.memory_mb)).sum()
    }
}

/// One `raw_exec` command, and how to supervise it.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Task {
    pub name: String,
    pub command: String,
    pub args: Vec<String>,
    /// `None`: the agent's own user.
    pub user: Option<String>,
    /// An absolute path. `None`: the task's folder.
    pub work_dir: Option<String>,
    pub env: Vars,
    /// Only the task's own entries. [`Job::meta_of`] merges all levels.
    pub meta: Vars,
    pub constraints: Vec<Constraint>,
    pub templates: Vec<Template>,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub artifacts: Vec<Artifact>,
    pub resources: Resources,
    /// Already merged with the group's.
    pub restart: RestartPolicy,
    /// A name in capitals, such as `SIGINT`.
    pub kill_signal: String,
    /// How long after `kill_signal` the tree is killed outright.
    pub kill_timeout: Duration,
    /// The delay before `kill_signal` is sent.
    pub shutdown_delay: Duration,
    /// `None`: a main task.
    pub lifecycle: Option<Lifecycle>,
    /// When the leader ends, the other tasks of its allocation are stopped.
    pub leader: bool,
    pub logs: LogPolicy,
    /// Already resolved from `meta`.
    pub on_executor_loss: OnExecutorLoss,
}

impl Task {
    /// A main task with Nomad's defaults for a job of this kind.
    pub fn new(name: &str, kind: JobKind, command: &str, args: Vec<String>) -> Self {
        Self {
            name: name.to_owned(),
            command: command.to_owned(),
            args,
            user: None,
            work_dir: None,
            env: Vars::new(),
            meta: Vars::new(),
            constraints: Vec::new(),
            templates: Vec::new(),
            artifacts: Vec::new(),
            resources: Resources::default(),
            restart: RestartPolicy::default_for(kind),
            kill_signal: "SIGINT".to_owned(),
            kill_timeout: Duration::from_secs(5),
            shutdown_delay: Duration::ZERO,
            lifecycle: None,
            leader: false,
            logs: LogPolicy::default(),
            on_executor_loss: OnExecutorLoss::default(),
        }
    }

    /// It starts before or after the main tasks, and runs on beside them.
    pub(crate) fn is_sidecar(&self) -> bool {
        self.lifecycle.is_some_and(|it| it.sidecar && it.hook != Hook::Poststop)
    }

    /// A main task or a sidecar.
    pub(crate) fn is_lasting(&self) -> bool {
        self.lifecycle.is_none() || self.is_sidecar()
    }

    /// Whether files must be downloaded or rendered before it starts.
    pub(crate) fn needs_preparation(&self) -> bool {
        !self.artifacts.is_empty() || self.templates.iter().any(|it| it.rendering.is_some())
    }

    pub(crate) fn stop_policy(&self) -> StopPolicy {
        let signal = self.kill_signal.parse().unwrap_or(Signal::Int);
        StopPolicy { signal, timeout: self.kill_timeout }
    }

    /// Whether a run of this task can go on as one of `new`. They may differ in how they are supervised.
    pub(crate) fn can_become(&self, new: &Self) -> bool {
        let adapted = Self {
            constraints: new.constraints.clone(),
            restart: new.restart,
            kill_signal: new.kill_signal.clone(),
            kill_timeout: new.kill_timeout,
            shutdown_delay: new.shutdown_delay,
            logs: LogPolicy { disabled: self.logs.disabled, ..new.logs },
            ..self.clone()
        };
        adapted == *new
    }
}

/// What the agent does with a run whose executor has died or frozen.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum OnExecutorLoss {
    /// A new executor takes over the same processes.
    #[default]
    Adopt,
    /// End the tree, then restart.
    Reap,
    /// Leave the orphan for the operator and keep the slot blocked.
    Hold,
    /// Start a second copy beside the first, as Nomad does. For drills.
    Restart,
}

impl OnExecutorLoss {
    /// The `meta` key that sets the policy.
    pub(crate) const META_KEY: &str = "on_executor_loss";
    pub const ALL: [Self; 4] = [Self::Adopt, Self::Reap, Self::Hold, Self::Restart];

    pub fn as_str(self) -> &'static str {
        match self {
            Self::Adopt => "adopt",
            Self::Reap => "reap",
            Self::Hold => "hold",
            Self::Restart => "restart",
        }
    }
}

/// When a task runs, relative to the main tasks of its allocation.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Lifecycle {
    pub hook: Hook,
    /// A sidecar keeps running beside the main tasks; otherwise the task runs to completion.
    pub sidecar: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Hook {
    Prestart,
    Poststart,
    Poststop,
}

/// A TCP or UDP port of an allocation, which its tasks find in `NOMAD_PORT_<label>`.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Port {
    pub label: String,
    /// `None`: the agent picks a free one.
    pub fixed: Option<u16>,
    /// The other number that tasks are told to listen on.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub to: Option<u16>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Resources {
    /// Shown and passed on in `NOMAD_CPU_LIMIT`, never enforced.
    pub cpu_mhz: u32,
    /// Must fit the node, and is the limit unless `memory_max_mb` is set.
    pub memory_mb: u32,
    pub memory_max_mb: Option<u32>,
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub is_memory_unlimited: bool,
}

impl Resources {
    /// As a job file has it, where -1 means no limit.
    pub(crate) fn memory_max(&self) -> Option<i64> {
        if self.is_memory_unlimited { Some(-1) } else { self.memory_max_mb.map(i64::from) }
    }

    pub(crate) fn memory_limit_bytes(&self) -> Option<u64> {
        let limit_mb = self.memory_max_mb.unwrap_or(self.memory_mb);
        (!self.is_memory_unlimited).then_some(u64::from(limit_mb) << 20)
    }
}

impl Default for Resources {
    fn default() -> Self {
        Self { cpu_mhz: 100, memory_mb: 300, memory_max_mb: None, is_memory_unlimited: false }
    }
}

/// Rotation of a task's stdout and stderr.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct LogPolicy {
    pub max_files: u32,
    pub max_file_size_mb: u32,
    /// The output is thrown away.
    pub disabled: bool,
}

impl Default for LogPolicy {
    fn default() -> Self {
        Self { max_files: 10, max_file_size_mb: 10, disabled: false }
    }
}

/// A condition on the node, such as `${attr.kernel.name}` `=` `linux`.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Constraint {
    pub attribute: String,
    pub operator: Operator,
    pub value: String,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Operator {
    Equal,
    NotEqual,
    Less,
    LessOrEqual,
    Greater,
    GreaterOrEqual,
    Regexp,
    Version,
    Semver,
    SetContains,
    SetContainsAny,
    IsSet,
    IsNotSet,
}
