//! The calls behind `drain`, `adopt` and `release`.

use std::time::Duration;

use serde_json::json;

use super::{Client, ClientError, Method};
use crate::model::{DrainDeadline, DrainMeta, DrainSpec, NodeId, RunId};
use crate::wire::node::{DEFERS_SYSTEM_JOBS, WAS_ELIGIBLE};

/// The embedded agent answers these once they have taken effect, or after a minute.
const SETTLING: Duration = Duration::from_mins(1);

impl Client {
    pub(crate) async fn start_drain(
        &self,
        node: &NodeId,
        spec: &DrainSpec,
        DrainMeta { was_eligible, defers_system_jobs }: DrainMeta,
    ) -> Result<(), ClientError> {
        let deadline = match spec.deadline {
            DrainDeadline::Never => 0,
            DrainDeadline::After(span) if !span.is_zero() => {
                i64::try_from(span.as_nanos()).unwrap_or(i64::MAX)
            }
            DrainDeadline::After(_) | DrainDeadline::Now => -1,
        };
        let mut meta = json!({ WAS_ELIGIBLE: was_eligible.to_string() });
        if defers_system_jobs {
            meta[DEFERS_SYSTEM_JOBS] = "true".into();
        }
        if let Some(message) = &spec.message {
            meta["message"] = message.as_str().into();
        }
        let ignore_system_jobs = spec.ignore_system_jobs || defers_system_jobs;
        let drain = json!({ "Deadline": deadline, "IgnoreSystemJobs": ignore_system_jobs });
        self.put(&["node", node.as_str(), "drain"], json!({ "DrainSpec": drain, "Meta": meta }))
            .await
    }

    pub(crate) async fn cancel_drain(
        &self,
        node: &NodeId,
        mark_eligible: bool,
    ) -> Result<(), ClientError> {
        let body = json!({ "DrainSpec": null, "MarkEligible": mark_eligible });
        self.put(&["node", node.as_str(), "drain"], body).await
    }

    pub(crate) async fn mark_eligible(&self, node: &NodeId) -> Result<(), ClientError> {
        self.put(&["node", node.as_str(), "eligibility"], json!({ "Eligibility": "eligible" }))
            .await
    }

    /// The embedded agent's alone.
    pub(crate) async fn adopt_run(&self, run: &RunId, replace: bool) -> Result<(), ClientError> {
        let request = self.request(Method::POST, &["opsctl", "runs", run.as_str(), "adopt"]);
        request.body(&json!({ "replace": replace })).patient(SETTLING).bytes().await.map(drop)
    }

    /// The embedded agent's alone.
    pub(crate) async fn release_run(&self, run: &RunId) -> Result<(), ClientError> {
        let request = self.request(Method::POST, &["opsctl", "runs", run.as_str(), "release"]);
        request.patient(SETTLING).bytes().await.map(drop)
    }

    async fn put(&self, path: &[&str], body: serde_json::Value) -> Result<(), ClientError> {
        self.request(Method::PUT, path).body(&body).bytes().await.map(drop)
    }
}
