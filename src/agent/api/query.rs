//! The query parameters and headers that several routes of Nomad's API share.

use std::time::Duration;

use axum::extract::{self, Query, Request};
use axum::http::{HeaderValue, Method};
use axum::middleware::Next;
use serde::Deserialize;

use super::reply::{Answer, Failure};
use crate::agent::facts::REGION;
use crate::agent::handle::Handle;
use crate::agent::state::JobKey;
use crate::model::duration;
use crate::model::job::DEFAULT_NAMESPACE;

/// This is also the default wait.
const LONGEST_WAIT: Duration = Duration::from_mins(5);

/// Which jobs or allocations a request is about.
#[derive(Default, Deserialize)]
#[serde(default)]
pub(super) struct Scope {
    namespace: String,
    prefix: String,
    filter: String,
}

/// `nomad job periodic force` lists jobs with this filter.
const ONLY_PERIODIC: &str = "Periodic is not nil";

impl Scope {
    pub(super) fn wants_only_periodic(&self) -> bool {
        self.filter == ONLY_PERIODIC
    }

    /// The namespace, if the request names one.
    pub(super) fn named(&self) -> Option<&str> {
        Some(self.namespace.as_str()).filter(|name| !["", "*"].contains(name))
    }

    pub(super) fn key(&self, id: String) -> JobKey {
        JobKey { namespace: self.named().unwrap_or(DEFAULT_NAMESPACE).to_owned(), id }
    }

    pub(super) fn has(&self, namespace: &str, id: &str) -> bool {
        let wanted = self.named().unwrap_or(DEFAULT_NAMESPACE);
        (self.namespace == "*" || wanted == namespace) && self.has_prefix(id)
    }

    pub(crate) fn has_prefix(&self, id: &str) -> bool {
        id.starts_with(&self.prefix)
    }
}

/// How to stop a job or an allocation.
#[derive(Default, Deserialize)]
#[serde(default)]
pub(super) struct Stopping {
    pub purge: bool,
    no_shutdown_delay: bool,
}

impl Stopping {
    pub(super) fn check(&self) -> Result<(), Failure> {
        if self.no_shutdown_delay { Err(Failure::unsupported("no_shutdown_delay")) } else { Ok(()) }
    }
}

#[derive(Default, Deserialize)]
#[serde(default)]
pub(super) struct Common {
    region: String,
    filter: String,
    index: Option<u64>,
    wait: Option<String>,
}

/// Holds a blocking query back until the state has changed, and adds the headers that Nomad's own
/// client insists on.
pub(super) async fn serve(
    extract::State(handle): extract::State<Handle>,
    Query(common): Query<Common>,
    request: Request,
    next: Next,
) -> Answer {
    if !["", REGION].contains(&common.region.as_str()) {
        return Err(Failure::internal("No path to region"));
    }
    // A caller that acts on a list must not be given more than it asked for.
    let is_honoured = common.filter == ONLY_PERIODIC && request.uri().path() == "/v1/jobs";
    if !common.filter.is_empty() && !is_honoured {
        return Err(Failure::unsupported("filter"));
    }
    if let Some(seen) = common.index.filter(|&index| index > 0 && request.method() == Method::GET) {
        let wait = common.wait.as_deref().map(duration::parse).transpose();
        let wait = wait.map_err(Failure::bad_request)?.filter(|wait| !wait.is_zero());
        let wait = wait.map_or(LONGEST_WAIT, |wait| wait.min(LONGEST_WAIT));
        // At the end of the wait the answer is the state as it is.
        let _ = tokio::time::timeout(wait, handle.until(|state| state.index > seen)).await;
    }
    let mut response = next.run(request).await;
    response.headers_mut().insert("X-Nomad-KnownLeader", HeaderValue::from_static("true"));
    response.headers_mut().insert("X-Nomad-LastContact", HeaderValue::from_static("0"));
    Ok(response)
}
