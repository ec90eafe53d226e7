//! A service and its checks.

use super::Kind::{Duration, Flag, Free, LenientDuration, Many, Number, One, Text, Texts};
use super::{ANY, Schema, Setting, closed};

pub(super) const SERVICE: Schema = closed(&[
    Setting("address", "Address", Text),
    Setting("address_mode", "AddressMode", Text),
    Setting("canary_meta", "CanaryMeta", Free),
    Setting("canary_tags", "CanaryTags", Texts),
    Setting("check", "Checks", Many(CHECK)),
    Setting("check_restart", "CheckRestart", One(CHECK_RESTART)),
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
    Setting("check_restart", "CheckRestart", One(CHECK_RESTART)),
    Setting("command", "Command", Text),
    Setting("expose", "Expose", Flag),
    Setting("failures_before_critical", "FailuresBeforeCritical", Number),
    Setting("failures_before_warning", "FailuresBeforeWarning", Number),
    Setting("grpc_service", "GRPCService", Text),
    Setting("grpc_use_tls", "GRPCUseTLS", Flag),
    Setting("header", "Header", Free),
    Setting("initial_status", "InitialStatus", Text),
    Setting("interval", "Interval", LenientDuration),
    Setting("method", "Method", Text),
    Setting("name", "Name", Text),
    Setting("notes", "Notes", Text),
    Setting("on_update", "OnUpdate", Text),
    Setting("path", "Path", Text),
    Setting("port", "PortLabel", Text),
    Setting("protocol", "Protocol", Text),
    Setting("success_before_passing", "SuccessBeforePassing", Number),
    Setting("task", "TaskName", Text),
    Setting("timeout", "Timeout", LenientDuration),
    Setting("tls_server_name", "TLSServerName", Text),
    Setting("tls_skip_verify", "TLSSkipVerify", Flag),
    Setting("type", "Type", Text),
]);

const WEIGHTS: Schema =
    closed(&[Setting("passing", "Passing", Number), Setting("warning", "Warning", Number)]);

const CHECK_RESTART: Schema = closed(&[
    Setting("grace", "Grace", Duration),
    Setting("ignore_warnings", "IgnoreWarnings", Flag),
    Setting("limit", "Limit", Number),
]);
