//! Evaluations, which Nomad's client watches after each change.
//!
//! The agent schedules within the request itself and stores no evaluation. An id says which job it
//! is about and since when, and the rest is read off the state.

use std::collections::BTreeMap;

use axum::extract::{Path, Query};
use serde_json::{Value, json};

use super::derived_id::DerivedId;
use super::query::Scope;
use super::reply::{Agent, Answer, Failure, answer};
use super::{allocations, deployments};
use crate::agent::state::{Allocation, DesiredState, JobKey, JobState, State};

/// The id of the evaluation that covers a job's changes after the index `since`.
pub(super) fn id(state: &State, job: &JobKey, since: u64) -> String {
    DerivedId { job: state.jobs.get(job).map_or(0, |job| job.create_index), index: since }
        .to_string()
}

fn derived_id(id: &str) -> Result<DerivedId, Failure> {
    DerivedId::parse(id).ok_or_else(|| Failure::not_found("eval"))
}

pub(super) async fn read(agent: Agent, Path(id): Path<String>) -> Answer {
    let state = agent.view();
    answer(&state, evaluation(&state, derived_id(&id)?))
}

pub(super) async fn list_allocations(agent: Agent, Path(id): Path<String>) -> Answer {
    let (state, derived_id) = (agent.view(), derived_id(&id)?);
    let all = derived_id.job(&state).into_iter().flat_map(|job| state.allocations_of(&job.key));
    let placed = all.filter(|it| it.create_index > derived_id.index && it.admitted);
    answer(&state, placed.map(|it| allocations::stub(&agent, &state, it)).collect::<Value>())
}

/// Lists only a blocked evaluation, which is how Nomad's client shows why a job waits.
pub(super) async fn of_job(
    agent: Agent,
    Path(id): Path<String>,
    Query(scope): Query<Scope>,
) -> Answer {
    let state = agent.view();
    let job = state.job(&scope.key(id)).filter(|job| !unplaced(&state, job).is_empty());
    let blocked = job.map(|job| {
        let mut json = evaluation(&state, DerivedId { job: job.create_index, index: job.revision });
        json["Status"] = "blocked".into();
        json
    });
    answer(&state, blocked.into_iter().collect::<Value>())
}

fn evaluation(state: &State, derived_id: DerivedId) -> Value {
    let mut json = json!({"ID": derived_id.to_string(), "Status": "complete", "CreateIndex": derived_id.index});
    let Some(job) = derived_id.job(state) else { return json };
    json["JobID"] = job.key.id.as_str().into();
    json["Namespace"] = job.key.namespace.as_str().into();
    let unplaced = unplaced(state, job);
    if !unplaced.is_empty() {
        json["FailedTGAllocs"] = failed_groups(unplaced);
    } else if let Some(first) = job.versions.iter().find(|it| it.revision > derived_id.index) {
        json["DeploymentID"] = deployments::id(state, job, first).unwrap_or_default().into();
    }
    json
}

/// Takes each group with the reason why it cannot be placed.
pub(super) fn failed_groups<'a>(unplaced: impl IntoIterator<Item = (&'a str, &'a str)>) -> Value {
    let metrics = |why: &str| json!({"NodesEvaluated": 1, "ConstraintFiltered": {why: 1}});
    unplaced.into_iter().map(|(group, why)| (group, metrics(why))).collect()
}

/// The groups that cannot be placed until an operator makes room, each with the reason.
fn unplaced<'a>(state: &'a State, job: &'a JobState) -> BTreeMap<&'a str, &'a str> {
    // An allocation that is stopping may be about to free what is needed.
    let is_leaving = |it: &Allocation| it.admitted && it.stop.is_some() && it.finished.is_none();
    if job.desired != DesiredState::Run || state.allocations.values().any(|it| is_leaving(it)) {
        return BTreeMap::new();
    }
    let why = |group: &str| {
        let all = || state.allocations_of(&job.key).filter(move |it| it.slot.group == group);
        let live = || all().filter(|it| it.stop.is_none() && it.finished.is_none());
        let unadmitted = live().filter(|it| !it.admitted).find_map(|it| it.waiting.as_deref());
        let is_outdated = |it: &Allocation| it.revision != job.revision;
        let is_update_stuck = live().any(is_outdated)
            && all().all(|it| is_outdated(it) || it.healthy || it.stop.is_some());
        let is_stuck = state.node.ineligible || is_update_stuck;
        unadmitted.or(job.waiting.as_deref().filter(|_| is_stuck))
    };
    let groups = state.revision(job.revision).job.groups.iter();
    groups.filter_map(|group| Some((group.name.as_str(), why(&group.name)?))).collect()
}
