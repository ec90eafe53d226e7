//! Requests that change an allocation or the node.

use std::collections::BTreeMap;
use std::time::Duration;

use axum::body::Bytes;
use axum::extract::{Path, Query};
use serde::Deserialize;
use serde_json::json;

use super::evaluations;
use super::query::Stopping;
use super::reply::{Agent, Answer, Failure, answer, answer_at, parse};
use crate::agent::handle::Handle;
use crate::agent::reconcile::Request;
use crate::agent::state::DrainSpec;
use crate::model::{AllocId, NodeId, Signal};

async fn submit(handle: &Handle, request: Request) -> Answer {
    let before = handle.view().index;
    let index = handle.submit(request).await?.index;
    // Nomad's client goes on to wait for a change after the index in this header. A drain can be
    // over within its own request, and then no later change would come.
    answer_at(before, json!({ "Index": index, "NodeModifyIndex": index }))
}

fn check_node(handle: &Handle, id: &NodeId) -> Result<(), Failure> {
    if handle.view().node.id == *id { Ok(()) } else { Err(Failure::not_found("node")) }
}

pub(super) async fn stop(agent: Agent, Path(id): Path<AllocId>, how: Query<Stopping>) -> Answer {
    how.check()?;
    let before = agent.view();
    let allocation = before.allocations.get(&id).ok_or_else(|| Failure::not_found("alloc"))?;
    let evaluation = evaluations::id(&before, &allocation.slot.job, before.index);
    let index = agent.submit(Request::StopAllocation(id)).await?.index;
    answer(&agent.view(), json!({ "EvalID": evaluation, "Index": index }))
}

pub(super) async fn restart(agent: Agent, Path(alloc): Path<AllocId>, body: Bytes) -> Answer {
    #[derive(Default, Deserialize)]
    #[serde(default, rename_all = "PascalCase")]
    struct Body {
        task_name: Option<String>,
        all_tasks: bool,
    }
    let Body { task_name, all_tasks } = parse(&body)?;
    let task = task_name.filter(|name| !name.is_empty());
    submit(&agent, Request::Restart { alloc, task, hooks: all_tasks }).await
}

pub(super) async fn signal(agent: Agent, Path(alloc): Path<AllocId>, body: Bytes) -> Answer {
    #[derive(Deserialize)]
    #[serde(rename_all = "PascalCase")]
    struct Body {
        task: Option<String>,
        signal: Signal,
    }
    let Body { task, signal } = parse(&body)?;
    if !crate::os::can_send(signal) {
        let why = format!("this system has nothing like {signal}; use SIGINT, SIGTERM or SIGKILL");
        return Err(Failure::bad_request(why));
    }
    let task = task.filter(|name| !name.is_empty());
    submit(&agent, Request::Signal { alloc, task, signal }).await
}

pub(super) async fn drain(agent: Agent, Path(id): Path<NodeId>, body: Bytes) -> Answer {
    #[derive(Default, Deserialize)]
    #[serde(default, rename_all = "PascalCase")]
    struct Body {
        drain_spec: Option<Spec>,
        mark_eligible: bool,
        meta: Option<BTreeMap<String, String>>,
    }
    #[derive(Default, Deserialize)]
    #[serde(default, rename_all = "PascalCase")]
    struct Spec {
        /// In nanoseconds. 0 means no deadline, and a negative value means at once.
        deadline: i64,
        ignore_system_jobs: bool,
    }
    check_node(&agent, &id)?;
    let Body { drain_spec, mark_eligible, meta } = parse(&body)?;
    let request = match drain_spec {
        None => Request::CancelDrain { mark_eligible },
        Some(Spec { deadline, ignore_system_jobs }) => Request::Drain(DrainSpec {
            deadline: (deadline != 0)
                .then(|| Duration::from_nanos(deadline.try_into().unwrap_or(0))),
            ignore_system_jobs,
            meta: meta.unwrap_or_default(),
        }),
    };
    submit(&agent, request).await
}

pub(super) async fn eligibility(agent: Agent, Path(id): Path<NodeId>, body: Bytes) -> Answer {
    #[derive(Deserialize)]
    #[serde(rename_all = "PascalCase")]
    struct Body {
        eligibility: String,
    }
    check_node(&agent, &id)?;
    let eligible = match &*parse::<Body>(&body)?.eligibility {
        "eligible" => true,
        "ineligible" => false,
        _ => return Err(Failure::bad_request("Eligibility is `eligible` or `ineligible`")),
    };
    submit(&agent, Request::SetEligible(eligible)).await
}

pub(super) async fn collect(agent: Agent) -> Answer {
    submit(&agent, Request::Collect).await
}
