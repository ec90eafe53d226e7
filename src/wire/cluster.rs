//! The lists of a cluster's servers and nodes.

use std::collections::BTreeMap;

use serde::Deserialize;

use super::lenient::{nonempty, or_default};
use crate::model::{self, NodeId};

/// The answer to `agent/members`. A client passes the question on to one of its servers.
#[derive(Deserialize)]
#[serde(rename_all = "PascalCase")]
pub struct Members {
    server_region: String,
    #[serde(deserialize_with = "or_default")]
    members: Vec<Member>,
}

#[derive(Deserialize)]
#[serde(rename_all = "PascalCase")]
struct Member {
    name: String,
    status: String,
    tags: Tags,
}

#[derive(Deserialize)]
struct Tags {
    region: String,
    build: String,
}

impl Members {
    /// Of the live servers of the region that answered, by name.
    pub(crate) fn versions(self) -> BTreeMap<String, String> {
        let serves = |it: &Member| it.status == "alive" && it.tags.region == self.server_region;
        self.members.into_iter().filter(serves).map(|it| (it.name, it.tags.build)).collect()
    }
}

/// The part of `agent/self` that only a server has.
#[derive(Deserialize)]
pub struct Role {
    stats: RoleStats,
}

#[derive(Deserialize)]
struct RoleStats {
    raft: Option<serde::de::IgnoredAny>,
}

impl Role {
    pub(crate) fn is_server(&self) -> bool {
        self.stats.raft.is_some()
    }
}

#[derive(Deserialize)]
#[serde(rename_all = "PascalCase")]
pub struct NodeListing {
    #[serde(rename = "ID")]
    id: NodeId,
    name: String,
    datacenter: String,
    node_pool: Option<String>,
    node_class: Option<String>,
    /// Only in the list: one node's own record has it among its attributes.
    #[serde(default)]
    version: String,
    status: String,
    scheduling_eligibility: String,
    #[serde(default)]
    drain: bool,
    #[serde(default, deserialize_with = "or_default")]
    drivers: BTreeMap<String, Driver>,
    #[serde(default, deserialize_with = "or_default")]
    host_volumes: BTreeMap<String, serde::de::IgnoredAny>,
}

#[derive(Deserialize)]
#[serde(rename_all = "PascalCase")]
struct Driver {
    healthy: bool,
}

impl From<NodeListing> for model::NodeListing {
    fn from(wire: NodeListing) -> Self {
        Self {
            id: wire.id,
            name: wire.name,
            datacenter: wire.datacenter,
            pool: nonempty(wire.node_pool).unwrap_or_else(|| "default".to_owned()),
            class: wire.node_class.unwrap_or_default(),
            version: wire.version,
            status: wire.status,
            eligible: wire.scheduling_eligibility == "eligible",
            draining: wire.drain,
            drivers: wire.drivers.into_iter().filter(|(_, it)| it.healthy).map(|it| it.0).collect(),
            host_volumes: wire.host_volumes.into_keys().collect(),
        }
    }
}
