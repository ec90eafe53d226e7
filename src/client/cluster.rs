//! Questions about the cluster beyond one node.

use std::collections::HashMap;

use super::{Client, ClientError, JobRef};
use crate::model::placement::{NodeAttributes, Requirements};
use crate::model::{AllocId, Allocation, JobPlacement, NodeId, NodeListing, Servers};
use crate::wire::cluster::{self, Members, Role};
use crate::wire::placement;

impl Client {
    pub async fn nodes(&self) -> Result<Vec<NodeListing>, ClientError> {
        let listed = self.get(&["nodes"]).pages::<cluster::NodeListing>().await?;
        Ok(listed.into_iter().map(Into::into).collect())
    }

    /// What each unfinished allocation of a node requires of any node that is to run it.
    pub(crate) async fn requirements(
        &self,
        node: &NodeId,
    ) -> Result<HashMap<AllocId, Requirements>, ClientError> {
        let request = self.get(&["node", node.as_str(), "allocations"]);
        let listed = request.pages::<placement::Allocation>().await?;
        Ok(listed.into_iter().filter_map(placement::Allocation::requirements).collect())
    }

    pub(crate) async fn node_attributes(
        &self,
        node: &NodeId,
    ) -> Result<NodeAttributes, ClientError> {
        Ok(self.get(&["node", node.as_str()]).json::<placement::Node>().await?.into())
    }

    pub async fn servers(&self) -> Result<Servers, ClientError> {
        let (members, role) = tokio::try_join!(
            self.get(&["agent", "members"]).json::<Members>(),
            self.get(&["agent", "self"]).json::<Role>(),
        )?;
        Ok(Servers { versions: members.versions(), include_agent: role.is_server() })
    }

    pub(crate) async fn job_placement(&self, job: JobRef<'_>) -> Result<JobPlacement, ClientError> {
        let (namespace, id) = (job.namespace.to_owned(), job.id.to_owned());
        let ended = JobPlacement { namespace, job: id, ..JobPlacement::default() };
        let Some(status) = self.job(job).await?.filter(|status| !status.stopped) else {
            return Ok(ended);
        };
        let mut allocations = self.job_allocations(job).await?;
        allocations.retain(Allocation::is_wanted);
        let counts = status.groups.into_iter().map(|group| (group.name, group.count)).collect();
        Ok(JobPlacement { version: status.version, counts, allocations, ..ended })
    }
}
