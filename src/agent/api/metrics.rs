//! `/v1/metrics`, in Prometheus's text format.

use std::collections::BTreeMap;
use std::fmt::Write;

use axum::response::IntoResponse;

use super::reply::Agent;
use super::runs::standing;
use crate::agent::VERSION;
use crate::agent::handle::Health;
use crate::agent::state::{EventKind, State};
use crate::model::ClientStatus::{Complete, Failed, Pending, Running};
use crate::model::RunStanding;
use crate::model::text::labels;

pub(super) async fn read(agent: Agent) -> impl IntoResponse {
    let text = render(&agent.view(), &agent.health());
    ([("Content-Type", "text/plain; version=0.0.4; charset=utf-8")], text)
}

fn render(state: &State, health: &Health) -> String {
    let mut text = String::new();
    let mut family = |name: &str, help: &str, samples: Vec<(String, u64)>| {
        let kind = if name.ends_with("_total") { "counter" } else { "gauge" };
        let _ =
            writeln!(text, "# HELP opsctl_agent_{name} {help}\n# TYPE opsctl_agent_{name} {kind}");
        for (labels, value) in samples {
            let _ = writeln!(text, "opsctl_agent_{name}{labels} {value}");
        }
    };
    let plain = |value: u64| vec![(String::new(), value)];
    let info = labels(&[("version", VERSION), ("node_id", state.node.id.as_str())]);
    family("info", "The agent's version and node.", vec![(info, 1)]);
    family(
        "state_saved",
        "0 while the state cannot be saved.",
        plain(health.unsaved.is_none().into()),
    );
    family("eligible", "0 while nothing new is placed.", plain((!state.node.ineligible).into()));
    family("draining", "1 during a drain.", plain(state.node.draining().is_some().into()));

    let mut allocations = BTreeMap::new();
    for allocation in state.allocations.values() {
        let job = &allocation.slot.job;
        for status in [Pending, Running, Complete, Failed] {
            // Prometheus renames `job` to `exported_job`. It stays because it was released.
            let key = [
                ("namespace", &*job.namespace),
                ("job", &job.id),
                ("job_id", &job.id),
                ("status", status.as_str()),
            ];
            *allocations.entry(labels(&key)).or_default() +=
                u64::from(allocation.status() == status);
        }
    }
    family("allocations", "Allocations on record.", allocations.into_iter().collect());
    let waiting = state.allocations.values().filter(|it| it.waiting.is_some()).count();
    family("allocations_waiting", "Allocations that wait for something.", plain(waiting as u64));

    let standings = [
        (RunStanding::Supervised, "supervised"),
        (RunStanding::Held, "held"),
        (RunStanding::Abandoned, "abandoned"),
    ];
    let runs = standings.map(|(wanted, name)| {
        let count = state.runs().filter(|(key, run)| standing(state, key, run) == wanted).count();
        (labels(&[("standing", name)]), count as u64)
    });
    family("runs", "Runs that are alive.", runs.into());

    for (name, help, kind) in [
        ("starts_total", "Runs started.", EventKind::Started),
        ("restarts_total", "Restarts of tasks.", EventKind::Restarting),
        ("failures_total", "Tasks given up on.", EventKind::NotRestarting),
        ("executors_lost_total", "Executors that died or froze.", EventKind::ExecutorLost),
        ("adoptions_total", "Runs taken over by a new executor.", EventKind::Adopted),
    ] {
        family(name, help, plain(health.events.get(&kind).copied().unwrap_or(0)));
    }
    text
}
