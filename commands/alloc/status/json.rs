//! The `allocations` of `alloc status --json`.

use opsctl::attribute::Run;
use opsctl::model::{Allocation, RunId, TaskRef, TaskStatus};
use serde_json::{Value, json};

use super::View;
use crate::commands::processes;

pub(super) fn body(view: &View, allocations: &[&Allocation]) -> Value {
    let allocations: Value = allocations.iter().map(|it| allocation(view, it)).collect();
    // At the top too, because an orphan can outlive its allocation.
    json!({ "allocations": allocations, "findings": view.report.findings })
}

fn allocation(view: &View, allocation: &Allocation) -> Value {
    json!({
        "id": allocation.id,
        "name": allocation.name,
        "namespace": allocation.namespace,
        "job": allocation.job,
        "group": allocation.group,
        "job_version": allocation.job_version,
        "node_id": allocation.node_id,
        "node_name": allocation.node_name,
        "desired_status": allocation.desired_status,
        "client_status": allocation.client_status,
        "description": allocation.description,
        "canary": allocation.canary,
        "created": allocation.created,
        "ports": allocation.ports,
        "checks": allocation.checks,
        "tasks": allocation.tasks.iter().map(|it| task(view, allocation, it)).collect::<Value>(),
    })
}

fn task(view: &View, allocation: &Allocation, status: &TaskStatus) -> Value {
    let task = TaskRef::of(allocation, status);
    let attribution = &view.report.analysis.attribution;
    let current = view.current(&task);
    let is_its = |id: &RunId| attribution.runs_of(&task).any(|run| run.id == *id);
    let ambiguous = attribution.ambiguous.iter().filter(|family| is_its(&family.healthy));
    let of_runs =
        attribution.runs_of(&task).flat_map(|run| run.pids().map(|it| (it, Some(&run.id))));
    let members = of_runs.chain(ambiguous.flat_map(|it| &it.members).map(|it| (it.pid, None)));
    let members = members.filter_map(|(pid, run)| {
        Some(processes::json(view.observation, view.report.analysis.process(pid)?, run))
    });
    json!({
        "name": status.name,
        "driver": status.driver,
        "state": status.state,
        "failed": status.failed,
        "restarts": status.restarts,
        "started": status.started,
        "run": current.map(|run| &run.id),
        "pid": current.and_then(|run| run.main),
        "executor_pid": current.and_then(|run| run.executor),
        "runs": attribution.runs_of(&task).map(|it| run(view, it)).collect::<Value>(),
        "processes": members.collect::<Value>(),
        "events": status.events,
        "findings": view.findings(allocation, Some(&status.name)),
    })
}

fn run(view: &View, run: &Run) -> Value {
    let loggers = view.report.analysis.attribution.loggers_of(run);
    json!({
        "id": run.id,
        "supervision": run.supervision.to_string(),
        "pid": run.main,
        "executor_pid": run.executor,
        "container": run.container.as_ref().map(processes::container_json),
        "loggers": loggers.map(|it| json!({ "kind": it.kind(), "pid": it.pid })).collect::<Value>(),
        "age_seconds": view.observation.host.since(run.began).as_secs(),
    })
}
