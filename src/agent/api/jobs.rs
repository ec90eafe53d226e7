//! Jobs.

use axum::body::Bytes;
use axum::extract::{Path, Query};
use serde::Deserialize;
use serde_json::{Map, Value, json};

use super::evaluations;
use super::query::{Scope, Stopping};
use super::reply::{Agent, Answer, Failure, answer, job_at, parse};
use crate::agent::reconcile::Request;
use crate::agent::state::{DesiredState, JobKey, JobState, Launches, Outcome, State};
use crate::model::ClientStatus;
use crate::model::job::Group;
use crate::wire;
use crate::wire::job::{Accepted, JobProblem, Rejected, lines};

pub(super) async fn list(agent: Agent, Query(scope): Query<Scope>) -> Answer {
    let state = agent.view();
    let keys = state.jobs.keys().filter(|key| scope.has(&key.namespace, &key.id));
    let stub = |job| {
        let mut json = current(&state, job);
        json["JobSummary"] = summary(&state, job);
        json.as_object_mut().map(|fields| fields.remove("TaskGroups"));
        json["Periodic"] = json["Periodic"].is_object().into();
        json
    };
    let stubs = keys.filter_map(|key| state.job(key)).map(stub);
    answer(
        &state,
        stubs
            .filter(|it| it["Periodic"] == true || !scope.wants_only_periodic())
            .collect::<Value>(),
    )
}

pub(super) async fn read(
    agent: Agent,
    Path(id): Path<String>,
    Query(scope): Query<Scope>,
) -> Answer {
    let state = agent.view();
    answer(&state, current(&state, find(&state, &scope.key(id))?))
}

pub(super) async fn read_summary(
    agent: Agent,
    Path(id): Path<String>,
    Query(scope): Query<Scope>,
) -> Answer {
    let state = agent.view();
    answer(&state, summary(&state, find(&state, &scope.key(id))?))
}

pub(super) fn find<'a>(state: &'a State, key: &JobKey) -> Result<&'a JobState, Failure> {
    state.job(key).ok_or_else(|| Failure::not_found("job"))
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "PascalCase")]
pub(super) struct Submission {
    #[serde(alias = "job")]
    job: Value,
    enforce_index: bool,
    job_modify_index: u64,
    preserve_counts: bool,
    preserve_resources: bool,
}

impl Submission {
    /// As in Nomad, a namespace in the request overrides the one in the job.
    pub(super) fn decode(&mut self, scope: &Scope) -> Result<Accepted, Rejected> {
        if let (Some(namespace), Some(job)) = (scope.named(), self.job.as_object_mut()) {
            job.retain(|key, _| !key.eq_ignore_ascii_case("Namespace"));
            job.insert("Namespace".to_owned(), namespace.into());
        }
        wire::job::decode(&self.job)
    }
}

pub(super) async fn register(
    agent: Agent,
    id: Option<Path<String>>,
    Query(scope): Query<Scope>,
    body: Bytes,
) -> Answer {
    let mut submission: Submission = parse(&body)?;
    if submission.preserve_counts || submission.preserve_resources {
        return Err(Failure::unsupported("keeping a job's counts or resources"));
    }
    let Accepted { job, warnings } = submission.decode(&scope).map_err(Failure::bad_request)?;
    if id.is_some_and(|Path(id)| id != job.id) {
        return Err(Failure::bad_request("the job's ID is not the one in the path"));
    }
    let key = JobKey::of(&job);
    let if_revision = submission.enforce_index.then_some(submission.job_modify_index);
    submit(&agent, &key, Request::RunJob { job: Box::new(job), if_revision }, &warnings).await
}

/// For a request that may give a job a new version.
pub(super) async fn submit(
    agent: &Agent,
    key: &JobKey,
    request: Request,
    warnings: &[JobProblem],
) -> Answer {
    let before = agent.view().index;
    let accepted = agent.submit(request).await?;
    let state = agent.view();
    let job = state.job(key).map(|job| state.revision(job.revision));
    let is_evaluated = job.is_none_or(|it| it.job.periodic.is_none());
    let body = json!({
        "EvalID": if is_evaluated { evaluations::id(&state, key, before) } else { String::new() },
        "JobModifyIndex": job.map(|it| it.index),
        "Index": accepted.index,
        "Warnings": lines(warnings),
    });
    answer(&state, body)
}

pub(super) async fn validate(agent: Agent, Query(scope): Query<Scope>, body: Bytes) -> Answer {
    let body = match parse::<Submission>(&body)?.decode(&scope) {
        Ok(accepted) => {
            json!({"DriverConfigValidated": true, "Warnings": lines(&accepted.warnings)})
        }
        Err(rejected) => json!({
            "DriverConfigValidated": true,
            "ValidationErrors": rejected.errors().map(JobProblem::to_string).collect::<Value>(),
            "Error": rejected.to_string(),
        }),
    };
    answer(&agent.view(), body)
}

pub(super) async fn stop(
    agent: Agent,
    Path(id): Path<String>,
    Query(scope): Query<Scope>,
    Query(how): Query<Stopping>,
) -> Answer {
    how.check()?;
    let (job, before) = (scope.key(id), agent.view());
    let evaluation = evaluations::id(&before, &job, before.index);
    let index = agent.submit(Request::StopJob { job, purge: how.purge }).await?.index;
    answer(&agent.view(), json!({ "EvalID": evaluation, "JobModifyIndex": index, "Index": index }))
}

fn current(state: &State, job: &JobState) -> Value {
    let revision = state.revision(job.revision);
    let is_scheduled = revision.job.periodic.is_some() && job.desired == DesiredState::Run;
    let status = if is_scheduled || state.allocations_of(&job.key).any(|it| it.admitted) {
        "running"
    } else if state.is_dead(job) {
        "dead"
    } else {
        "pending"
    };
    let description =
        if is_scheduled { Some(schedule(&job.launches)) } else { job.waiting.clone() };
    let mut json = job_at(revision);
    json["Stable"] = (job.outcome() == Some(&Outcome::Stable)).into();
    json["Stop"] = (job.desired == DesiredState::Stop).into();
    json["Status"] = status.into();
    json["StatusDescription"] = description.unwrap_or_default().into();
    json["CreateIndex"] = job.create_index.into();
    json["ModifyIndex"] = job.modify_index.into();
    json
}

fn schedule(Launches { next, skipped, .. }: &Launches) -> String {
    let next =
        next.map_or("no launch is due".to_owned(), |it| format!("the next launch is at {it}"));
    [next].into_iter().chain(skipped.clone()).collect::<Vec<_>>().join("; ")
}

/// Counts the allocations that are still on record, where Nomad counts all there ever were.
fn summary(state: &State, job: &JobState) -> Value {
    let of_group = |group: &Group| {
        let all = || state.allocations_of(&job.key).filter(|it| it.slot.group == group.name);
        let count = |status| all().filter(|it| it.status() == status).count();
        let queued =
            all().filter(|it| it.status() == ClientStatus::Pending && !it.admitted).count();
        let counts = json!({
            "Queued": queued,
            "Starting": count(ClientStatus::Pending) - queued,
            "Running": count(ClientStatus::Running),
            "Complete": count(ClientStatus::Complete),
            "Failed": count(ClientStatus::Failed),
        });
        (group.name.clone(), counts)
    };
    json!({
        "JobID": job.key.id,
        "Namespace": job.key.namespace,
        "Summary": state.revision(job.revision).job.groups.iter().map(of_group).collect::<Map<_, _>>(),
    })
}
