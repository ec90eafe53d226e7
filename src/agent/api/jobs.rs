//! Jobs.

use axum::body::Bytes;
use axum::extract::{self, Path, Query};
use serde::Deserialize;
use serde_json::{Value, json};

use super::allocations::nanos;
use super::{Answer, Failure, answer};
use crate::agent::handle::Handle;
use crate::agent::reconcile::Request;
use crate::agent::state::{JobKey, JobState, Revision, State, Wish};
use crate::model::job::DEFAULT_NAMESPACE;
use crate::wire;

#[derive(Default, Deserialize)]
#[serde(default)]
pub struct Parameters {
    namespace: Option<String>,
    prefix: String,
    purge: bool,
}

impl Parameters {
    fn namespace(&self) -> &str {
        self.namespace.as_deref().filter(|name| !name.is_empty()).unwrap_or(DEFAULT_NAMESPACE)
    }

    pub fn key(&self, id: String) -> JobKey {
        JobKey { namespace: self.namespace().to_owned(), id }
    }
}

pub async fn list(
    extract::State(handle): extract::State<Handle>,
    Query(parameters): Query<Parameters>,
) -> Answer {
    let state = handle.view();
    let wanted = |key: &&JobKey| {
        ["*", &key.namespace].contains(&parameters.namespace())
            && key.id.starts_with(&parameters.prefix)
    };
    let stub = |job| {
        let mut job = current(&state, job);
        job.as_object_mut().map(|fields| fields.remove("TaskGroups"));
        job
    };
    let jobs = state.jobs.keys().filter(wanted).filter_map(|key| state.job(key));
    answer(&state, jobs.map(stub).collect::<Value>())
}

pub async fn read(
    extract::State(handle): extract::State<Handle>,
    Path(id): Path<String>,
    Query(parameters): Query<Parameters>,
) -> Answer {
    let state = handle.view();
    let job = state.job(&parameters.key(id)).ok_or_else(|| Failure::not_found("job"))?;
    answer(&state, current(&state, job))
}

pub async fn run(extract::State(handle): extract::State<Handle>, body: Bytes) -> Answer {
    let body: Value = serde_json::from_slice(&body).map_err(Failure::bad_request)?;
    let wire::job::Accepted { job, warnings } =
        wire::job::decode(&body["Job"]).map_err(Failure::bad_request)?;
    let key = JobKey::of(&job);
    let if_revision = body["JobModifyIndex"].as_u64().filter(|_| body["EnforceIndex"] == true);
    let accepted = handle.submit(Request::RunJob { job: Box::new(job), if_revision }).await?;
    let state = handle.view();
    let body = json!({
        "EvalID": "",
        "JobModifyIndex": state.job(&key).map(|job| job.revision),
        "Index": accepted.index,
        "Warnings": warnings.iter().map(ToString::to_string).collect::<Vec<_>>().join("\n"),
    });
    answer(&state, body)
}

pub async fn stop(
    extract::State(handle): extract::State<Handle>,
    Path(id): Path<String>,
    Query(parameters): Query<Parameters>,
) -> Answer {
    let request = Request::StopJob { job: parameters.key(id), purge: parameters.purge };
    let index = handle.submit(request).await?.index;
    answer(&handle.view(), json!({ "EvalID": "", "JobModifyIndex": index, "Index": index }))
}

/// A job as one revision had it.
pub fn revision(revision: &Revision) -> Value {
    let mut job = wire::job::encode(&revision.job);
    job["Version"] = revision.version.into();
    job["SubmitTime"] = nanos(revision.submitted).into();
    job["JobModifyIndex"] = revision.index.into();
    job
}

fn current(state: &State, job: &JobState) -> Value {
    let stopped = job.wish == Wish::Stop;
    let status = match state.allocations_of(&job.key).any(|it| it.finished.is_none()) {
        true => "running",
        false if job.waiting.is_some() => "pending",
        false => "dead",
    };
    let mut json = revision(state.revision(job.revision));
    json["Stop"] = stopped.into();
    json["Status"] = status.into();
    json["StatusDescription"] = job.waiting.as_deref().unwrap_or_default().into();
    json["CreateIndex"] = job.create_index.into();
    json["ModifyIndex"] = job.modify_index.into();
    json
}
