//! The agent and its node.

use axum::extract::{self, Path};
use serde_json::{Value, json};

use super::{Answer, Failure, answer};
use crate::agent::VERSION;
use crate::agent::facts::REGION;
use crate::agent::handle::Handle;
use crate::agent::state::{Drain, DrainOutcome};

pub async fn agent(extract::State(handle): extract::State<Handle>) -> Answer {
    let (state, setup) = (handle.view(), &handle.setup);
    let drain = setup.config.drain_on_shutdown;
    let body = json!({
        "Opsctl": {
            "Version": VERSION,
            "Containment": setup.facts.attributes.get(crate::agent::CONTAINMENT),
            "StateError": handle.vitals().unsaved,
        },
        "config": {
            "Version": { "Version": VERSION },
            "Region": REGION,
            "Datacenter": setup.facts.datacenter,
            "DataDir": setup.layout.root(),
            "LeaveOnInt": true,
            "LeaveOnTerm": true,
            "Client": {
                "Enabled": true,
                "AllocDir": setup.layout.allocs(),
                "Drain": drain.map(|it| json!({ "Deadline": format!("{}s", it.as_secs_f64()) })),
            },
        },
        "stats": { "client": {
            "node_id": state.node.id,
            "num_allocations": state.allocations.len().to_string(),
        }},
    });
    answer(&state, body)
}

pub async fn read(
    extract::State(handle): extract::State<Handle>,
    Path(id): Path<String>,
) -> Answer {
    let (state, facts) = (handle.view(), &handle.setup.facts);
    let node = &state.node;
    if id != node.id.as_str() {
        return Err(Failure::not_found("node"));
    }
    let body = json!({
        "ID": node.id,
        "Name": facts.name,
        "Datacenter": facts.datacenter,
        "NodePool": "default",
        "Status": "ready",
        "Attributes": facts.attributes,
        "Meta": facts.meta,
        "SchedulingEligibility": if node.ineligible { "ineligible" } else { "eligible" },
        "Drain": node.draining().is_some(),
        "DrainStrategy": node.draining().map(strategy),
        "LastDrain": node.drain.as_ref().map(last_drain),
        "CreateIndex": 1,
        "ModifyIndex": node.modify_index,
    });
    answer(&state, body)
}

fn strategy(drain: &Drain) -> Value {
    // Nomad's 0 is no deadline, and its -1 is at once.
    let nanos =
        |deadline: std::time::Duration| i64::try_from(deadline.as_nanos()).unwrap_or(i64::MAX);
    let deadline = drain.spec.deadline;
    json!({
        "Deadline": deadline.map_or(0, |it| if it.is_zero() { -1 } else { nanos(it) }),
        "ForceDeadline": deadline.filter(|it| !it.is_zero()).and_then(|it| drain.updated.checked_add(it).ok()),
        "IgnoreSystemJobs": drain.spec.ignore_system_jobs,
        "StartedAt": drain.started,
    })
}

fn last_drain(drain: &Drain) -> Value {
    let status = match drain.outcome {
        None => "draining",
        Some(DrainOutcome::Complete) => "complete",
        Some(DrainOutcome::Cancelled) => "canceled",
    };
    json!({
        "Status": status,
        "StartedAt": drain.started,
        "UpdatedAt": drain.updated,
        "Meta": drain.spec.meta,
    })
}
