//! A job as the embedded agent runs it: checked, with every default filled in.
//!
//! Stored format: every type here is saved in the agent's `state.jsonl` and `origin.json`. A field
//! added later needs `#[serde(default)]`.
//!
//! Text may still hold `${NOMAD_*}`, `${attr.*}` and the like, which only the node can resolve.

use std::collections::BTreeMap;
use std::time::Duration;

use serde::{Deserialize, Serialize};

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
        }
    }

    pub fn group(&self, name: &str) -> Option<&Group> {
        self.groups.iter().find(|group| group.name == name)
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
}

impl JobKind {
    pub fn as_str(self) -> &'static str {
        match self {
            Self::Service => "service",
            Self::Batch => "batch",
            Self::System => "system",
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
        }
    }

    pub fn task(&self, name: &str) -> Option<&Task> {
        self.tasks.iter().find(|task| task.name == name)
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
}

/// A file that is written before the task starts.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Template {
    /// The file's content, written as it is.
    pub data: String,
    /// Relative to the task's folder, or starting with a `${NOMAD_*_DIR}`.
    pub destination: String,
    /// Unix permission bits.
    pub mode: u32,
    /// The content is also read as `KEY=value` lines into the task's environment.
    pub env: bool,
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

/// How a failed task is started again within its allocation.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct RestartPolicy {
    /// Restarts allowed in each `interval`.
    pub attempts: u32,
    pub interval: Duration,
    pub delay: Duration,
    pub mode: RestartMode,
}

impl RestartPolicy {
    pub(crate) fn default_for(kind: JobKind) -> Self {
        let (attempts, interval) = match kind {
            JobKind::Service | JobKind::System => (2, Duration::from_mins(30)),
            JobKind::Batch => (3, Duration::from_hours(24)),
        };
        Self { attempts, interval, delay: Duration::from_secs(15), mode: RestartMode::Fail }
    }
}

/// What happens once the attempts of an interval are used up.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum RestartMode {
    /// The allocation fails.
    Fail,
    /// The task waits for the next interval.
    Delay,
}

/// How a failed allocation is replaced by a new one.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct ReschedulePolicy {
    /// When set, `attempts` and `interval` do not apply.
    pub unlimited: bool,
    /// Replacements allowed in any `interval`.
    pub attempts: u32,
    pub interval: Duration,
    /// The first wait, which `delay_function` grows up to `max_delay`.
    pub delay: Duration,
    pub delay_function: DelayFunction,
    /// Zero if the delay is constant.
    pub max_delay: Duration,
}

impl ReschedulePolicy {
    pub(crate) const NEVER: Self = Self {
        unlimited: false,
        attempts: 0,
        interval: Duration::ZERO,
        delay: Duration::ZERO,
        delay_function: DelayFunction::Constant,
        max_delay: Duration::ZERO,
    };

    pub(crate) fn default_for(kind: JobKind) -> Self {
        match kind {
            JobKind::Service => Self {
                unlimited: true,
                delay: Duration::from_secs(30),
                delay_function: DelayFunction::Exponential,
                max_delay: Duration::from_hours(1),
                ..Self::NEVER
            },
            JobKind::Batch => Self {
                attempts: 1,
                interval: Duration::from_hours(24),
                delay: Duration::from_secs(5),
                ..Self::NEVER
            },
            JobKind::System => Self::NEVER,
        }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum DelayFunction {
    Constant,
    Exponential,
    Fibonacci,
}

/// How a changed job replaces its allocations.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct UpdatePolicy {
    /// Allocations replaced at a time. Zero: all at once.
    pub max_parallel: u32,
    /// How long a replacement must run before the next one is begun.
    pub min_healthy_time: Duration,
}

impl Default for UpdatePolicy {
    fn default() -> Self {
        Self { max_parallel: 1, min_healthy_time: Duration::from_secs(10) }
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
