//! The lists of a cluster's servers and nodes.

use std::collections::BTreeMap;

use serde::Deserialize;

use super::lenient::or_default;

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
    pub fn versions(self) -> BTreeMap<String, String> {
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
    pub fn is_server(&self) -> bool {
        self.stats.raft.is_some()
    }
}
