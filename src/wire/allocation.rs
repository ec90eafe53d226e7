//! An allocation as the API sends it, reduced to what diagnosis reads.
//!
//! The job inside it holds the tasks' environment and templates, which may be secret. No field
//! here matches them, so they are dropped while the reply is parsed.

use std::collections::BTreeMap;
use std::time::Duration;

use jiff::Timestamp;
use serde::Deserialize;
use serde::de::IgnoredAny;
use serde_json::Value;

use super::lenient::{from_nanos, nonempty, or_default, set_time};
use super::plugin::discards_logs;
use crate::model::job::LogPolicy;
use crate::model::job::{RestartMode, RestartPolicy};
use crate::model::{
    self, AllocId, ClientStatus, DesiredStatus, EngineKind, NetworkMode, NodeId, Scheduler,
    StopPolicy,
};

/// The key in a job's `Meta` under which `adopt` lists the identities that the job keeps.
pub(crate) const ADOPTED: &str = "opsctl_adopted";
/// The key in a job's `Meta` under which `adopt` stores a [`model::AdoptedFrom`].
pub(crate) const ADOPTED_FROM: &str = "opsctl_adopted_from";

#[derive(Deserialize)]
#[serde(rename_all = "PascalCase")]
pub struct Allocation {
    #[serde(rename = "ID")]
    id: AllocId,
    name: String,
    namespace: String,
    #[serde(rename = "JobID")]
    job_id: String,
    /// Only in a list, where there is no `job`.
    job_version: Option<u64>,
    job_type: Option<Scheduler>,
    task_group: String,
    #[serde(rename = "NodeID", default)]
    node_id: NodeId,
    node_name: Option<String>,
    desired_status: DesiredStatus,
    client_status: ClientStatus,
    client_description: Option<String>,
    previous_allocation: Option<String>,
    next_allocation: Option<String>,
    reschedule_tracker: Option<IgnoredAny>,
    #[serde(rename = "FollowupEvalID")]
    followup: Option<String>,
    #[serde(default, deserialize_with = "or_default")]
    desired_transition: DesiredTransition,
    #[serde(rename = "DeploymentID")]
    deployment_id: Option<String>,
    #[serde(default, deserialize_with = "or_default")]
    deployment_status: DeploymentStatus,
    #[serde(default)]
    create_time: i64,
    #[serde(default)]
    modify_time: i64,
    #[serde(default, deserialize_with = "or_default")]
    job: Job,
    #[serde(default, deserialize_with = "or_default")]
    task_states: BTreeMap<String, TaskState>,
    #[serde(default, deserialize_with = "or_default")]
    allocated_resources: AllocatedResources,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "PascalCase")]
struct DeploymentStatus {
    canary: bool,
    healthy: Option<bool>,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "PascalCase")]
struct DesiredTransition {
    migrate: Option<bool>,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "PascalCase")]
struct AllocatedResources {
    shared: Option<SharedResources>,
}

#[derive(Default, Deserialize)]
#[serde(rename_all = "PascalCase")]
struct SharedResources {
    ports: Option<Vec<Port>>,
    networks: Option<Vec<Network>>,
}

#[derive(Deserialize)]
#[serde(rename_all = "PascalCase")]
pub(super) struct Network {
    mode: Option<String>,
    reserved_ports: Option<Vec<PortRequest>>,
    dynamic_ports: Option<Vec<PortRequest>>,
}

#[derive(Deserialize)]
#[serde(rename_all = "PascalCase")]
struct PortRequest {
    host_network: Option<String>,
}

impl Network {
    /// Whether a port asks for a named host network, which not every node has.
    pub(super) fn needs_host_network(&self) -> bool {
        let mut ports = [&self.reserved_ports, &self.dynamic_ports].into_iter().flatten().flatten();
        ports.any(|it| !matches!(it.host_network.as_deref(), None | Some("" | "default")))
    }

    pub(super) fn mode(&self) -> NetworkMode {
        match self.mode.as_deref() {
            None | Some("" | "host") => NetworkMode::Host,
            Some("none") => NetworkMode::None,
            Some("bridge") => NetworkMode::Bridge,
            Some(_) => NetworkMode::Cni,
        }
    }
}

#[derive(Deserialize)]
#[serde(rename_all = "PascalCase")]
struct Port {
    value: u16,
    /// 0 or -1 if the port is not mapped to another.
    #[serde(default)]
    to: i64,
    #[serde(rename = "HostIP")]
    host_ip: Option<String>,
}

impl From<Port> for model::PortMapping {
    fn from(Port { value, to, host_ip }: Port) -> Self {
        let to = u16::try_from(to).ok().filter(|&to| to > 0);
        Self { host_ip: host_ip.and_then(|it| it.parse().ok()), host: value, to }
    }
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "PascalCase")]
struct Job {
    r#type: Option<Scheduler>,
    version: Option<u64>,
    meta: Option<Meta>,
    task_groups: Option<Vec<Group>>,
}

#[derive(Default, Deserialize)]
struct Meta {
    opsctl_adopted: Option<String>,
    opsctl_adopted_from: Option<String>,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "PascalCase")]
struct Group {
    name: String,
    count: Option<u32>,
    shutdown_delay: Option<u64>,
    ephemeral_disk: Option<EphemeralDisk>,
    services: Option<Vec<Service>>,
    tasks: Option<Vec<Task>>,
}

#[derive(Deserialize)]
#[serde(rename_all = "PascalCase")]
struct Service {
    provider: Option<String>,
    checks: Option<Vec<IgnoredAny>>,
}

impl Group {
    fn has_checks(&self) -> bool {
        let of_tasks = self.tasks.iter().flatten().flat_map(|task| &task.services);
        let mut own = self.services.iter().chain(of_tasks).flatten();
        own.any(|it| {
            it.provider.as_deref() == Some("nomad") && it.checks.iter().flatten().count() > 0
        })
    }
}

#[derive(Deserialize)]
#[serde(rename_all = "PascalCase")]
struct EphemeralDisk {
    migrate: Option<bool>,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "PascalCase")]
struct Task {
    name: String,
    driver: String,
    leader: Option<bool>,
    kill_signal: Option<String>,
    kill_timeout: Option<u64>,
    shutdown_delay: Option<u64>,
    lifecycle: Option<Lifecycle>,
    resources: Option<Resources>,
    restart_policy: Option<Restart>,
    log_config: Option<LogConfig>,
    config: Option<DriverConfig>,
    services: Option<Vec<Service>>,
}

#[derive(Deserialize)]
#[serde(rename_all = "PascalCase")]
struct LogConfig {
    disabled: Option<bool>,
    max_files: Option<u32>,
    #[serde(rename = "MaxFileSizeMB")]
    max_file_size_mb: Option<u32>,
}

impl Allocation {
    pub(crate) fn log_policy(&self, task: &str) -> Option<LogPolicy> {
        let group = self.job.task_groups.iter().flatten().find(|it| it.name == self.task_group)?;
        let logs = group.tasks.iter().flatten().find(|it| it.name == task)?.log_config.as_ref()?;
        let (max_files, max_file_size_mb) = logs.max_files.zip(logs.max_file_size_mb)?;
        Some(LogPolicy { max_files, max_file_size_mb, disabled: logs.disabled == Some(true) })
    }
}

#[derive(Deserialize)]
struct DriverConfig {
    logging: Option<Value>,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "PascalCase")]
struct Restart {
    attempts: i64,
    interval: i64,
    delay: i64,
    mode: String,
}

impl From<Restart> for RestartPolicy {
    fn from(wire: Restart) -> Self {
        let span = |nanos: i64| Duration::from_nanos(nanos.try_into().unwrap_or(0));
        Self {
            attempts: wire.attempts.max(0).try_into().unwrap_or(u32::MAX),
            interval: span(wire.interval),
            delay: span(wire.delay),
            mode: if wire.mode == "delay" { RestartMode::Delay } else { RestartMode::Fail },
        }
    }
}

#[derive(Deserialize)]
#[serde(rename_all = "PascalCase")]
struct Lifecycle {
    hook: Option<String>,
    sidecar: Option<bool>,
}

#[derive(Deserialize)]
struct Resources {
    #[serde(rename = "MemoryMB")]
    memory_mb: Option<u64>,
    #[serde(rename = "MemoryMaxMB")]
    memory_max_mb: Option<i64>,
    #[serde(rename = "Cores")]
    cores: Option<u64>,
    #[serde(rename = "CPU")]
    cpu_mhz: Option<u64>,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "PascalCase")]
struct TaskState {
    state: Option<model::TaskState>,
    failed: bool,
    restarts: u64,
    started_at: Option<Timestamp>,
    finished_at: Option<Timestamp>,
    /// `scheduled_pause` or `force_pause` while it is paused.
    paused: Option<String>,
    events: Option<Vec<Event>>,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "PascalCase")]
struct Event {
    r#type: String,
    time: i64,
    display_message: Option<String>,
    exit_code: i32,
    signal: i32,
    details: Option<EventDetails>,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct EventDetails {
    oom_killed: String,
    exit_message: String,
}

impl Event {
    fn cause(&self) -> Option<model::Cause> {
        let is_oom_kill = self.details.as_ref().is_some_and(|it| it.oom_killed == "true");
        // When an executor dies, Nomad reports an exit with 0 or -1, although the task runs on.
        let is_error = self.details.as_ref().is_some_and(|it| !it.exit_message.is_empty());
        let status = match (self.signal, self.exit_code) {
            (signal @ 1.., _) => Some(model::ExitStatus::Signal(signal)),
            (_, -1) => None,
            (_, 0) if is_error => None,
            (_, code) => Some(model::ExitStatus::Code(code)),
        };
        (self.r#type == "Terminated").then_some(model::Cause { status, is_oom_kill, panic: None })
    }
}

impl From<Allocation> for model::Allocation {
    fn from(mut wire: Allocation) -> Self {
        let groups = wire.job.task_groups.unwrap_or_default();
        let group = groups.into_iter().find(|group| group.name == wire.task_group);
        let group = group.unwrap_or_default();
        let group_delay = Duration::from_nanos(group.shutdown_delay.unwrap_or(0));
        let (has_checks, mut tasks) = (group.has_checks(), Vec::new());
        for task in group.tasks.unwrap_or_default() {
            let state = wire.task_states.remove(&task.name).unwrap_or_default();
            tasks.push(task_status(task, state, group_delay));
        }
        for (name, state) in wire.task_states {
            tasks.push(task_status(Task { name, ..Task::default() }, state, group_delay));
        }
        let meta = wire.job.meta.unwrap_or_default();
        let adopted = meta.opsctl_adopted.unwrap_or_default();
        let SharedResources { ports, networks } =
            wire.allocated_resources.shared.unwrap_or_default();
        let ports = ports.unwrap_or_default();
        Self {
            id: wire.id,
            name: wire.name,
            namespace: wire.namespace,
            job: wire.job_id,
            group: wire.task_group,
            node_id: wire.node_id,
            node_name: nonempty(wire.node_name),
            scheduler: wire.job.r#type.or(wire.job_type).unwrap_or_default(),
            job_version: wire.job.version.or(wire.job_version).unwrap_or(0),
            count: group.count.unwrap_or(1),
            desired_status: wire.desired_status,
            client_status: wire.client_status,
            description: wire.client_description.unwrap_or_default(),
            canary: wire.deployment_status.canary,
            in_deployment: nonempty(wire.deployment_id).is_some()
                && wire.deployment_status.healthy.is_none(),
            has_health: wire.deployment_status.healthy.is_some(),
            is_migrating: wire.desired_transition.migrate == Some(true),
            was_rescheduled: wire.reschedule_tracker.is_some(),
            followup: nonempty(wire.followup),
            previous: nonempty(wire.previous_allocation).map(AllocId),
            next: nonempty(wire.next_allocation).map(AllocId),
            migrates_disk: group.ephemeral_disk.and_then(|disk| disk.migrate).unwrap_or(false),
            created: from_nanos(wire.create_time),
            modified: from_nanos(wire.modify_time),
            ports: ports.iter().map(|port| port.value).collect(),
            port_mappings: ports.into_iter().map(Into::into).collect(),
            network: networks.iter().flatten().next().map(Network::mode).unwrap_or_default(),
            tasks,
            has_checks,
            checks: Vec::new(),
            adopted_from: meta.opsctl_adopted_from.and_then(|it| serde_json::from_str(&it).ok()),
            adopted: adopted.split(' ').filter_map(|identity| identity.parse().ok()).collect(),
        }
    }
}

fn task_status(task: Task, state: TaskState, group_delay: Duration) -> model::TaskStatus {
    let usual = EngineKind::of_driver(&task.driver)
        .map_or_else(StopPolicy::default, |_| StopPolicy::FOR_CONTAINERS);
    let signal = task.kill_signal.and_then(|name| name.parse().ok());
    let logging = task.config.and_then(|config| config.logging);
    let memory_mb = |resources: Resources| {
        let ceiling = resources.memory_max_mb.and_then(|mb| u64::try_from(mb).ok());
        resources.memory_mb.max(ceiling)
    };
    let event = |event: Event| model::TaskEvent {
        cause: event.cause(),
        time: from_nanos(event.time),
        kind: event.r#type,
        message: event.display_message.unwrap_or_default(),
    };
    model::TaskStatus {
        name: task.name,
        driver: task.driver,
        state: state.state.unwrap_or(model::TaskState::Pending),
        failed: state.failed,
        restarts: state.restarts,
        started: set_time(state.started_at),
        finished: set_time(state.finished_at),
        is_leader: task.leader == Some(true),
        is_paused: state.paused.is_some_and(|it| it.ends_with("pause")),
        is_sidecar: task.lifecycle.as_ref().is_some_and(|it| it.sidecar == Some(true)),
        hook: task.lifecycle.and_then(|lifecycle| nonempty(lifecycle.hook)),
        stop: StopPolicy {
            signal: signal.unwrap_or(usual.signal),
            timeout: task.kill_timeout.map_or(usual.timeout, Duration::from_nanos),
        },
        has_kill_signal: signal.is_some(),
        discards_logs: task.log_config.is_some_and(|it| it.disabled == Some(true))
            || logging.is_some_and(|it| discards_logs(&it)),
        restart: task.restart_policy.map(Into::into),
        shutdown_delay: group_delay + Duration::from_nanos(task.shutdown_delay.unwrap_or(0)),
        cores: task.resources.as_ref().and_then(|it| it.cores).unwrap_or(0),
        cpu_mhz: task.resources.as_ref().and_then(|it| it.cpu_mhz).unwrap_or(0),
        memory_mb: task.resources.and_then(memory_mb).unwrap_or(0),
        events: state.events.into_iter().flatten().map(event).collect(),
    }
}
