//! `/v1/opsctl/runs`: the live runs, for which Nomad's API has no route.

use std::time::Duration;

use axum::body::Bytes;
use axum::extract::Path;
use axum::http::StatusCode;
use serde::Deserialize;
use serde_json::json;

use super::reply::{Agent, Answer, answer, parse};
use crate::agent::handle::Handle;
use crate::agent::reconcile::{Refusal, Request};
use crate::agent::state::{Run, RunKey, RunState, State};
use crate::model::{RunId, RunRecord, RunStanding};

/// How long an answer waits for the request to take effect. A run that is being replaced may take
/// longer to stop.
const EFFECT_TIMEOUT: Duration = Duration::from_secs(60);

pub(super) async fn list(handle: Agent) -> Answer {
    let state = handle.view();
    answer(&state, state.runs().map(|(key, run)| record(&state, key, run)).collect::<Vec<_>>())
}

#[derive(Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
struct Adoption {
    replace: bool,
}

pub(super) async fn adopt(handle: Agent, Path(id): Path<RunId>, body: Bytes) -> Answer {
    let Adoption { replace } = parse(&body)?;
    let request = Request::Adopt { run: id.clone(), replace };
    act(&handle, request, &id, |run| run.executor.is_some()).await
}

pub(super) async fn release(handle: Agent, Path(id): Path<RunId>) -> Answer {
    act(&handle, Request::Release(id.clone()), &id, |run| run.executor.is_none()).await
}

/// Answers 200 once `done` holds for the run, or 202 if it does not hold in time.
async fn act(handle: &Handle, request: Request, id: &RunId, done: fn(&Run) -> bool) -> Answer {
    let changed = handle.submit(request).await?.changed;
    let settled = handle.until(|state| state.find_run(id).is_none_or(|(_, run)| done(run)));
    let state =
        tokio::time::timeout(EFFECT_TIMEOUT, settled).await.unwrap_or_else(|_| handle.view());
    let ended = || Refusal::Conflict(format!("run {id} has ended meanwhile"));
    let (key, run) = state.find_run(id).ok_or_else(ended)?;
    let mut response =
        answer(&state, json!({ "changed": changed, "run": record(&state, key, run) }))?;
    if !done(run) {
        *response.status_mut() = StatusCode::ACCEPTED;
    }
    Ok(response)
}

pub(super) fn standing(state: &State, key: &RunKey, run: &Run) -> RunStanding {
    let current = state.allocations.get(&key.alloc).and_then(|it| it.tasks.get(&key.task)?.run());
    match run.state {
        RunState::Unattended if current.is_none_or(|it| it.id != run.id) => RunStanding::Abandoned,
        // A run that waits to be adopted has no executor yet, but must not be reaped.
        RunState::Unattended | RunState::Released | RunState::Returning => RunStanding::Held,
        RunState::Supervised | RunState::Lingering { .. } | RunState::Stopping => {
            RunStanding::Supervised
        }
    }
}

fn record(state: &State, key: RunKey, run: &Run) -> RunRecord {
    RunRecord {
        standing: standing(state, &key, run),
        id: key.id,
        alloc_id: key.alloc,
        task: key.task,
        executor: run.executor,
        main: run.main,
        containment: run.containment.kind(),
        run_tag: run.containment.run_tag(),
    }
}
