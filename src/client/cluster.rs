//! Questions about the cluster beyond one node.

use std::collections::{BTreeMap, HashMap};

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

    pub(crate) async fn has_several_nodes(&self) -> Result<bool, ClientError> {
        let first = self.get(&["nodes"]).query("per_page", "2");
        Ok(first.first_page::<serde::de::IgnoredAny>().await?.len() > 1)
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

    /// What each group of a job requires of a node.
    pub(crate) async fn job_requirements(
        &self,
        job: JobRef<'_>,
    ) -> Result<BTreeMap<String, Requirements>, ClientError> {
        Ok(self.about(job, &[]).json::<placement::Job>().await?.requirements())
    }

    pub(crate) async fn node_listing(&self, node: &NodeId) -> Result<NodeListing, ClientError> {
        Ok(self.get(&["node", node.as_str()]).json::<cluster::NodeListing>().await?.into())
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

    /// Leaves `belongs_here` empty, since that depends on the node.
    pub(crate) async fn job_placement(&self, job: JobRef<'_>) -> Result<JobPlacement, ClientError> {
        let (status, evaluations) = tokio::try_join!(self.job(job), self.evaluations(job))?;
        let ended = JobPlacement {
            namespace: job.namespace.to_owned(),
            job: job.id.to_owned(),
            stopped_at: evaluations.stopped_at(),
            is_stopped: status.as_ref().is_some_and(|it| it.stopped),
            waiting_evaluations: evaluations.waiting(),
            ..JobPlacement::default()
        };
        let Some(status) = status.filter(|status| !status.stopped) else { return Ok(ended) };
        let all = self.job_allocations(job).await?;
        let (allocations, former) = all.into_iter().partition(Allocation::is_wanted);
        Ok(JobPlacement {
            scheduler: status.kind,
            version: status.version,
            counts: status.groups.into_iter().map(|group| (group.name, group.count)).collect(),
            allocations,
            former,
            unplaced: evaluations.unplaced(),
            ..ended
        })
    }
}
