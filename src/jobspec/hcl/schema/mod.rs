//! The settings of a job file, and the keys that Nomad's JSON has for them.
//!
//! Settings that the embedded agent lacks are listed too. `wire::job` refuses or ignores them.

mod cluster;
mod service;

/// A setting's name in HCL, its key in JSON, and what it holds.
pub(super) struct Setting(pub &'static str, pub &'static str, pub Kind);

#[derive(Clone, Copy)]
pub(super) enum Kind {
    Text,
    Texts,
    Number,
    Flag,
    Duration,
    /// The job runs whatever its value, so a bare number is no error here.
    LenientDuration,
    /// `version = ">= 1"` is short for an `operator` and a `value`; this is the key of the value.
    Operator,
    /// Arbitrary keys, written as a block or as a map.
    Free,
    /// A block that appears once.
    One(Schema),
    Many(Schema),
    /// Blocks with one label each, which goes under this key.
    Named(Schema, &'static str),
    /// A task directly in a job, which gets a group of its own name.
    LoneTask,
}

#[derive(Clone, Copy)]
pub(super) struct Schema {
    pub settings: &'static [Setting],
    /// Unlisted settings are passed through, because the block is free or is refused as a whole.
    pub open: bool,
}

use Kind::{Duration, Flag, Free, LoneTask, Many, Named, Number, One, Operator, Text, Texts};

pub(super) const fn closed(settings: &'static [Setting]) -> Schema {
    Schema { settings, open: false }
}

pub(super) const ANY: Schema = Schema { settings: &[], open: true };

const AFFINITY: Setting = Setting("affinity", "Affinities", Many(cluster::AFFINITY));
const CONSTRAINTS: Setting = Setting("constraint", "Constraints", Many(CONSTRAINT));
const CONSUL: Setting = Setting("consul", "Consul", One(cluster::CONSUL));
const META: Setting = Setting("meta", "Meta", Free);
const MIGRATE: Setting = Setting("migrate", "Migrate", One(cluster::MIGRATE));
const RESTART_POLICY: Setting = Setting("restart", "RestartPolicy", One(RESTART));
const SERVICES: Setting = Setting("service", "Services", Many(service::SERVICE));
const SHUTDOWN_DELAY: Setting = Setting("shutdown_delay", "ShutdownDelay", Duration);
const SPREAD: Setting = Setting("spread", "Spreads", Many(cluster::SPREAD));
const UPDATE_POLICY: Setting = Setting("update", "Update", One(UPDATE));
const VAULT: Setting = Setting("vault", "Vault", One(ANY));
const SECRETS: Setting = Setting("secret", "Secrets", Many(ANY));

pub(super) const JOB: Schema = closed(&[
    Setting("all_at_once", "AllAtOnce", Flag),
    Setting("consul_token", "ConsulToken", Text),
    Setting("datacenters", "Datacenters", Texts),
    Setting("group", "TaskGroups", Named(GROUP, "Name")),
    Setting("id", "ID", Text),
    Setting("multiregion", "Multiregion", One(cluster::MULTIREGION)),
    Setting("name", "Name", Text),
    Setting("namespace", "Namespace", Text),
    Setting("node_pool", "NodePool", Text),
    Setting("parameterized", "ParameterizedJob", One(ANY)),
    Setting("periodic", "Periodic", One(PERIODIC)),
    Setting("priority", "Priority", Number),
    Setting("region", "Region", Text),
    Setting("reschedule", "Reschedule", One(RESCHEDULE)),
    Setting("task", "TaskGroups", LoneTask),
    Setting("type", "Type", Text),
    Setting("ui", "UI", One(cluster::UI)),
    Setting("vault_token", "VaultToken", Text),
    AFFINITY,
    CONSTRAINTS,
    META,
    MIGRATE,
    SECRETS,
    SPREAD,
    UPDATE_POLICY,
    VAULT,
]);

const GROUP: Schema = closed(&[
    Setting("count", "Count", Number),
    Setting("disconnect", "Disconnect", One(cluster::DISCONNECT)),
    Setting("ephemeral_disk", "EphemeralDisk", One(DISK)),
    Setting("max_client_disconnect", "MaxClientDisconnect", Duration),
    Setting("max_run_duration", "MaxRunDuration", Duration),
    Setting("network", "Networks", Many(NETWORK)),
    Setting("prevent_reschedule_on_lost", "PreventRescheduleOnLost", Flag),
    Setting("reschedule", "ReschedulePolicy", One(RESCHEDULE)),
    Setting("scaling", "Scaling", One(cluster::SCALING)),
    Setting("stop_after_client_disconnect", "StopAfterClientDisconnect", Duration),
    Setting("task", "Tasks", Named(TASK, "Name")),
    Setting("volume", "Volumes", Many(ANY)),
    AFFINITY,
    CONSTRAINTS,
    CONSUL,
    META,
    MIGRATE,
    RESTART_POLICY,
    SECRETS,
    SERVICES,
    SHUTDOWN_DELAY,
    SPREAD,
    UPDATE_POLICY,
    VAULT,
]);

pub(super) const TASK: Schema = closed(&[
    Setting("action", "Actions", Named(ACTION, "Name")),
    Setting("artifact", "Artifacts", Many(ARTIFACT)),
    Setting("config", "Config", Free),
    Setting("csi_plugin", "CSIPluginConfig", One(ANY)),
    Setting("dispatch_payload", "DispatchPayload", One(ANY)),
    Setting("driver", "Driver", Text),
    Setting("env", "Env", Free),
    Setting("identity", "Identities", Many(ANY)),
    Setting("kill_signal", "KillSignal", Text),
    Setting("kill_timeout", "KillTimeout", Duration),
    Setting("kind", "Kind", Text),
    Setting("leader", "Leader", Flag),
    Setting("lifecycle", "Lifecycle", One(LIFECYCLE)),
    Setting("logs", "LogConfig", One(LOGS)),
    Setting("resources", "Resources", One(RESOURCES)),
    Setting("scaling", "ScalingPolicies", Named(cluster::SCALING, "Resource")),
    Setting("schedule", "Schedule", One(ANY)),
    Setting("template", "Templates", Many(TEMPLATE)),
    Setting("user", "User", Text),
    Setting("volume_mount", "VolumeMounts", Many(ANY)),
    AFFINITY,
    CONSTRAINTS,
    CONSUL,
    META,
    RESTART_POLICY,
    SECRETS,
    SERVICES,
    SHUTDOWN_DELAY,
    VAULT,
]);

const ACTION: Schema =
    closed(&[Setting("args", "Args", Texts), Setting("command", "Command", Text)]);

const ARTIFACT: Schema = closed(&[
    Setting("chown", "Chown", Flag),
    Setting("destination", "RelativeDest", Text),
    Setting("headers", "GetterHeaders", Free),
    Setting("insecure", "GetterInsecure", Flag),
    Setting("mode", "GetterMode", Text),
    Setting("options", "GetterOptions", Free),
    Setting("source", "GetterSource", Text),
]);

const CHANGE_SCRIPT: Schema = closed(&[
    Setting("args", "Args", Texts),
    Setting("command", "Command", Text),
    Setting("fail_on_error", "FailOnError", Flag),
    Setting("run_on_first_render", "RunOnFirstRender", Flag),
    Setting("timeout", "Timeout", Duration),
]);

const CONSTRAINT: Schema = closed(&[
    Setting("attribute", "LTarget", Text),
    Setting("distinct_hosts", "RTarget", Operator),
    Setting("distinct_property", "LTarget", Operator),
    Setting("operator", "Operand", Text),
    Setting("regexp", "RTarget", Operator),
    Setting("semver", "RTarget", Operator),
    Setting("set_contains", "RTarget", Operator),
    Setting("set_contains_all", "RTarget", Operator),
    Setting("set_contains_any", "RTarget", Operator),
    Setting("value", "RTarget", Text),
    Setting("version", "RTarget", Operator),
]);

const DISK: Schema = closed(&[
    Setting("migrate", "Migrate", Flag),
    Setting("size", "SizeMB", Number),
    Setting("sticky", "Sticky", Flag),
]);

const LIFECYCLE: Schema =
    closed(&[Setting("hook", "Hook", Text), Setting("sidecar", "Sidecar", Flag)]);

const LOGS: Schema = closed(&[
    Setting("disabled", "Disabled", Flag),
    Setting("enabled", "Enabled", Flag),
    Setting("max_file_size", "MaxFileSizeMB", Number),
    Setting("max_files", "MaxFiles", Number),
]);

const NETWORK: Schema = closed(&[
    Setting("cni", "CNI", One(ANY)),
    Setting("dns", "DNS", One(ANY)),
    Setting("hostname", "Hostname", Text),
    Setting("mbits", "MBits", Number),
    Setting("mode", "Mode", Text),
    // `wire::job` tells a static port by its number, whichever list it is in.
    Setting("port", "DynamicPorts", Named(PORT, "Label")),
]);

const PERIODIC: Schema = closed(&[
    Setting("cron", "Spec", Text),
    Setting("crons", "Specs", Texts),
    Setting("enabled", "Enabled", Flag),
    Setting("prohibit_overlap", "ProhibitOverlap", Flag),
    Setting("time_zone", "TimeZone", Text),
]);

const PORT: Schema = closed(&[
    Setting("host_network", "HostNetwork", Text),
    Setting("ignore_collision", "IgnoreCollision", Flag),
    Setting("static", "Value", Number),
    Setting("to", "To", Number),
]);

const RESCHEDULE: Schema = closed(&[
    Setting("attempts", "Attempts", Number),
    Setting("delay", "Delay", Duration),
    Setting("delay_function", "DelayFunction", Text),
    Setting("interval", "Interval", Duration),
    Setting("max_delay", "MaxDelay", Duration),
    Setting("unlimited", "Unlimited", Flag),
]);

const RESOURCES: Schema = closed(&[
    Setting("cores", "Cores", Number),
    Setting("cpu", "CPU", Number),
    Setting("device", "Devices", Many(ANY)),
    Setting("disk", "DiskMB", Number),
    Setting("iops", "IOPS", Number),
    Setting("memory", "MemoryMB", Number),
    Setting("memory_max", "MemoryMaxMB", Number),
    Setting("network", "Networks", Many(NETWORK)),
    Setting("numa", "NUMA", One(ANY)),
    Setting("secrets", "SecretsMB", Number),
]);

const RESTART: Schema = closed(&[
    Setting("attempts", "Attempts", Number),
    Setting("delay", "Delay", Duration),
    Setting("interval", "Interval", Duration),
    Setting("mode", "Mode", Text),
    Setting("render_templates", "RenderTemplates", Flag),
]);

const TEMPLATE: Schema = closed(&[
    Setting("change_mode", "ChangeMode", Text),
    Setting("change_script", "ChangeScript", One(CHANGE_SCRIPT)),
    Setting("change_signal", "ChangeSignal", Text),
    Setting("data", "EmbeddedTmpl", Text),
    Setting("destination", "DestPath", Text),
    Setting("env", "Envvars", Flag),
    Setting("error_on_missing_key", "ErrMissingKey", Flag),
    Setting("gid", "Gid", Number),
    Setting("left_delimiter", "LeftDelim", Text),
    Setting("once", "Once", Flag),
    Setting("perms", "Perms", Text),
    Setting("right_delimiter", "RightDelim", Text),
    Setting("source", "SourcePath", Text),
    Setting("splay", "Splay", Duration),
    Setting("uid", "Uid", Number),
    Setting("vault_grace", "VaultGrace", Duration),
    Setting("wait", "Wait", One(WAIT)),
]);

const UPDATE: Schema = closed(&[
    Setting("auto_promote", "AutoPromote", Flag),
    Setting("auto_revert", "AutoRevert", Flag),
    Setting("canary", "Canary", Number),
    Setting("health_check", "HealthCheck", Text),
    Setting("healthy_deadline", "HealthyDeadline", Duration),
    Setting("max_parallel", "MaxParallel", Number),
    Setting("min_healthy_time", "MinHealthyTime", Duration),
    Setting("progress_deadline", "ProgressDeadline", Duration),
    Setting("stagger", "Stagger", Duration),
]);

const WAIT: Schema = closed(&[
    Setting("max", "Max", Kind::LenientDuration),
    Setting("min", "Min", Kind::LenientDuration),
]);
