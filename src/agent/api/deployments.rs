//! Deployments: how far the current version of a service is from being healthy.
//!
//! None is stored. They exist so that `nomad job run` waits for the tasks and fails if they do.

use axum::extract::{Path, Query};
use serde_json::{Map, Value, json};

use super::allocations;
use super::derived_id::DerivedId;
use super::query::Scope;
use super::reply::{Agent, Answer, Failure, answer};
use crate::agent::state::{Allocation, DesiredState, JobState, State};
use crate::model::job::{Group, JobKind};

/// `None` unless the job is a service that should run.
pub(super) fn id(state: &State, job: &JobState) -> Option<String> {
    let is_service = state.revision(job.revision).job.kind == JobKind::Service;
    let derived_id = DerivedId { job: job.create_index, index: job.revision };
    (is_service && job.desired == DesiredState::Run).then(|| derived_id.to_string())
}

pub(super) async fn read(agent: Agent, Path(id): Path<String>) -> Answer {
    let state = agent.view();
    let derived_id = DerivedId::parse(&id).ok_or_else(|| Failure::not_found("deployment"))?;
    let current = derived_id.job(&state).and_then(|job| deployment(&state, job));
    let cancelled = || json!({"ID": id, "Status": "cancelled", "StatusDescription": "The job was changed or stopped"});
    answer(&state, current.filter(|current| current["ID"] == id).unwrap_or_else(cancelled))
}

pub(super) async fn list_allocations(agent: Agent, Path(id): Path<String>) -> Answer {
    let state = agent.view();
    let revision = DerivedId::parse(&id).map(|derived_id| derived_id.index);
    let all = state.allocations.values().filter(|it| Some(it.revision) == revision);
    answer(&state, all.map(|it| allocations::stub(&agent, &state, it)).collect::<Value>())
}

pub(super) async fn of_job(
    agent: Agent,
    Path(id): Path<String>,
    Query(scope): Query<Scope>,
) -> Answer {
    let state = agent.view();
    answer(&state, state.job(&scope.key(id)).and_then(|job| deployment(&state, job)))
}

fn deployment(state: &State, job: &JobState) -> Option<Value> {
    let revision = state.revision(job.revision);
    let groups = revision.job.groups.iter().map(|group| (group, Tally::of(state, job, group)));
    let groups: Vec<_> = groups.collect();
    let (status, description) = if groups.iter().any(|(_, tally)| tally.failed > 0) {
        ("failed", "An allocation failed before it was healthy")
    } else if groups.iter().all(|(group, tally)| tally.healthy == group.count) {
        ("successful", "Every allocation has been healthy")
    } else {
        ("running", job.waiting.as_deref().unwrap_or("Waiting for allocations to be healthy"))
    };
    let groups = groups.iter().map(|(group, tally)| {
        let counts = json!({
            "DesiredTotal": group.count,
            "PlacedAllocs": tally.placed,
            "HealthyAllocs": tally.healthy,
            "UnhealthyAllocs": tally.failed,
        });
        (group.name.clone(), counts)
    });
    Some(json!({
        "ID": id(state, job)?,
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

/// Counts the slots of one group by the status of the current version in each.
#[derive(Default)]
struct Tally {
    placed: u32,
    healthy: u32,
    failed: u32,
}

impl Tally {
    fn of(state: &State, job: &JobState, group: &Group) -> Self {
        let counts = |it: &&Allocation| {
            it.revision == job.revision
                && it.slot.group == group.name
                && it.slot.index < group.count
        };
        let mut all: Vec<_> = state.allocations_of(&job.key).filter(counts).collect();
        all.sort_by_key(|it| (it.slot.index, it.rank));
        let mut tally = Self::default();
        for slot in all.chunk_by(|a, b| a.slot == b.slot) {
            let healthy = slot.iter().any(|it| it.healthy);
            tally.placed += 1;
            tally.healthy += u32::from(healthy);
            tally.failed += u32::from(!healthy && slot.last().is_some_and(|it| it.has_failed()));
        }
        tally
    }
}
