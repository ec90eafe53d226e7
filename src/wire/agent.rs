//! The answer to `agent/self`.

use std::time::Duration;

use serde::Deserialize;

use super::lenient::{nonempty, or_default};
use super::plugin::{Plugin, engine_settings};
use crate::model::{self, AgentKind, EngineKind, NodeId, duration};

/// A client sends a heartbeat only once its TTL has passed, and by default the servers wait this
/// much longer for it.
const HEARTBEAT_GRACE: Duration = Duration::from_secs(10);

#[derive(Deserialize)]
pub struct AgentSelf {
    config: Config,
    #[serde(default, deserialize_with = "or_default")]
    stats: Stats,
    #[serde(rename = "Opsctl")]
    opsctl: Option<Opsctl>,
}

/// What only the embedded agent sends.
#[derive(Default, Deserialize)]
#[serde(default, rename_all = "PascalCase")]
struct Opsctl {
    state_error: Option<String>,
    recovered_jobs: Vec<(String, String)>,
    stalled_schedules: Vec<(String, String, String)>,
}

#[derive(Deserialize)]
#[serde(rename_all = "PascalCase")]
struct Config {
    version: Version,
    data_dir: Option<String>,
    log_file: Option<String>,
    #[serde(default, deserialize_with = "or_default")]
    client: Client,
    #[serde(default, deserialize_with = "or_default")]
    plugins: Vec<Plugin>,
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
    bridge_network_name: Option<String>,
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
        let is_nomad = opsctl.is_none();
        let Opsctl { state_error, recovered_jobs, stalled_schedules } = opsctl.unwrap_or_default();
        let engines = EngineKind::ALL.into_iter().filter(|_| is_nomad);
        let bridge = nonempty(config.client.bridge_network_name).unwrap_or("nomad".to_owned());
        Self {
            kind: if is_nomad { AgentKind::Nomad } else { AgentKind::Embedded },
            engines: engines.map(|kind| engine_settings(kind, &config.plugins)).collect(),
            bridge: is_nomad.then_some(bridge),
            state_error,
            recovered_jobs,
            stalled_schedules,
            version,
            alloc_dir: nonempty(config.client.alloc_dir).or_else(default_alloc_dir),
            data_dir,
            cgroup_parent: nonempty(config.client.cgroup_parent),
            max_kill_timeout: span(&config.client.max_kill_timeout),
            log_file: nonempty(config.log_file),
            acls: config.acl.is_some_and(|acl| acl.enabled),
            out_of_touch: stats.client.as_ref().and_then(|client| {
                // The allowance is zero until the first heartbeat, when the silence is meaningless.
                let allowed = span(&client.heartbeat_ttl).filter(|allowed| !allowed.is_zero())?;
                span(&client.last_heartbeat).filter(|silence| *silence > allowed + HEARTBEAT_GRACE)
            }),
            node_id: stats.client.map(|client| client.node_id),
            drain_on_shutdown: config
                .client
                .drain
                .map(|drain| span(&drain.deadline).unwrap_or(Duration::from_hours(1))),
            leaves_on: [config.leave_on_int, config.leave_on_term],
        }
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn a_heartbeat_in_flight_is_no_loss_of_contact() {
        let silence = |last: &str| {
            let client = json!({"node_id": "n", "last_heartbeat": last, "heartbeat_ttl": "15s"});
            let wire =
                json!({"config": {"Version": {"Version": "1"}}, "stats": {"client": client}});
            model::Agent::from(serde_json::from_value::<AgentSelf>(wire).unwrap()).out_of_touch
        };
        assert_eq!([silence("15.1s"), silence("26s")], [None, Some(Duration::from_secs(26))]);
    }
}
