//! The settings of the container drivers, among the `plugin` blocks in `agent/self`.
//!
//! Nomad passes them on as they were written: a block is a list of one object, or an object if the
//! file was JSON, and a boolean may be a string.

use std::time::Duration;

use serde::Deserialize;
use serde_json::Value;

use crate::model::{Collector, EngineKind, EngineSettings, duration};

/// Nomad's default for both the period and the grace of its collector.
const COLLECTOR_DEFAULT: Duration = Duration::from_mins(5);

#[derive(Deserialize)]
#[serde(rename_all = "PascalCase")]
pub(super) struct Plugin {
    name: String,
    #[serde(default)]
    config: Value,
}

pub(super) fn engine_settings(kind: EngineKind, plugins: &[Plugin]) -> EngineSettings {
    // An external plugin goes by the name of its program.
    let is_its = |it: &&Plugin| it.name.trim_start_matches("nomad-driver-") == kind.driver();
    let config = plugins.iter().rfind(is_its).map_or(&Value::Null, |plugin| &plugin.config);
    let endpoints =
        [&config["endpoint"], &config["socket_path"], &block(&config["socket"])["socket_path"]];
    let dangling = block(&block(&config["gc"])["dangling_containers"]);
    let time = |name: &str| {
        dangling[name].as_str().and_then(|it| duration::parse(it).ok()).unwrap_or(COLLECTOR_DEFAULT)
    };
    let collects = kind.has_collector()
        && switch(&dangling["enabled"]) != Some(false)
        && !is_on(&dangling["dry_run"]);
    EngineSettings {
        kind,
        endpoint: endpoints
            .iter()
            .filter_map(|it| it.as_str())
            .find(|it| !it.is_empty())
            .map(str::to_owned),
        collects_logs: !is_on(&config["disable_log_collection"])
            && !discards_logs(&config["logging"]),
        collector: collects
            .then(|| Collector { period: time("period"), grace: time("creation_grace") }),
    }
}

/// For the `logging` block of the plugin or of a task.
pub(super) fn discards_logs(logging: &Value) -> bool {
    ["type", "driver"].iter().any(|name| block(logging)[name] == "none")
}

fn block(value: &Value) -> &Value {
    value.get(0).unwrap_or(value)
}

fn switch(value: &Value) -> Option<bool> {
    value.as_bool().or_else(|| value.as_str()?.parse().ok())
}

fn is_on(value: &Value) -> bool {
    switch(value) == Some(true)
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn the_collector_is_read_however_its_block_was_written() {
        let collector = |config| {
            let plugins = [Plugin { name: "docker".into(), config }];
            engine_settings(EngineKind::Docker, &plugins).collector.map(|it| it.period.as_secs())
        };
        assert_eq!(collector(Value::Null), Some(300));
        assert_eq!(
            collector(json!({"gc": [{"dangling_containers": [{"period": "1m"}]}]})),
            Some(60)
        );
        assert_eq!(collector(json!({"gc": {"dangling_containers": {"enabled": "false"}}})), None);
        assert_eq!(collector(json!({"gc": [{"dangling_containers": [{"dry_run": true}]}]})), None);
    }
}
