//! The blocks that only concern a cluster. A job runs without them, but a typing error in one is named.

use super::Kind::{Flag, Free, Many, Named, Number, One, Text, Texts, UnusedDuration};
use super::{ANY, Schema, Setting, closed};

/// Nomad lets `version` and its like stand beside `operator` and `value`, so each has a key of its own.
pub(super) const AFFINITY: Schema = closed(&[
    Setting("attribute", "LTarget", Text),
    Setting("operator", "Operand", Text),
    Setting("regexp", "regexp", Text),
    Setting("semver", "semver", Text),
    Setting("set_contains", "set_contains", Text),
    Setting("set_contains_all", "set_contains_all", Text),
    Setting("set_contains_any", "set_contains_any", Text),
    Setting("value", "RTarget", Text),
    Setting("version", "version", Text),
    Setting("weight", "Weight", Number),
]);

pub(super) const CONSUL: Schema = closed(&[
    Setting("cluster", "Cluster", Text),
    Setting("namespace", "Namespace", Text),
    Setting("partition", "Partition", Text),
]);

pub(super) const DISCONNECT: Schema = closed(&[
    Setting("lost_after", "LostAfter", UnusedDuration),
    Setting("reconcile", "Reconcile", Text),
    Setting("replace", "Replace", Flag),
    Setting("stop_on_client_after", "StopOnClientAfter", UnusedDuration),
]);

pub(super) const MIGRATE: Schema = closed(&[
    Setting("health_check", "HealthCheck", Text),
    Setting("healthy_deadline", "HealthyDeadline", UnusedDuration),
    Setting("max_parallel", "MaxParallel", Number),
    Setting("min_healthy_time", "MinHealthyTime", UnusedDuration),
]);

pub(super) const MULTIREGION: Schema = closed(&[
    Setting("region", "Regions", Named(REGION, "Name")),
    Setting("strategy", "Strategy", One(STRATEGY)),
]);

const REGION: Schema = closed(&[
    Setting("count", "Count", Number),
    Setting("datacenters", "Datacenters", Texts),
    Setting("meta", "Meta", Free),
    Setting("node_pool", "NodePool", Text),
]);

const STRATEGY: Schema = closed(&[
    Setting("max_parallel", "MaxParallel", Number),
    Setting("on_failure", "OnFailure", Text),
]);

pub(super) const SCALING: Schema = closed(&[
    Setting("enabled", "Enabled", Flag),
    Setting("max", "Max", Number),
    Setting("min", "Min", Number),
    Setting("policy", "Policy", Free),
    Setting("type", "Type", Text),
]);

pub(super) const SERVICE: Schema = closed(&[
    Setting("address", "Address", Text),
    Setting("address_mode", "AddressMode", Text),
    Setting("canary_meta", "CanaryMeta", Free),
    Setting("canary_tags", "CanaryTags", Texts),
    Setting("check", "Checks", Many(CHECK)),
    Setting("check_restart", "CheckRestart", One(ANY)),
    Setting("cluster", "Cluster", Text),
    Setting("connect", "Connect", One(ANY)),
    Setting("enable_tag_override", "EnableTagOverride", Flag),
    Setting("identity", "Identity", One(ANY)),
    Setting("kind", "Kind", Text),
    Setting("meta", "Meta", Free),
    Setting("name", "Name", Text),
    Setting("on_update", "OnUpdate", Text),
    Setting("port", "PortLabel", Text),
    Setting("provider", "Provider", Text),
    Setting("tagged_addresses", "TaggedAddresses", Free),
    Setting("tags", "Tags", Texts),
    Setting("task", "TaskName", Text),
    Setting("weights", "Weights", One(WEIGHTS)),
]);

const CHECK: Schema = closed(&[
    Setting("address_mode", "AddressMode", Text),
    Setting("advertise", "Advertise", Text),
    Setting("args", "Args", Texts),
    Setting("body", "Body", Text),
    Setting("check_restart", "CheckRestart", One(ANY)),
    Setting("command", "Command", Text),
    Setting("expose", "Expose", Flag),
    Setting("failures_before_critical", "FailuresBeforeCritical", Number),
    Setting("failures_before_warning", "FailuresBeforeWarning", Number),
    Setting("grpc_service", "GRPCService", Text),
    Setting("grpc_use_tls", "GRPCUseTLS", Flag),
    Setting("header", "Header", Free),
    Setting("initial_status", "InitialStatus", Text),
    Setting("interval", "Interval", UnusedDuration),
    Setting("method", "Method", Text),
    Setting("name", "Name", Text),
    Setting("notes", "Notes", Text),
    Setting("on_update", "OnUpdate", Text),
    Setting("path", "Path", Text),
    Setting("port", "PortLabel", Text),
    Setting("protocol", "Protocol", Text),
    Setting("success_before_passing", "SuccessBeforePassing", Number),
    Setting("task", "TaskName", Text),
    Setting("timeout", "Timeout", UnusedDuration),
    Setting("tls_server_name", "TLSServerName", Text),
    Setting("tls_skip_verify", "TLSSkipVerify", Flag),
    Setting("type", "Type", Text),
]);

const WEIGHTS: Schema =
    closed(&[Setting("passing", "Passing", Number), Setting("warning", "Warning", Number)]);

pub(super) const SPREAD: Schema = closed(&[
    Setting("attribute", "Attribute", Text),
    Setting("target", "SpreadTarget", Named(TARGET, "Value")),
    Setting("weight", "Weight", Number),
]);

const TARGET: Schema = closed(&[Setting("percent", "Percent", Number)]);

pub(super) const UI: Schema =
    closed(&[Setting("description", "Description", Text), Setting("link", "Links", Many(LINK))]);

const LINK: Schema = closed(&[Setting("label", "Label", Text), Setting("url", "URL", Text)]);
