//! The parts of `agent/self` and of a node that are about the task driver.

use std::collections::BTreeMap;

use serde::Deserialize;
use serde_json::Value;

use super::lenient::{nonempty, or_default};
use crate::model::{DriverHealth, DriverName, PluginSetup};

#[derive(Deserialize)]
pub(crate) struct AgentSelf {
    config: Config,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "PascalCase")]
struct Config {
    plugin_dir: Option<String>,
    #[serde(deserialize_with = "or_default")]
    plugins: Vec<Plugin>,
    #[serde(deserialize_with = "or_default")]
    client: Client,
}

#[derive(Deserialize)]
#[serde(rename_all = "PascalCase")]
struct Plugin {
    name: String,
    #[serde(default, deserialize_with = "or_default")]
    config: BTreeMap<String, Value>,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "PascalCase")]
struct Client {
    #[serde(deserialize_with = "or_default")]
    options: BTreeMap<String, String>,
}

impl From<AgentSelf> for PluginSetup {
    fn from(AgentSelf { config }: AgentSelf) -> Self {
        let setting = |(key, value)| match value {
            Value::String(text) => (key, text),
            Value::Bool(_) | Value::Number(_) => (key, value.to_string()),
            _ => (key, String::new()),
        };
        let block = |it: Plugin| (it.name, it.config.into_iter().map(setting).collect());
        Self {
            plugin_dir: nonempty(config.plugin_dir),
            blocks: config.plugins.into_iter().map(block).collect(),
            options: config.client.options,
        }
    }
}

#[derive(Deserialize)]
#[serde(rename_all = "PascalCase")]
pub(crate) struct Node {
    #[serde(default, deserialize_with = "or_default")]
    drivers: BTreeMap<String, Driver>,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "PascalCase")]
struct Driver {
    healthy: bool,
    health_description: String,
    #[serde(deserialize_with = "or_default")]
    attributes: BTreeMap<String, String>,
}

impl Node {
    pub(crate) fn health(mut self) -> BTreeMap<DriverName, DriverHealth> {
        let health = |name: DriverName| {
            let mut driver = self.drivers.remove(name.as_str())?;
            let mut attribute = |key| driver.attributes.remove(&format!("driver.{name}.{key}"));
            let health = DriverHealth {
                version: attribute("opsctl_version"),
                data_dir: attribute("opsctl_data_dir"),
                is_healthy: driver.healthy,
                description: driver.health_description,
            };
            Some((name, health))
        };
        DriverName::ALL.into_iter().filter_map(health).collect()
    }
}
