//! An allocation, as an agent's API reports it.

use std::fmt;
use std::net::IpAddr;
use std::time::Duration;

use jiff::Timestamp;
use serde::{Deserialize, Serialize};

use super::job::RestartPolicy;
use super::{AllocId, Cause, CheckResult, EngineKind, Identity, NodeId, Signal};

/// Declares the values that Nomad uses today, and `Unknown` for any that it adds.
macro_rules! status {
    ($(#[$doc:meta])* $name:ident { $($variant:ident $text:literal),* }) => {
        $(#[$doc])*
        #[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
        pub enum $name {
            $(#[serde(rename = $text)] $variant,)*
            #[default]
            #[serde(rename = "unknown", other)]
            Unknown,
        }

        impl $name {
            pub fn as_str(self) -> &'static str {
                match self { $(Self::$variant => $text,)* Self::Unknown => "unknown" }
            }
        }

        impl fmt::Display for $name {
            fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
                f.pad(self.as_str())
            }
        }
    };
}

status! {
    /// What the scheduler wants of an allocation.
    DesiredStatus { Run "run", Stop "stop", Evict "evict" }
}
status! {
    /// What the node last said of an allocation.
    ClientStatus {
        Pending "pending", Running "running", Complete "complete", Failed "failed", Lost "lost"
    }
}
status! {
    TaskState { Pending "pending", Running "running", Dead "dead" }
}
status! {
    /// The type of an allocation's job.
    Scheduler { Service "service", Batch "batch", System "system", Sysbatch "sysbatch" }
}

pub(crate) const SYSBATCH_IS_NOT_REPLACED: &str = "Nomad does not replace a stopped sysbatch allocation; \
    to run the work again, submit the job with a change, such as a new meta value, which runs it on every node";

/// How both agents describe batch work that they have stopped for taking too long.
pub(crate) const TIMED_OUT: &str = "allocation exceeded max_run_duration";

impl ClientStatus {
    pub fn is_finished(self) -> bool {
        matches!(self, Self::Complete | Self::Failed | Self::Lost)
    }
}

/// Stored format: part of a snapshot, like the types of its fields.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Allocation {
    pub id: AllocId,
    /// `job.group[index]`
    pub name: String,
    pub namespace: String,
    pub job: String,
    pub group: String,
    pub node_id: NodeId,
    /// The node's name when the allocation was placed. Older snapshots lack it.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub node_name: Option<String>,
    pub scheduler: Scheduler,
    pub job_version: u64,
    /// The group's count in this allocation's version of the job, which may be out of date.
    pub count: u32,
    pub desired_status: DesiredStatus,
    pub client_status: ClientStatus,
    /// The agent's description of `client_status`.
    pub description: String,
    pub canary: bool,
    /// A deployment placed it and has not judged it yet.
    pub in_deployment: bool,
    /// The node has judged it healthy or unhealthy. A drain waits for that.
    #[serde(default)]
    pub has_health: bool,
    /// A drain or `alloc stop` has asked for it to be moved.
    #[serde(default)]
    pub is_migrating: bool,
    /// It takes the place of an allocation that failed.
    #[serde(default)]
    pub was_rescheduled: bool,
    /// The id of the evaluation that is to reschedule it.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub followup: Option<String>,
    pub previous: Option<AllocId>,
    #[serde(default)]
    pub next: Option<AllocId>,
    /// It takes over the disk of `previous`, and so waits for the copy too.
    pub migrates_disk: bool,
    pub created: Timestamp,
    pub modified: Timestamp,
    pub ports: Vec<u16>,
    /// More about each of `ports`. Snapshots of the first release lack it.
    #[serde(default)]
    pub port_mappings: Vec<PortMapping>,
    #[serde(default)]
    pub network: NetworkMode,
    pub tasks: Vec<TaskStatus>,
    /// Its job has checks that the agent runs itself. Consul's are not among them.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub has_checks: bool,
    /// Read only for a running allocation of the observed node.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub checks: Vec<CheckResult>,
    /// For a job that `adopt` registered: the processes that it keeps, the main one first.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub adopted: Vec<Identity>,
    /// For a job that has adopted an orphan: the task that started the orphan.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub adopted_from: Option<AdoptedFrom>,
}

/// In every mode but `Host`, an allocation's tasks share a network namespace of their own.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum NetworkMode {
    #[default]
    Host,
    /// It has only loopback.
    None,
    /// It is on Nomad's own bridge, and firewall rules forward its ports.
    Bridge,
    /// A CNI configuration of the node connects it.
    Cni,
}

/// A port that the scheduler has reserved for an allocation.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct PortMapping {
    pub host_ip: Option<IpAddr>,
    pub host: u16,
    /// The port that the task is told to listen on, if it is another one.
    pub to: Option<u16>,
}

/// Stored format: as JSON in the `Meta` of an adoption's job, and in snapshots. The namespace is
/// that of the adoption's job.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct AdoptedFrom {
    pub job: String,
    pub group: String,
    pub index: u32,
    pub task: String,
}

impl Allocation {
    /// Whether the scheduler wants it and the node has not given it up.
    pub fn is_wanted(&self) -> bool {
        self.desired_status == DesiredStatus::Run && !self.client_status.is_finished()
    }

    /// Whether its tasks are meant to run until they are stopped.
    pub(crate) fn is_long_running(&self) -> bool {
        matches!(self.scheduler, Scheduler::Service | Scheduler::System)
    }

    /// When one of its tasks last had an event, or else when it was last changed.
    pub(crate) fn last_event_time(&self) -> Timestamp {
        let events = self.tasks.iter().filter_map(|task| task.events.last());
        events.map(|event| event.time).max().unwrap_or(self.modified)
    }

    pub fn task(&self, name: &str) -> Option<&TaskStatus> {
        self.tasks.iter().find(|task| task.name == name)
    }

    pub(crate) fn has_adopted(&self, process: &Identity) -> bool {
        self.adopted.iter().any(|adopted| adopted.is(process))
    }

    /// For the allocation of an adoption: what stopping it does.
    pub(crate) fn loss_of_adopted(&self) -> Option<String> {
        let main = self.adopted.first()?.pid;
        Some(format!(
            "the adopted pid {main} ends with {}; `opsctl release --pid {main}` would leave it running",
            self.job
        ))
    }

    /// `run/running`
    pub fn status(&self) -> String {
        format!("{}/{}", self.desired_status, self.client_status)
    }
}

/// A task of an allocation: its state, and what diagnosis needs of its definition.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct TaskStatus {
    pub name: String,
    pub driver: String,
    pub state: TaskState,
    pub failed: bool,
    pub restarts: u64,
    pub started: Option<Timestamp>,
    /// When it first became dead. Nomad may keep this when it starts the task again.
    #[serde(default)]
    pub finished: Option<Timestamp>,
    /// When it ends, the other tasks are stopped.
    #[serde(default)]
    pub is_leader: bool,
    /// `prestart`, `poststart` or `poststop`; `None` for a main task.
    pub hook: Option<String>,
    /// Its hook only says when it starts: it runs on beside the main tasks.
    #[serde(default)]
    pub is_sidecar: bool,
    /// Its schedule, or an operator, keeps it from running just now.
    #[serde(default)]
    pub is_paused: bool,
    /// As the job asks. The client may shorten the timeout: see `Observation::stop_policy`.
    pub stop: StopPolicy,
    /// The job sets `kill_signal`. Without it a container gets its image's stop signal, if it has one.
    #[serde(default)]
    pub has_kill_signal: bool,
    /// The job turns off the collection of its logs.
    #[serde(default)]
    pub discards_logs: bool,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub restart: Option<RestartPolicy>,
    pub shutdown_delay: Duration,
    pub memory_mb: u64,
    /// What it reserves: whole cores if there are any, or else MHz.
    #[serde(default)]
    pub cores: u64,
    #[serde(default)]
    pub cpu_mhz: u64,
    /// Oldest first. Nomad keeps ten.
    pub events: Vec<TaskEvent>,
}

impl Default for TaskStatus {
    fn default() -> Self {
        Self {
            name: String::new(),
            driver: "raw_exec".to_owned(),
            state: TaskState::Pending,
            failed: false,
            restarts: 0,
            started: None,
            finished: None,
            is_leader: false,
            hook: None,
            is_sidecar: false,
            is_paused: false,
            stop: StopPolicy::default(),
            has_kill_signal: false,
            discards_logs: false,
            restart: None,
            shutdown_delay: Duration::ZERO,
            memory_mb: 0,
            cores: 0,
            cpu_mhz: 0,
            events: Vec::new(),
        }
    }
}

impl TaskStatus {
    pub fn has_executor(&self) -> bool {
        matches!(&*self.driver, "raw_exec" | "opsctl" | "exec" | "java" | "qemu")
    }

    /// Whether its executor gives it a root and a PID namespace of its own.
    pub(crate) fn is_isolated(&self) -> bool {
        matches!(&*self.driver, "exec" | "java")
    }

    pub fn engine(&self) -> Option<EngineKind> {
        EngineKind::of_driver(&self.driver)
    }

    /// When a dead task ended. It can get more events after that.
    pub(crate) fn ended(&self) -> Option<Timestamp> {
        let finished = self.finished.filter(|_| self.finished >= self.started);
        finished.or(self.events.last().map(|event| event.time))
    }

    /// A list of a whole cluster or job has each task's state, but not its definition.
    pub(crate) fn is_defined(&self) -> bool {
        !self.driver.is_empty()
    }

    pub(crate) fn has_hook(&self, hook: &str) -> bool {
        self.hook.as_deref() == Some(hook)
    }
}

/// How a task asks to be stopped.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct StopPolicy {
    pub signal: Signal,
    /// How long after `signal` it is killed outright.
    pub timeout: Duration,
}

impl StopPolicy {
    /// The default of the container drivers.
    pub(crate) const FOR_CONTAINERS: Self =
        Self { signal: Signal::Term, timeout: Duration::from_secs(5) };
}

/// Nomad's default.
impl Default for StopPolicy {
    fn default() -> Self {
        Self { signal: Signal::Int, timeout: Duration::from_secs(5) }
    }
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct TaskEvent {
    pub time: Timestamp,
    /// `Started`, `Terminated`, `Restarting` and so on.
    pub kind: String,
    pub message: String,
    /// Set if it reports how the task has ended.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub cause: Option<Cause>,
}

impl TaskEvent {
    /// Whether a try has failed before the task's program ran. `Task hook failed` does not tell,
    /// since Nomad also sends it for a task that runs on, as when a template's script fails.
    pub(crate) fn is_failed_start(&self) -> bool {
        matches!(
            &*self.kind,
            "Driver Failure" | "Failed Artifact Download" | "Failed Validation" | "Setup Failure"
        )
    }
}
