//! What a Nomad agent's configuration and its node say about the task driver.

use std::collections::BTreeMap;

use super::DriverName;

/// The settings of an agent that decide whether the driver is loaded.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub(crate) struct PluginSetup {
    pub plugin_dir: Option<String>,
    /// The `config` of each `plugin` block. A value that is no string, number or boolean is empty.
    pub blocks: BTreeMap<String, BTreeMap<String, String>>,
    /// The client's `options`.
    pub options: BTreeMap<String, String>,
}

impl PluginSetup {
    pub(crate) fn keys(&self, name: DriverName) -> impl Iterator<Item = &str> {
        self.blocks.get(name.as_str()).into_iter().flat_map(BTreeMap::keys).map(String::as_str)
    }

    pub(crate) fn setting(&self, name: DriverName, key: &str) -> Option<&str> {
        let value = self.blocks.get(name.as_str())?.get(key)?;
        Some(value.as_str()).filter(|it| !it.is_empty())
    }

    pub(crate) fn is_enabled(&self, name: DriverName) -> bool {
        self.setting(name, "enabled") == Some("true")
    }

    /// The options that keep the driver from being used, each with the value that would admit it.
    pub(crate) fn options_to_change(&self, name: DriverName) -> Vec<(&'static str, String)> {
        let change = |(option, allows): (&'static str, bool)| {
            let listed = self.options.get(option)?.split(',').map(str::trim);
            let listed: Vec<_> = listed.filter(|it| !it.is_empty()).collect();
            let is_wrong = !listed.is_empty() && listed.contains(&name.as_str()) != allows;
            let others = listed.into_iter().filter(|it| *it != name.as_str());
            let wanted: Vec<_> = others.chain(allows.then_some(name.as_str())).collect();
            is_wrong.then(|| (option, wanted.join(",")))
        };
        let lists = [
            ("driver.allowlist", true),
            ("driver.whitelist", true),
            ("driver.denylist", false),
            ("driver.blacklist", false),
        ];
        lists.into_iter().filter_map(change).collect()
    }
}

/// What the servers have last heard of one driver of a node.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub(crate) struct DriverHealth {
    pub is_healthy: bool,
    pub description: String,
    /// Set only by a healthy driver of ours, as is `data_dir`.
    pub version: Option<String>,
    pub data_dir: Option<String>,
}
