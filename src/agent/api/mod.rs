//! The part of Nomad's HTTP API that one node needs. Our own routes are under `/v1/opsctl/`.

mod actions;
mod allocations;
mod deployments;
mod derived_id;
mod evaluations;
mod jobs;
mod logs;
mod metrics;
mod node;
mod query;
mod runs;
mod tcp;
mod usage;

use axum::extract::{self, DefaultBodyLimit};
use axum::http::{StatusCode, Uri};
use axum::response::{IntoResponse, Response};
use axum::{Extension, Router, middleware};
use serde::Serialize;
use serde::de::DeserializeOwned;

pub use self::tcp::{Tcp, TcpServer};
use self::usage::Capacity;
use super::handle::Handle;
use super::reconcile::Refusal;
use super::state::State;

const MAX_BODY_BYTES: usize = 8 << 20;

type Agent = extract::State<Handle>;

/// Asks for no token: the socket lets in only its own user, and [`TcpServer`] adds the check.
pub fn router(handle: Handle) -> Router {
    Router::new()
        .merge(actions::routes())
        .merge(allocations::routes())
        .merge(deployments::routes())
        .merge(evaluations::routes())
        .merge(jobs::routes())
        .merge(logs::routes())
        .merge(metrics::routes())
        .merge(node::routes())
        .merge(runs::routes())
        .merge(usage::routes())
        .fallback(unknown_route)
        .layer(middleware::from_fn_with_state(handle.clone(), query::serve))
        .layer(Extension(Capacity::measure(handle.setup.layout.root())))
        .layer(DefaultBodyLimit::max(MAX_BODY_BYTES))
        .with_state(handle)
}

async fn unknown_route(uri: Uri) -> Failure {
    Failure(StatusCode::NOT_FOUND, format!("the embedded agent does not serve {}", uri.path()))
}

/// An error as Nomad sends one: a status and plain text.
struct Failure(StatusCode, String);

type Answer = Result<Response, Failure>;

impl Failure {
    fn bad_request(error: impl ToString) -> Self {
        Self(StatusCode::BAD_REQUEST, error.to_string())
    }

    fn unsupported(what: &str) -> Self {
        Self::bad_request(format!("the embedded agent does not support {what}"))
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

fn parse<T: DeserializeOwned>(body: &[u8]) -> Result<T, Failure> {
    serde_json::from_slice(if body.is_empty() { b"{}" } else { body }).map_err(Failure::bad_request)
}

fn answer(state: &State, body: impl Serialize) -> Answer {
    answer_at(state.index, body)
}

fn answer_at(index: u64, body: impl Serialize) -> Answer {
    Ok(([("X-Nomad-Index", index.to_string())], axum::Json(body)).into_response())
}
