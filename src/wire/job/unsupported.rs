//! Nomad's settings that the embedded agent does not implement.
//!
//! A setting is an error where a task would behave differently without it, and a warning where it
//! only concerns a cluster.

use serde_json::Value;

use super::Level;

pub(super) struct Unsupported {
    pub key: &'static str,
    /// `None` for keys that Nomad's servers set, and for settings that can have no effect here.
    level: Option<Level>,
    /// The name in a job file.
    word: &'static str,
    why: &'static str,
    /// The default that Nomad fills in, as JSON. It is accepted, since the author did not ask for
    /// it.
    default: &'static str,
}

impl Unsupported {
    pub(super) fn judge(&self, value: &Value) -> Option<(Level, String)> {
        let default = serde_json::from_str(self.default).unwrap_or(Value::Null);
        let level = self.level.filter(|_| !is_default(value, &default))?;
        let Self { word, why, .. } = self;
        let message = match level {
            Level::Error => format!("`{word}` is not supported by the embedded agent: {why}"),
            Level::Warning => format!("`{word}` is ignored: {why}"),
        };
        Some((level, message))
    }

    const fn unless(self, default: &'static str) -> Self {
        Self { default, ..self }
    }
}

/// Whether this is how Go writes a value that was never set. `{}` is not: it is a block.
pub(crate) fn is_blank(value: &Value) -> bool {
    match value {
        Value::Null => true,
        Value::Bool(flag) => !flag,
        Value::Number(number) => number.as_u64() == Some(0),
        Value::String(text) => text.is_empty(),
        Value::Array(items) => items.is_empty(),
        Value::Object(_) => false,
    }
}

fn is_default(value: &Value, default: &Value) -> bool {
    match (value, default) {
        (Value::Object(members), Value::Object(_)) => {
            members.iter().all(|(key, member)| is_default(member, &default[key]))
        }
        _ => is_blank(value) || value == default,
    }
}

const fn error(key: &'static str, word: &'static str, why: &'static str) -> Unsupported {
    Unsupported { key, level: Some(Level::Error), word, why, default: "" }
}

const fn warning(key: &'static str, word: &'static str, why: &'static str) -> Unsupported {
    Unsupported { key, level: Some(Level::Warning), word, why, default: "" }
}

const fn harmless(key: &'static str) -> Unsupported {
    Unsupported { key, level: None, word: "", why: "", default: "" }
}

const ONE_NODE: &str = "there is only one node";
const NO_SERVERS: &str = "there are no servers to disconnect from";
const NO_CONSUL: &str = "there is no Consul";
const NO_VAULT: &str = "there is no Vault";
const NO_IDENTITY: &str = "tasks get no workload identity";
const HOST_NETWORK: &str = "tasks use the host's network";
const HOST_FILES: &str = "tasks see the host's files; use a path";

const AFFINITY: Unsupported = warning("Affinities", "affinity", ONE_NODE);
const SPREAD: Unsupported = warning("Spreads", "spread", ONE_NODE);
const MIGRATE: Unsupported = warning("Migrate", "migrate", ONE_NODE).unless(
    r#"{"MaxParallel": 1, "HealthCheck": "checks",
        "MinHealthyTime": 10000000000, "HealthyDeadline": 300000000000}"#,
);
const CONSUL: Unsupported =
    warning("Consul", "consul", NO_CONSUL).unless(r#"{"Cluster": "default"}"#);
const VAULT: Unsupported = error("Vault", "vault", NO_VAULT);
const SECRETS: Unsupported = error("Secrets", "secret", "there is no secret store");

pub(super) const JOB: &[Unsupported] = &[
    error("ParameterizedJob", "parameterized", "use variables"),
    error("Payload", "Payload", "jobs cannot be dispatched"),
    error("Stop", "Stop", "remove it to run the job, or use `opsctl job stop`"),
    SECRETS,
    VAULT,
    AFFINITY,
    SPREAD,
    MIGRATE,
    warning("Region", "region", ONE_NODE).unless(r#""global""#),
    warning("Multiregion", "multiregion", ONE_NODE),
    warning("NodePool", "node_pool", ONE_NODE).unless(r#""default""#),
    warning("AllAtOnce", "all_at_once", ONE_NODE),
    warning("UI", "ui", "there is no web UI"),
    // The `nomad` command copies these four from its environment.
    warning("ConsulToken", "consul_token", NO_CONSUL),
    warning("ConsulNamespace", "ConsulNamespace", NO_CONSUL),
    warning("VaultToken", "vault_token", NO_VAULT),
    warning("VaultNamespace", "VaultNamespace", NO_VAULT),
    harmless("CreateIndex"),
    harmless("DispatchIdempotencyToken"),
    harmless("Dispatched"),
    harmless("JobModifyIndex"),
    harmless("ModifyIndex"),
    harmless("NomadTokenID"),
    harmless("ParentID"),
    harmless("Stable"),
    harmless("Status"),
    harmless("StatusDescription"),
    harmless("SubmitTime"),
    harmless("Version"),
    harmless("VersionTag"),
];

pub(super) const GROUP: &[Unsupported] = &[
    error("Volumes", "volume", HOST_FILES).unless("{}"),
    SECRETS,
    VAULT,
    AFFINITY,
    SPREAD,
    MIGRATE,
    CONSUL,
    warning("Scaling", "scaling", "there is no autoscaler"),
    warning("Disconnect", "disconnect", NO_SERVERS),
    warning("MaxClientDisconnect", "max_client_disconnect", NO_SERVERS),
    warning("StopAfterClientDisconnect", "stop_after_client_disconnect", NO_SERVERS),
    warning("PreventRescheduleOnLost", "prevent_reschedule_on_lost", NO_SERVERS),
];

pub(super) const DISK: &[Unsupported] = &[
    error("Sticky", "sticky", "each allocation starts with an empty folder"),
    error("Migrate", "migrate", "each allocation starts with an empty folder"),
    warning("SizeMB", "size", "disk space is not accounted for").unless("300"),
];

pub(super) const NETWORK: &[Unsupported] = &[
    error("Mode", "mode", HOST_NETWORK).unless(r#""host""#),
    error("Hostname", "hostname", HOST_NETWORK),
    error("DNS", "dns", HOST_NETWORK),
    error("CNI", "cni", HOST_NETWORK),
    warning("MBits", "mbits", "bandwidth is not accounted for"),
];

pub(super) const PORT: &[Unsupported] = &[
    error("HostNetwork", "host_network", "the node has one network").unless(r#""default""#),
    error("IgnoreCollision", "ignore_collision", "a port belongs to one allocation"),
];

pub(super) const UPDATE: &[Unsupported] = &[
    error("Canary", "canary", "an update would replace allocations without waiting for promotion"),
    warning("AutoPromote", "auto_promote", "there are no canaries"),
    warning("Stagger", "stagger", ONE_NODE).unless("30000000000"),
];

// Templates are rendered at every start.
pub(super) const RESTART: &[Unsupported] = &[harmless("RenderTemplates")];
pub(super) const TEMPLATE: &[Unsupported] = &[
    error("Uid", "uid", "the file belongs to the task's user").unless("-1"),
    error("Gid", "gid", "the file belongs to the task's user").unless("-1"),
    // These are left unread only for a template without actions, which never changes.
    harmless("ChangeMode"),
    harmless("ChangeScript"),
    harmless("ChangeSignal"),
    harmless("ErrMissingKey"),
    harmless("Once"),
    harmless("RightDelim"),
    harmless("Splay"),
    harmless("VaultGrace"),
    harmless("Wait"),
];

// What is downloaded always belongs to the task's user.
pub(super) const ARTIFACT: &[Unsupported] = &[harmless("Chown")];

pub(super) const TASK: &[Unsupported] = &[
    error("CSIPluginConfig", "csi_plugin", HOST_FILES),
    error("DispatchPayload", "dispatch_payload", "jobs cannot be dispatched"),
    error("Identities", "identity", NO_IDENTITY),
    error("Identity", "identity", NO_IDENTITY)
        .unless(r#"{"Name": "default", "Audience": ["nomadproject.io"]}"#),
    error("Kind", "kind", NO_CONSUL),
    error("Schedule", "schedule", "tasks are never paused"),
    SECRETS,
    error("VolumeMounts", "volume_mount", HOST_FILES),
    VAULT,
    AFFINITY,
    CONSUL,
    warning("Actions", "action", "use `opsctl alloc exec`"),
    warning("ScalingPolicies", "scaling", "there is no autoscaler"),
];

pub(super) const CONFIG: &[Unsupported] = &[
    error("cgroup_v1_override", "cgroup_v1_override", "each run has a cgroup of its own"),
    error("cgroup_v2_override", "cgroup_v2_override", "each run has a cgroup of its own"),
    error("denied_envvars", "denied_envvars", "start the command through `env -u`"),
    error("oom_score_adj", "oom_score_adj", "start the command through `choom`"),
];

pub(super) const RESOURCES: &[Unsupported] = &[
    error("Cores", "cores", "tasks are not pinned to cores"),
    error("Devices", "device", "devices are not assigned"),
    error("NUMA", "numa", "tasks are not pinned to cores"),
    warning("DiskMB", "disk", "disk space is not accounted for"),
    warning("IOPS", "iops", "disk use is not accounted for"),
    warning("SecretsMB", "secrets", "the secrets folder has no size of its own"),
];
