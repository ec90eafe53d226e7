//! The agent and its node.

use axum::extract::{Extension, Path, Query};
use axum::http::StatusCode;
use serde_json::{Value, json};

use super::query::Scope;
use super::reply::{Agent, Answer, Failure, answer};
use super::usage::Capacity;
use crate::agent::VERSION;
use crate::agent::facts::REGION;
use crate::agent::handle::Handle;
use crate::agent::state::{DesiredState, Drain, DrainResult, State};

pub(super) async fn health(handle: Agent) -> Answer {
    let unsaved = handle.health().unsaved;
    let client = json!({ "ok": unsaved.is_none(), "message": unsaved.as_deref().unwrap_or("ok") });
    let mut response = answer(&handle.view(), json!({ "client": client }))?;
    if unsaved.is_some() {
        *response.status_mut() = StatusCode::INTERNAL_SERVER_ERROR;
    }
    Ok(response)
}

pub(super) async fn agent(handle: Agent) -> Answer {
    let (state, setup) = (handle.view(), &handle.setup);
    let drain = setup.config.drain_on_shutdown;
    let recovered = state.jobs.values().filter(|job| job.desired == DesiredState::Unknown);
    let recovered: Vec<_> = recovered.map(|job| (&job.key.namespace, &job.key.id)).collect();
    let stalled = state.jobs.values().filter_map(|job| {
        Some((&job.key.namespace, &job.key.id, state.why_stalled(job, jiff::Timestamp::now())?))
    });
    let body = json!({
        "Opsctl": {
            "Version": VERSION,
            "Containment": setup.facts.attributes.get(crate::agent::CONTAINMENT),
            "StateError": handle.health().unsaved,
            "RecoveredJobs": recovered,
            "StalledSchedules": stalled.collect::<Vec<_>>(),
        },
        "config": {
            "Version": { "Version": VERSION },
            "Region": REGION,
            "Datacenter": setup.facts.datacenter,
            "DataDir": setup.layout.root(),
            "UI": { "Enabled": false, "ShowCLIHints": false },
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

pub(super) async fn list(
    handle: Agent,
    Query(scope): Query<Scope>,
    capacity: Extension<Capacity>,
) -> Answer {
    let state = handle.view();
    let only = scope.has_prefix(state.node.id.as_str()).then(|| node(&handle, &state, &capacity));
    answer(&state, only.into_iter().collect::<Value>())
}

pub(super) async fn read(
    handle: Agent,
    Path(id): Path<String>,
    capacity: Extension<Capacity>,
) -> Answer {
    let state = handle.view();
    if id != state.node.id.as_str() {
        return Err(Failure::not_found("node"));
    }
    answer(&state, node(&handle, &state, &capacity))
}

/// It has no `HTTPAddr`, so Nomad's client fetches logs from the address that it used here.
fn node(handle: &Handle, state: &State, capacity: &Capacity) -> Value {
    let (node, facts) = (&state.node, &handle.setup.facts);
    let (cpu, disk) = (capacity.cores * capacity.core_mhz, capacity.disk.size >> 20);
    let mut attributes = facts.attributes.clone();
    attributes.insert("unique.storage.volume".to_owned(), capacity.disk.device.clone());
    json!({
        "ID": node.id,
        "Name": facts.name,
        "Datacenter": facts.datacenter,
        "NodePool": "default",
        "Status": "ready",
        "Version": VERSION,
        "Address": facts.ip,
        "Attributes": attributes,
        "Drivers": { "raw_exec": { "Detected": true, "Healthy": true } },
        "NodeResources": {
            "Cpu": { "CpuShares": cpu },
            "Memory": { "MemoryMB": facts.memory_mb },
            "Disk": { "DiskMB": disk },
        },
        "ReservedResources": {},
        // The same values in their older form.
        "Reserved": { "CPU": 0, "MemoryMB": 0, "DiskMB": 0 },
        "Resources": { "CPU": cpu, "MemoryMB": facts.memory_mb, "DiskMB": disk },
        "Meta": facts.meta,
        "SchedulingEligibility": if node.ineligible { "ineligible" } else { "eligible" },
        "Drain": node.draining().is_some(),
        "DrainStrategy": node.draining().map(strategy),
        "LastDrain": node.drain.as_ref().map(last_drain),
        "CreateIndex": 1,
        "ModifyIndex": node.modify_index,
    })
}

fn strategy(drain: &Drain) -> Value {
    // To Nomad, 0 means no deadline and -1 means at once.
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
    let status = match drain.result {
        None => "draining",
        Some(DrainResult::Complete) => "complete",
        Some(DrainResult::Cancelled) => "canceled",
    };
    json!({
        "Status": status,
        "StartedAt": drain.started,
        "UpdatedAt": drain.updated,
        "Meta": drain.spec.meta,
    })
}
