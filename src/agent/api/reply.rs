//! What the handlers share: their state, their errors and parts of their answers.

use axum::extract;
use axum::http::StatusCode;
use axum::response::{IntoResponse, Response};
use jiff::Timestamp;
use serde::Serialize;
use serde::de::DeserializeOwned;
use serde_json::Value;

use crate::agent::facts::REGION;
use crate::agent::handle::Handle;
use crate::agent::reconcile::Refusal;
use crate::agent::state::{Revision, State};
use crate::model::job::Launch;
use crate::wire;

pub(super) type Agent = extract::State<Handle>;

/// An error as Nomad sends one: a status and plain text.
pub(super) struct Failure(pub StatusCode, pub String);

pub(super) type Answer = Result<Response, Failure>;

impl Failure {
    pub(crate) fn bad_request(error: impl ToString) -> Self {
        Self(StatusCode::BAD_REQUEST, error.to_string())
    }

    pub(crate) fn internal(message: impl ToString) -> Self {
        Self(StatusCode::INTERNAL_SERVER_ERROR, message.to_string())
    }

    pub(crate) fn unsupported(what: &str) -> Self {
        Self::bad_request(format!("the embedded agent does not support {what}"))
    }

    pub(crate) fn not_found(what: &str) -> Self {
        Refusal::NotFound(what.to_owned()).into()
    }
}

impl From<Refusal> for Failure {
    fn from(refusal: Refusal) -> Self {
        let status = match refusal {
            Refusal::NotFound(_) => StatusCode::NOT_FOUND,
            Refusal::Conflict(_) => StatusCode::CONFLICT,
            Refusal::Unavailable(_) => StatusCode::SERVICE_UNAVAILABLE,
        };
        Self(status, refusal.to_string())
    }
}

impl IntoResponse for Failure {
    fn into_response(self) -> Response {
        (self.0, self.1).into_response()
    }
}

pub(super) fn parse<T: DeserializeOwned>(body: &[u8]) -> Result<T, Failure> {
    serde_json::from_slice(if body.is_empty() { b"{}" } else { body }).map_err(Failure::bad_request)
}

pub(super) fn answer(state: &State, body: impl Serialize) -> Answer {
    answer_at(state.index, body)
}

pub(crate) fn answer_at(index: u64, body: impl Serialize) -> Answer {
    Ok(([("X-Nomad-Index", index.to_string())], axum::Json(body)).into_response())
}

pub(super) fn nanos(time: Timestamp) -> i64 {
    time.as_nanosecond().try_into().unwrap_or(i64::MAX)
}

/// The JSON of one revision of a job.
pub(crate) fn job_at(revision: &Revision) -> Value {
    let mut job = wire::job::encode(&revision.job);
    job["Version"] = revision.version.into();
    job["SubmitTime"] = nanos(revision.submitted).into();
    job["JobModifyIndex"] = revision.index.into();
    // Nomad's client requires these fields.
    job["Region"] = REGION.into();
    job["NodePool"] = "default".into();
    job["ParentID"] = Launch::of(&revision.job.id).map_or("", |it| it.parent).into();
    job["Stable"] = false.into();
    job["Stop"] = false.into();
    job
}
