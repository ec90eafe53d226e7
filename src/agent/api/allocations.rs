//! Allocations.

use axum::extract::{self, Path, Query};
use jiff::Timestamp;
use serde_json::{Map, Value, json};

use super::jobs::{self, Parameters};
use super::{Answer, Failure, answer};
use crate::agent::handle::Handle;
use crate::agent::state::{Allocation, Event, State, StopReason, TaskState, Verdict};
use crate::model::AllocId;
use crate::os::Exit;

pub async fn of_node(
    extract::State(handle): extract::State<Handle>,
    Path(id): Path<String>,
) -> Answer {
    let state = handle.view();
    let all = state.allocations.values().filter(|_| id == state.node.id.as_str());
    answer(&state, all.map(|allocation| whole(&handle, &state, allocation)).collect::<Value>())
}

pub async fn of_job(
    extract::State(handle): extract::State<Handle>,
    Path(id): Path<String>,
    Query(parameters): Query<Parameters>,
) -> Answer {
    let (state, key) = (handle.view(), parameters.key(id));
    answer(
        &state,
        state.allocations_of(&key).map(|it| stub(&handle, &state, it)).collect::<Value>(),
    )
}

pub async fn read(
    extract::State(handle): extract::State<Handle>,
    Path(id): Path<AllocId>,
) -> Answer {
    let state = handle.view();
    let allocation = state.allocations.get(&id).ok_or_else(|| Failure::not_found("alloc"))?;
    answer(&state, whole(&handle, &state, allocation))
}

pub fn nanos(time: Timestamp) -> i64 {
    time.as_nanosecond().try_into().unwrap_or(i64::MAX)
}

fn stub(handle: &Handle, state: &State, allocation: &Allocation) -> Value {
    let revision = state.revision(allocation.revision);
    let tasks = allocation.tasks.iter().map(|(name, state)| (name.clone(), task(state)));
    json!({
        "ID": allocation.id,
        "Name": allocation.name(),
        "Namespace": allocation.slot.job.namespace,
        "JobID": allocation.slot.job.id,
        "JobType": revision.job.kind.as_str(),
        "JobVersion": revision.version,
        "TaskGroup": allocation.slot.group,
        "NodeID": state.node.id,
        "NodeName": handle.setup.facts.name,
        "DesiredStatus": if allocation.stop.is_some() { "stop" } else { "run" },
        "DesiredDescription": allocation.stop.map_or("", StopReason::describe),
        "ClientStatus": allocation.progress().as_str(),
        "ClientDescription": allocation.waiting.as_deref().unwrap_or_default(),
        "DeploymentStatus": allocation.healthy.then(|| json!({ "Healthy": true })),
        "PreviousAllocation": allocation.previous.clone().unwrap_or_default(),
        "NextAllocation": allocation.next.clone().unwrap_or_default(),
        "TaskStates": tasks.collect::<Map<_, _>>(),
        "CreateTime": nanos(allocation.created),
        "ModifyTime": nanos(allocation.modified),
        "CreateIndex": allocation.create_index,
        "ModifyIndex": allocation.modify_index,
    })
}

fn whole(handle: &Handle, state: &State, allocation: &Allocation) -> Value {
    let ip = handle.setup.facts.ip;
    let port = |(label, value)| json!({ "Label": label, "Value": value, "HostIP": ip });
    let mut json = stub(handle, state, allocation);
    json["Job"] = jobs::revision(state.revision(allocation.revision));
    json["AllocatedResources"] =
        json!({ "Shared": { "Ports": allocation.ports.iter().map(port).collect::<Value>() } });
    json
}

fn task(task: &TaskState) -> Value {
    let state = match task.verdict() {
        Some(_) => "dead",
        None if task.is_running() => "running",
        None => "pending",
    };
    json!({
        "State": state,
        "Failed": task.verdict().is_some_and(Verdict::is_failure),
        "Restarts": task.restarts,
        "StartedAt": task.started,
        "FinishedAt": task.finished,
        "LastRestart": task.last_restart,
        "Events": task.events.iter().map(event).collect::<Value>(),
    })
}

fn event(event: &Event) -> Value {
    let (code, signal) = match event.exit {
        None => (0, 0),
        Some(Exit::Code(code)) => (code, 0),
        Some(Exit::Signal(signal)) => (128 + signal, signal),
        Some(Exit::Unknown) => (-1, 0),
    };
    json!({
        "Type": event.kind.title(),
        "Time": nanos(event.time),
        "DisplayMessage": event.message,
        "ExitCode": code,
        "Signal": signal,
    })
}
