//! The calls that diagnosis makes: the agent, its node and the node's allocations.

use super::{Client, ClientError};
use crate::model::{Agent, AllocId, Allocation, JobsByFeature, Node, NodeId, RunRecord};
use crate::wire;

/// A namespace that no cluster has, so only a rule for all namespaces grants it.
const NO_SUCH_NAMESPACE: &str = "opsctl-acl-probe-7c1f0e52";

impl Client {
    pub async fn agent(&self) -> Result<Agent, ClientError> {
        Ok(self.get(&["agent", "self"]).json::<wire::agent::AgentSelf>().await?.into())
    }

    pub async fn node(&self, id: &NodeId) -> Result<Node, ClientError> {
        Ok(self.get(&["node", id.as_str()]).json::<wire::node::Node>().await?.into())
    }

    /// Silently lacks the namespaces that the token cannot read: see
    /// [`Self::lists_everywhere`].
    pub(crate) async fn node_allocations(
        &self,
        id: &NodeId,
    ) -> Result<Vec<Allocation>, ClientError> {
        let request = self.get(&["node", id.as_str(), "allocations"]);
        let listed = request.pages::<wire::allocation::Allocation>().await?;
        Ok(listed.into_iter().map(Into::into).collect())
    }

    /// Lacks the same namespaces as [`Self::node_allocations`].
    pub(crate) async fn job_features(&self, id: &NodeId) -> Result<JobsByFeature, ClientError> {
        let listed = self.get(&["node", id.as_str(), "allocations"]).pages().await?;
        Ok(wire::features::jobs_by_feature(&listed))
    }

    /// Every allocation that the token can read, in less detail: their tasks' definitions are
    /// missing.
    pub(crate) async fn cluster_allocations(&self) -> Result<Vec<Allocation>, ClientError> {
        let request = self.get(&["allocations"]).query("namespace", "*").query("per_page", "1000");
        let listed = request.large().pages::<wire::allocation::Allocation>().await?;
        Ok(listed.into_iter().map(Into::into).collect())
    }

    /// `None`: the cluster has no such allocation.
    pub async fn allocation(&self, id: &AllocId) -> Result<Option<Allocation>, ClientError> {
        match self.get(&["allocation", id.as_str()]).json::<wire::allocation::Allocation>().await {
            Ok(allocation) => Ok(Some(allocation.into())),
            Err(error) if error.is_not_found() => Ok(None),
            Err(error) => Err(error),
        }
    }

    /// Whether the token may list `allocations` or `jobs` in `namespace "*"`. Asking for a refusal
    /// works for tokens with roles and for workload identities, which cannot read their own policies.
    pub(crate) async fn lists_everywhere(&self, list: &str) -> Result<bool, ClientError> {
        match self.get(&[list]).query("namespace", NO_SUCH_NAMESPACE).bytes().await {
            Ok(_) => Ok(true),
            Err(error) if error.is_denied() => Ok(false),
            Err(error) => Err(error),
        }
    }

    /// The embedded agent's alone.
    pub async fn runs(&self) -> Result<Vec<RunRecord>, ClientError> {
        self.get(&["opsctl", "runs"]).json().await
    }
}
