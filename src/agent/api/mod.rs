//! The part of Nomad's HTTP API that one node needs. Our own routes are under `/v1/opsctl/`.

mod actions;
mod allocations;
mod checks;
mod connections;
mod deployments;
mod derived_id;
mod evaluations;
mod exec;
mod jobs;
mod logs;
mod metrics;
mod node;
mod query;
mod reply;
mod runs;
mod tcp;
mod usage;
mod versions;

use axum::extract::DefaultBodyLimit;
use axum::handler::Handler;
use axum::http::{StatusCode, Uri};
use axum::routing::{MethodRouter, get, post};
use axum::{Extension, Router, middleware};

pub(crate) use self::connections::serve_socket;
use self::reply::{Agent, Failure, answer};
pub use self::tcp::Tcp;
pub(crate) use self::tcp::TcpServer;
use self::usage::Capacity;
use super::facts::REGION;
use super::handle::Handle;

const MAX_BODY_BYTES: usize = 8 << 20;

/// Asks for no token: the socket lets in only its own user, and [`TcpServer`] adds the check.
pub(crate) fn router(handle: Handle) -> Router {
    Router::new()
        .route("/v1/agent/health", get(node::health))
        .route("/v1/agent/self", get(node::agent))
        .route("/v1/allocation/{id}", get(allocations::read))
        .route("/v1/allocation/{id}/stop", write(actions::stop))
        .route("/v1/allocations", get(allocations::list))
        .route("/v1/client/allocation/{id}/checks", get(checks::of_allocation))
        .route("/v1/client/allocation/{id}/exec", get(exec::open))
        .route("/v1/client/allocation/{id}/restart", write(actions::restart))
        .route("/v1/client/allocation/{id}/signal", write(actions::signal))
        .route("/v1/client/allocation/{id}/stats", get(usage::of_allocation))
        .route("/v1/client/fs/logs/{id}", get(logs::read))
        .route("/v1/client/stats", get(usage::of_host))
        .route("/v1/deployment/allocations/{id}", get(deployments::list_allocations))
        .route("/v1/deployment/{id}", get(deployments::read))
        .route("/v1/evaluation/{id}", get(evaluations::read))
        .route("/v1/evaluation/{id}/allocations", get(evaluations::list_allocations))
        .route("/v1/job/{id}", write(jobs::register).get(jobs::read).delete(jobs::stop))
        .route("/v1/job/{id}/allocations", get(allocations::of_job))
        .route("/v1/job/{id}/deployment", get(deployments::of_job))
        .route("/v1/job/{id}/deployments", get(deployments::all_of_job))
        .route("/v1/job/{id}/evaluations", get(evaluations::of_job))
        .route("/v1/job/{id}/periodic/force", write(versions::force_launch))
        .route("/v1/job/{id}/plan", write(versions::plan))
        .route("/v1/job/{id}/revert", write(versions::revert))
        .route("/v1/job/{id}/summary", get(jobs::read_summary))
        .route("/v1/job/{id}/versions", get(versions::list))
        .route("/v1/jobs", write(jobs::register).get(jobs::list))
        .route("/v1/metrics", get(metrics::read))
        .route("/v1/node/{id}", get(node::read))
        .route("/v1/node/{id}/allocations", get(allocations::of_node))
        .route("/v1/node/{id}/drain", write(actions::drain))
        .route("/v1/node/{id}/eligibility", write(actions::eligibility))
        .route("/v1/nodes", get(node::list))
        .route("/v1/opsctl/runs", get(runs::list))
        .route("/v1/opsctl/runs/{id}/adopt", post(runs::adopt))
        .route("/v1/opsctl/runs/{id}/release", post(runs::release))
        .route("/v1/regions", get(async |agent: Agent| answer(&agent.view(), [REGION])))
        .route("/v1/system/gc", write(actions::collect))
        .route("/v1/validate/job", write(jobs::validate))
        .fallback(unknown_route)
        .layer(middleware::from_fn_with_state(handle.clone(), query::serve))
        .layer(Extension(Capacity::measure(handle.setup.layout.root())))
        .layer(DefaultBodyLimit::max(MAX_BODY_BYTES))
        .with_state(handle)
}

/// Nomad takes PUT and POST alike.
fn write<T: 'static>(handler: impl Handler<T, Handle>) -> MethodRouter<Handle> {
    post(handler.clone()).put(handler)
}

async fn unknown_route(uri: Uri) -> Failure {
    Failure(StatusCode::NOT_FOUND, format!("the embedded agent does not serve {}", uri.path()))
}
