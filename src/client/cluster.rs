//! Questions about the cluster beyond one node.

use super::{Client, ClientError, JobRef};
use crate::model::{Allocation, JobPlacement, NodeListing, Servers};
use crate::wire::cluster::{self, Members, Role};

impl Client {
    pub async fn nodes(&self) -> Result<Vec<NodeListing>, ClientError> {
        let listed = self.get(&["nodes"]).pages::<cluster::NodeListing>().await?;
        Ok(listed.into_iter().map(Into::into).collect())
    }

    pub async fn servers(&self) -> Result<Servers, ClientError> {
        let (members, role) = tokio::try_join!(
            self.get(&["agent", "members"]).json::<Members>(),
            self.get(&["agent", "self"]).json::<Role>(),
        )?;
        Ok(Servers { versions: members.versions(), include_agent: role.is_server() })
    }

    pub async fn job_placement(&self, job: JobRef<'_>) -> Result<JobPlacement, ClientError> {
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
