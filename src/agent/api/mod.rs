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
mod reply;
mod runs;
mod tcp;
mod usage;

use axum::extract::DefaultBodyLimit;
use axum::http::{StatusCode, Uri};
use axum::{Extension, Router, middleware};

use self::reply::Failure;
pub use self::tcp::Tcp;
pub(crate) use self::tcp::TcpServer;
use self::usage::Capacity;
use super::handle::Handle;

const MAX_BODY_BYTES: usize = 8 << 20;

/// Asks for no token: the socket lets in only its own user, and [`TcpServer`] adds the check.
pub(crate) fn router(handle: Handle) -> Router {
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
