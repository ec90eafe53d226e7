//! What a container engine sends. No field here matches a container's environment or command.

use std::collections::BTreeMap;
use std::net::{IpAddr, Ipv4Addr, SocketAddr};

use serde::Deserialize;

use super::lenient::or_default;
use crate::model::{self, AllocId, ContainerId, ContainerNetwork, Protocol};

const LABEL: &str = "com.hashicorp.nomad.alloc_id";
/// The version of the API that these types were written for.
const KNOWN_VERSION: (u32, u32) = (1, 41);

#[derive(Deserialize)]
pub(crate) struct Version {
    #[serde(rename = "ApiVersion")]
    newest: String,
    #[serde(rename = "MinAPIVersion")]
    oldest: Option<String>,
}

impl Version {
    /// The start of every path. No one version is served by all engines, so this is the nearest.
    pub(crate) fn prefix(&self) -> String {
        let newest = model::release_series(&self.newest).unwrap_or(KNOWN_VERSION);
        let oldest = self.oldest.as_deref().and_then(model::release_series).unwrap_or_default();
        let (major, minor) = KNOWN_VERSION.max(oldest).min(newest);
        format!("v{major}.{minor}")
    }
}

#[derive(Deserialize)]
#[serde(rename_all = "PascalCase")]
pub(crate) struct Container {
    id: ContainerId,
    #[serde(default, deserialize_with = "or_default")]
    names: Vec<String>,
    #[serde(default)]
    image: String,
    state: String,
    #[serde(default, deserialize_with = "or_default")]
    labels: BTreeMap<String, String>,
    #[serde(default, deserialize_with = "or_default")]
    mounts: Vec<Mount>,
    #[serde(default, deserialize_with = "or_default")]
    ports: Vec<Port>,
    #[serde(default, deserialize_with = "or_default")]
    host_config: HostConfig,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "PascalCase")]
struct Mount {
    source: String,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "PascalCase")]
struct Port {
    #[serde(rename = "IP")]
    ip: String,
    public_port: Option<u16>,
    r#type: String,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "PascalCase")]
struct HostConfig {
    network_mode: String,
}

/// The answer to `wait`.
#[derive(Deserialize)]
#[serde(rename_all = "PascalCase")]
pub(crate) struct Exit {
    pub status_code: i64,
}

impl Port {
    fn published(self) -> Option<model::Port> {
        let protocol = match &*self.r#type {
            "tcp" => Protocol::Tcp,
            "udp" => Protocol::Udp,
            _ => return None,
        };
        let ip = self.ip.parse().unwrap_or(IpAddr::V4(Ipv4Addr::UNSPECIFIED));
        Some(model::Port { protocol, address: SocketAddr::new(ip, self.public_port?) })
    }
}

impl Container {
    pub(crate) fn is_running(&self) -> bool {
        matches!(&*self.state, "running" | "paused" | "stopping")
    }
}

impl From<Container> for model::Container {
    fn from(mut wire: Container) -> Self {
        // A container that others link to also has their aliases for it, as `/other/alias`.
        let mut names = wire.names.iter().map(|name| name.trim_start_matches('/'));
        let mut ports: Vec<_> = wire.ports.into_iter().filter_map(Port::published).collect();
        ports.sort();
        Self {
            id: wire.id,
            name: names.find(|name| !name.contains('/')).unwrap_or_default().to_owned(),
            image: wire.image,
            is_paused: wire.state == "paused",
            label: wire.labels.remove(LABEL).map(AllocId),
            binds: wire.mounts.into_iter().map(|mount| mount.source).collect(),
            ports,
            network: match &*wire.host_config.network_mode {
                "" | "host" | "none" => ContainerNetwork::Other,
                mode if mode.starts_with("container:") => ContainerNetwork::Joined,
                mode if mode.contains(':') => ContainerNetwork::Other,
                _ => ContainerNetwork::Own,
            },
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_version_is_the_nearest_that_the_engine_serves() {
        for (oldest, newest, chosen) in [
            (Some("1.12"), "1.41", "v1.41"),
            (Some("1.44"), "1.52", "v1.44"),
            (Some("1.24"), "1.51", "v1.41"),
            (None, "1.9", "v1.9"),
        ] {
            let version = Version { newest: newest.into(), oldest: oldest.map(Into::into) };
            assert_eq!(version.prefix(), chosen);
        }
    }
}
