//! Processes, as `alloc status` and `explain` show them.

use opsctl::attribute::{Analysis, Containerised, Run};
use opsctl::model::text::{list, shorten, size, span};
use opsctl::model::{Observation, Process, RunId};
use serde_json::{Value, json};

use super::Text;
use super::console::or_dash;

/// Over its whole life, as `ps` shows it: one observation cannot give a current rate.
fn cpu_percent(observation: &Observation, process: &Process) -> f64 {
    let lived_ms = observation.host.since(process.started()).as_millis().max(1000);
    (process.cpu_ms as f64 * 1000.0 / lived_ms as f64).round() / 10.0
}

pub(super) fn json(observation: &Observation, process: &Process, run: Option<&RunId>) -> Value {
    json!({
        "pid": process.pid(),
        "parent": process.parent,
        "identity": process.identity.to_string(),
        "run": run,
        "user": observation.host.user_name(process.user),
        "command": process.command_line(),
        "state": process.state,
        "age_seconds": observation.host.since(process.started()).as_secs(),
        "cpu_seconds": process.cpu_ms as f64 / 1000.0,
        "cpu_percent": cpu_percent(observation, process),
        "memory_bytes": process.memory_bytes,
        "threads": process.threads,
        "ports": process.ports(),
    })
}

pub(super) fn container_json(container: &Containerised) -> Value {
    let listed = container.listed.as_ref();
    json!({
        "id": container.id,
        "engine": container.engine,
        "name": listed.map(|it| &it.name),
        "image": listed.map(|it| &it.image),
        "paused": listed.map(|it| it.is_paused),
        "ports": container.ports(),
        "shim_pid": container.shim,
    })
}

/// A run's members, each below its parent.
pub(super) fn table(analysis: &Analysis, run: &Run) -> Text {
    let observation = &analysis.observation;
    let rows = run.outline(&analysis.tree()).into_iter().map(|(process, depth)| {
        [
            process.pid().to_string(),
            observation.host.user_name(process.user),
            process.state.to_string(),
            format!("{:.1}%", cpu_percent(observation, process)),
            size(process.memory_bytes),
            span(observation.host.since(process.started())),
            or_dash(list(process.ports())),
            format!("{}{}", "  ".repeat(depth.min(8)), shorten(&process.command_line(), 60)),
        ]
    });
    Text::table(&["PID", "USER", "STATE", "CPU", "MEMORY", "AGE", "PORTS", "COMMAND"], rows)
}
