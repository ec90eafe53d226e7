//! The part of Nomad's HTTP API that one node needs. Our own routes are under `/v1/opsctl/`.

mod actions;
mod allocations;
mod jobs;
mod metrics;
mod node;
mod runs;

use axum::Router;
use axum::extract::DefaultBodyLimit;
use axum::http::StatusCode;
use axum::response::{IntoResponse, Response};
use axum::routing::get;
use serde::Serialize;

use super::handle::Handle;
use super::reconcile::Refusal;
use super::state::State;

const MAX_BODY_BYTES: usize = 8 << 20;

pub fn router(handle: Handle) -> Router {
    Router::new()
        .route("/v1/agent/self", get(node::agent))
        .route("/v1/node/{id}", get(node::read))
        .route("/v1/node/{id}/allocations", get(allocations::of_node))
        .route("/v1/allocation/{id}", get(allocations::read))
        .route("/v1/jobs", get(jobs::list).put(jobs::run).post(jobs::run))
        .route("/v1/job/{id}", get(jobs::read).delete(jobs::stop))
        .route("/v1/job/{id}/allocations", get(allocations::of_job))
        .merge(actions::routes())
        .merge(metrics::routes())
        .merge(runs::routes())
        .layer(DefaultBodyLimit::max(MAX_BODY_BYTES))
        .with_state(handle)
}

/// An error as Nomad sends one: a status and plain text.
struct Failure(StatusCode, String);

type Answer = Result<Response, Failure>;

impl Failure {
    fn bad_request(error: impl ToString) -> Self {
        Self(StatusCode::BAD_REQUEST, error.to_string())
    }

    fn not_found(what: &str) -> Self {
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

fn answer(state: &State, body: impl Serialize) -> Answer {
    Ok(([("X-Nomad-Index", state.index.to_string())], axum::Json(body)).into_response())
}
