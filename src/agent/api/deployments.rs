//! Deployments: how far a version of a service or system job is from being healthy.
//!
//! Only the verdict is stored. The rest is read off the allocations.

use axum::extract::{Path, Query};
use serde_json::{Map, Value, json};

use super::allocations;
use super::derived_id::DerivedId;
use super::query::Scope;
use super::reply::{Agent, Answer, Failure, answer};
use crate::agent::state::{DesiredState, JobState, Outcome, State, Tally, Version};
use crate::model::job::JobKind;

/// The deployment that `nomad job run` is to wait for. It waits for none of a system job.
pub(super) fn id(state: &State, job: &JobState, version: &Version) -> Option<String> {
    let is_service = state.revision(version.revision).job.kind == JobKind::Service;
    (is_service && job.desired == DesiredState::Run).then(|| derived_id(job, version).to_string())
}

fn derived_id(job: &JobState, version: &Version) -> DerivedId {
    DerivedId { job: job.create_index, index: version.revision }
}

pub(super) async fn read(agent: Agent, Path(id): Path<String>) -> Answer {
    let state = agent.view();
    let wanted = DerivedId::parse(&id).ok_or_else(|| Failure::not_found("deployment"))?;
    let found = wanted.job(&state).and_then(|job| {
        deployment(&state, job, job.versions.iter().find(|it| it.revision == wanted.index)?)
    });
    let cancelled = || json!({"ID": id, "Status": "cancelled", "StatusDescription": CUT_SHORT});
    answer(&state, found.unwrap_or_else(cancelled))
}

pub(super) async fn list_allocations(agent: Agent, Path(id): Path<String>) -> Answer {
    let state = agent.view();
    let revision = DerivedId::parse(&id).map(|derived_id| derived_id.index);
    let all = state.allocations.values().filter(|it| Some(it.revision) == revision);
    answer(&state, all.map(|it| allocations::stub(&agent, &state, it)).collect::<Value>())
}

/// The current one.
pub(super) async fn of_job(
    agent: Agent,
    Path(id): Path<String>,
    Query(scope): Query<Scope>,
) -> Answer {
    let state = agent.view();
    let job = state.job(&scope.key(id)).filter(|job| job.desired == DesiredState::Run);
    answer(&state, job.and_then(|job| deployment(&state, job, job.versions.last()?)))
}

/// Newest first.
pub(super) async fn all_of_job(
    agent: Agent,
    Path(id): Path<String>,
    Query(scope): Query<Scope>,
) -> Answer {
    let state = agent.view();
    let all = state.job(&scope.key(id)).into_iter().flat_map(|job| {
        job.versions.iter().rev().filter_map(|version| deployment(&state, job, version))
    });
    answer(&state, all.collect::<Value>())
}

const CUT_SHORT: &str = "The job was changed or stopped";

/// `None` for batch work.
fn deployment(state: &State, job: &JobState, version: &Version) -> Option<Value> {
    let revision = Some(state.revision(version.revision)).filter(|it| !it.job.kind.is_batch())?;
    let (status, description) = match &version.outcome {
        Some(Outcome::Stable) => ("successful", "Every allocation has been healthy"),
        Some(Outcome::Failed(why)) => ("failed", why.as_str()),
        None if version.revision != job.revision || job.desired != DesiredState::Run => {
            ("cancelled", CUT_SHORT)
        }
        None => {
            ("running", job.waiting.as_deref().unwrap_or("Waiting for allocations to be healthy"))
        }
    };
    let groups = revision.job.groups.iter().map(|group| {
        let mut tally = Tally::of(revision, group, state.allocations_of(&job.key));
        if version.outcome == Some(Outcome::Stable) {
            tally = Tally {
                placed: tally.wanted,
                healthy: tally.wanted,
                unhealthy: Vec::new(),
                ..tally
            };
        }
        let counts = json!({
            "AutoRevert": group.update.auto_revert,
            "DesiredTotal": tally.wanted,
            "PlacedAllocs": tally.placed,
            "HealthyAllocs": tally.healthy,
            "UnhealthyAllocs": tally.unhealthy.len(),
        });
        (group.name.clone(), counts)
    });
    Some(json!({
        "ID": derived_id(job, version).to_string(),
        "Namespace": job.key.namespace,
        "JobID": job.key.id,
        "JobVersion": revision.version,
        "Status": status,
        "StatusDescription": description,
        "TaskGroups": groups.collect::<Map<_, _>>(),
        "CreateIndex": revision.index,
        "ModifyIndex": state.index,
    }))
}
