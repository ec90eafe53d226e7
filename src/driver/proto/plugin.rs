//! Messages about the plugin as a whole.

use std::collections::BTreeMap;

use prost::Message;

#[derive(Clone, PartialEq, Message)]
pub(in crate::driver) struct PluginInfo {
    /// 2 is a task driver.
    #[prost(int32, tag = 1)]
    pub kind: i32,
    #[prost(string, repeated, tag = 2)]
    pub api_versions: Vec<String>,
    #[prost(string, tag = 3)]
    pub version: String,
    #[prost(string, tag = 4)]
    pub name: String,
}

#[derive(Clone, PartialEq, Message)]
pub(in crate::driver) struct SchemaReply {
    #[prost(message, optional, tag = 1)]
    pub schema: Option<Schema>,
}

/// What a `config` block may hold. Exactly one field is set.
#[derive(Clone, PartialEq, Message)]
pub(in crate::driver) struct Schema {
    #[prost(message, optional, tag = 1)]
    pub object: Option<SchemaObject>,
    #[prost(message, optional, tag = 3)]
    pub attribute: Option<SchemaAttribute>,
}

#[derive(Clone, PartialEq, Message)]
pub(in crate::driver) struct SchemaObject {
    #[prost(btree_map = "string, message", tag = 1)]
    pub members: BTreeMap<String, Schema>,
}

#[derive(Clone, PartialEq, Message)]
pub(in crate::driver) struct SchemaAttribute {
    #[prost(string, tag = 1)]
    pub name: String,
    /// A type of HCL, such as `list(string)`.
    #[prost(string, tag = 2)]
    pub kind: String,
    #[prost(bool, tag = 3)]
    pub is_required: bool,
}

#[derive(Clone, PartialEq, Message)]
pub(in crate::driver) struct SetConfig {
    /// The `config` block, as MessagePack.
    #[prost(bytes, tag = 1)]
    pub settings: Vec<u8>,
    #[prost(message, optional, tag = 2)]
    pub agent: Option<AgentConfig>,
}

#[derive(Clone, PartialEq, Message)]
pub(in crate::driver) struct AgentConfig {
    #[prost(message, optional, tag = 1)]
    pub driver: Option<AgentDriverConfig>,
}

#[derive(Clone, PartialEq, Message)]
pub(in crate::driver) struct AgentDriverConfig {
    /// Nomad sends it from 1.7 on.
    #[prost(message, optional, tag = 3)]
    pub topology: Option<()>,
}

#[derive(Clone, PartialEq, Message)]
pub(in crate::driver) struct Capabilities {
    #[prost(message, optional, tag = 1)]
    pub features: Option<Features>,
}

#[derive(Clone, PartialEq, Message)]
pub(in crate::driver) struct Features {
    #[prost(bool, tag = 1)]
    pub sends_signals: bool,
    #[prost(bool, tag = 2)]
    pub has_exec: bool,
    /// 0 is the host's network, and 1 a namespace that Nomad makes for the group.
    #[prost(int32, repeated, tag = 4)]
    pub network_modes: Vec<i32>,
    /// 1: it supports none.
    #[prost(int32, tag = 6)]
    pub mounts: i32,
    #[prost(bool, tag = 8)]
    pub writes_logs_itself: bool,
}

#[derive(Clone, PartialEq, Message)]
pub(in crate::driver) struct Fingerprint {
    #[prost(btree_map = "string, message", tag = 1)]
    pub attributes: BTreeMap<String, Attribute>,
    /// A [`Health`].
    #[prost(int32, tag = 2)]
    pub health: i32,
    #[prost(string, tag = 3)]
    pub description: String,
}

#[derive(Clone, Copy)]
pub(in crate::driver) enum Health {
    Undetected = 0,
    Unhealthy = 1,
    Healthy = 2,
}

/// Exactly one field is set.
#[derive(Clone, PartialEq, Message)]
pub(in crate::driver) struct Attribute {
    #[prost(string, optional, tag = 3)]
    pub text: Option<String>,
    #[prost(bool, optional, tag = 4)]
    pub flag: Option<bool>,
}

/// What gRPC sends beside an error's code and message.
#[derive(Clone, PartialEq, Message)]
pub(in crate::driver) struct ErrorDetails {
    #[prost(int32, tag = 1)]
    pub code: i32,
    #[prost(string, tag = 2)]
    pub message: String,
    #[prost(message, optional, tag = 3)]
    pub detail: Option<AnyMessage>,
}

#[derive(Clone, PartialEq, Message)]
pub(in crate::driver) struct AnyMessage {
    #[prost(string, tag = 1)]
    pub type_url: String,
    #[prost(bytes, tag = 2)]
    pub value: Vec<u8>,
}
