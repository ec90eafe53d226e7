//! The answer to `agent/self`.

use serde::Deserialize;
use serde::de::IgnoredAny;

use super::lenient::{nonempty, or_default};
use crate::model::{self, AgentKind, NodeId, duration};

#[derive(Deserialize)]
pub struct AgentSelf {
    config: Config,
    #[serde(default, deserialize_with = "or_default")]
    stats: Stats,
    #[serde(rename = "Opsctl")]
    opsctl: Option<IgnoredAny>,
}

#[derive(Deserialize)]
#[serde(rename_all = "PascalCase")]
struct Config {
    version: Version,
    data_dir: Option<String>,
    #[serde(default, deserialize_with = "or_default")]
    client: Client,
    #[serde(rename = "ACL")]
    acl: Option<Acl>,
    #[serde(default)]
    leave_on_int: bool,
    #[serde(default)]
    leave_on_term: bool,
}

#[derive(Deserialize)]
#[serde(rename_all = "PascalCase")]
struct Version {
    version: String,
    version_prerelease: Option<String>,
    version_metadata: Option<String>,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "PascalCase")]
struct Client {
    alloc_dir: Option<String>,
    cgroup_parent: Option<String>,
    max_kill_timeout: Option<String>,
    drain: Option<Drain>,
}

#[derive(Deserialize)]
#[serde(rename_all = "PascalCase")]
struct Drain {
    deadline: Option<String>,
}

#[derive(Deserialize)]
#[serde(rename_all = "PascalCase")]
struct Acl {
    enabled: bool,
}

#[derive(Default, Deserialize)]
struct Stats {
    client: Option<ClientStats>,
}

#[derive(Deserialize)]
struct ClientStats {
    node_id: NodeId,
    last_heartbeat: Option<String>,
    heartbeat_ttl: Option<String>,
}

impl From<AgentSelf> for model::Agent {
    fn from(AgentSelf { config, stats, opsctl }: AgentSelf) -> Self {
        let span = |text: &Option<String>| duration::parse(text.as_deref()?).ok();
        let Version { mut version, version_prerelease, version_metadata } = config.version;
        version.extend(nonempty(version_prerelease).map(|suffix| format!("-{suffix}")));
        version.extend(nonempty(version_metadata).map(|suffix| format!("+{suffix}")));
        let data_dir = nonempty(config.data_dir);
        let default_alloc_dir =
            || Some(format!("{}/alloc", data_dir.as_ref()?.trim_end_matches('/')));
        Self {
            kind: if opsctl.is_some() { AgentKind::Embedded } else { AgentKind::Nomad },
            version,
            alloc_dir: nonempty(config.client.alloc_dir).or_else(default_alloc_dir),
            data_dir,
            cgroup_parent: nonempty(config.client.cgroup_parent),
            max_kill_timeout: span(&config.client.max_kill_timeout),
            acls: config.acl.is_some_and(|acl| acl.enabled),
            out_of_touch: stats.client.as_ref().and_then(|client| {
                // The allowance is zero until the first heartbeat, when the silence is meaningless.
                let allowed = span(&client.heartbeat_ttl).filter(|allowed| !allowed.is_zero())?;
                span(&client.last_heartbeat).filter(|silence| *silence > allowed)
            }),
            node_id: stats.client.map(|client| client.node_id),
            drain_on_shutdown: config
                .client
                .drain
                .map(|drain| span(&drain.deadline).unwrap_or(std::time::Duration::from_hours(1))),
            leaves_on: [config.leave_on_int, config.leave_on_term],
        }
    }
}
