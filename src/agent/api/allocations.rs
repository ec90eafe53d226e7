//! Allocations.

use std::net::IpAddr;

use axum::extract::{Path, Query};
use serde_json::{Map, Value, json};

use super::query::Scope;
use super::reply::{Agent, Answer, Failure, answer, job_at, nanos};
use crate::agent::handle::Handle;
use crate::agent::state::{Allocation, Event, State, StopReason, TaskState, Verdict};
use crate::model::job::{Group, Port, Task};
use crate::model::{AllocId, TIMED_OUT};
use crate::os::Exit;

pub(super) async fn list(agent: Agent, Query(scope): Query<Scope>) -> Answer {
    let state = agent.view();
    let all = state.allocations.values();
    let all = all.filter(|it| scope.has(&it.slot.job.namespace, it.id.as_str()));
    answer(&state, all.map(|it| stub(&agent, &state, it)).collect::<Value>())
}

pub(super) async fn of_node(agent: Agent, Path(id): Path<String>) -> Answer {
    let state = agent.view();
    let all = state.allocations.values().filter(|_| id == state.node.id.as_str());
    answer(&state, all.map(|it| whole(&agent, &state, it)).collect::<Value>())
}

pub(super) async fn of_job(
    agent: Agent,
    Path(id): Path<String>,
    Query(scope): Query<Scope>,
) -> Answer {
    let (state, key) = (agent.view(), scope.key(id));
    answer(&state, state.allocations_of(&key).map(|it| stub(&agent, &state, it)).collect::<Value>())
}

pub(super) async fn read(agent: Agent, Path(id): Path<AllocId>) -> Answer {
    let state = agent.view();
    let allocation = state.allocations.get(&id).ok_or_else(|| Failure::not_found("alloc"))?;
    answer(&state, whole(&agent, &state, allocation))
}

pub(crate) fn stub(handle: &Handle, state: &State, allocation: &Allocation) -> Value {
    let revision = state.revision(allocation.revision);
    let tasks = allocation.tasks.iter().map(|(name, state)| (name.clone(), task(state)));
    // To Nomad, work that has run out of time is complete, and was never told to stop.
    let (stop, timed_out) = match allocation.stop {
        Some(StopReason::TimedOut) => (None, Some(TIMED_OUT)),
        stop => (stop, None),
    };
    let health = (allocation.healthy || allocation.is_overdue).then_some(allocation.healthy);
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
        "DesiredStatus": if stop.is_some() { "stop" } else { "run" },
        "DesiredDescription": stop.map_or("", StopReason::describe),
        "ClientStatus": allocation.status().as_str(),
        "ClientDescription": timed_out.or(allocation.waiting.as_deref()).unwrap_or_default(),
        "DeploymentStatus": health.map(|it| json!({ "Healthy": it })),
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
    let mut json = stub(handle, state, allocation);
    json["Job"] = job_at(state.revision(allocation.revision));
    json["Metrics"] = json!({ "NodesEvaluated": 1 });
    json["DesiredTransition"] = json!({ "Migrate": allocation.stop == Some(StopReason::Drained) });
    let Some(group) = state.group_of(allocation) else { return json };
    let by_task = |each: fn(&Task) -> Value| -> Map<_, _> {
        group.tasks.iter().map(|task| (task.name.clone(), each(task))).collect()
    };
    json["AllocatedResources"] = json!({
        "Shared": network(handle.setup.facts.ip, group, allocation),
        "Tasks": by_task(|Task { resources, .. }| json!({
            "Cpu": { "CpuShares": resources.cpu_mhz },
            "Memory": { "MemoryMB": resources.memory_mb, "MemoryMaxMB": resources.memory_max() },
        })),
    });
    // The same values in their older form, which Nomad's client still reads.
    json["Resources"] = resources(&group.tasks);
    json["TaskResources"] = by_task(|task| resources(std::slice::from_ref(task))).into();
    json
}

fn network(ip: IpAddr, group: &Group, allocation: &Allocation) -> Value {
    let ports = |wanted: fn(&Port) -> bool| -> Value {
        let given = group.ports.iter().filter(|port| wanted(port)).filter_map(|port| {
            let number = allocation.ports.get(&port.label)?;
            Some(json!({ "Label": port.label, "Value": number, "HostIP": ip }))
        });
        given.collect()
    };
    json!({
        "Ports": ports(|_| true),
        "Networks": [{
            "IP": ip,
            "ReservedPorts": ports(|port| port.fixed.is_some()),
            "DynamicPorts": ports(|port| port.fixed.is_none()),
        }],
    })
}

fn resources(tasks: &[Task]) -> Value {
    let sum = |of: fn(&Task) -> u32| tasks.iter().map(of).map(u64::from).sum::<u64>();
    let (cpu, memory) = (sum(|it| it.resources.cpu_mhz), sum(|it| it.resources.memory_mb));
    json!({ "CPU": cpu, "MemoryMB": memory, "DiskMB": 0 })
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
        "Details": event.exit.map(|_| json!({ "oom_killed": event.had_oom_kill.to_string() })),
    })
}
