//! Finding out whether Nomad would accept a request, without making it.
//!
//! Nomad checks the token before it checks the request. So each call here sends an invalid request
//! that needs the same right as the real one. It changes nothing, and the kind of error answers.

use serde_json::json;

use super::{Client, ClientError, Method, Request};
use crate::model::{AllocId, NodeId};

impl Client {
    pub(crate) async fn may_drain(&self, node: &NodeId) -> Result<(), ClientError> {
        let request = self.request(Method::PUT, &["node", node.as_str(), "eligibility"]);
        probe(request.body(&json!({"Eligibility": "opsctl-acl-probe"}))).await
    }

    pub(crate) async fn may_stop_job(
        &self,
        namespace: &str,
        purge: bool,
    ) -> Result<(), ClientError> {
        let request = self.request(Method::DELETE, &["job", ""]).query("namespace", namespace);
        probe(request.query("purge", &purge.to_string())).await
    }

    /// Stopping and restarting need the same right.
    pub(crate) async fn may_stop_allocation(&self, id: &AllocId) -> Result<(), ClientError> {
        let request = self.request(Method::PUT, &["client", "allocation", id.as_str(), "restart"]);
        // No task has a slash in its name.
        probe(request.body(&json!({"TaskName": "opsctl/acl-probe"}))).await
    }
}

async fn probe(request: Request<'_>) -> Result<(), ClientError> {
    // Nomad answers 500 also when the request has not reached whoever checks the token.
    let is_unrouted = |error: &ClientError| {
        ["No cluster leader", "no servers", "No path to"]
            .iter()
            .any(|it| error.to_string().contains(it))
    };
    match request.bytes().await {
        Err(error @ ClientError::Status { status: 400 | 500, .. })
            if !error.is_denied() && !is_unrouted(&error) =>
        {
            Ok(())
        }
        other => other.map(drop),
    }
}
