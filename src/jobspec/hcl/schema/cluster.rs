//! The blocks that only concern a cluster. A job runs without them, but a typing error in one is named.

use super::Kind::{Flag, Free, LenientDuration, Many, Named, Number, One, Text, Texts};
use super::{Schema, Setting, closed};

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
    Setting("lost_after", "LostAfter", LenientDuration),
    Setting("reconcile", "Reconcile", Text),
    Setting("replace", "Replace", Flag),
    Setting("stop_on_client_after", "StopOnClientAfter", LenientDuration),
]);

pub(super) const MIGRATE: Schema = closed(&[
    Setting("health_check", "HealthCheck", Text),
    Setting("healthy_deadline", "HealthyDeadline", LenientDuration),
    Setting("max_parallel", "MaxParallel", Number),
    Setting("min_healthy_time", "MinHealthyTime", LenientDuration),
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

pub(super) const SPREAD: Schema = closed(&[
    Setting("attribute", "Attribute", Text),
    Setting("target", "SpreadTarget", Named(TARGET, "Value")),
    Setting("weight", "Weight", Number),
]);

const TARGET: Schema = closed(&[Setting("percent", "Percent", Number)]);

pub(super) const UI: Schema =
    closed(&[Setting("description", "Description", Text), Setting("link", "Links", Many(LINK))]);

const LINK: Schema = closed(&[Setting("label", "Label", Text), Setting("url", "URL", Text)]);
