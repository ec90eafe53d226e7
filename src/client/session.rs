//! An agent that has answered, and finding the job or allocation that an operator names.

use super::{Client, ClientError, JobRef};
use crate::model::job::DEFAULT_NAMESPACE;
use crate::model::{Agent, AgentKind, AllocQuery, Allocation, JobStatus, Problem};

pub struct Session {
    pub client: Client,
    pub agent: Agent,
}

#[derive(Debug, thiserror::Error)]
pub enum LookupError {
    #[error(transparent)]
    Read(#[from] ClientError),
    /// The name fits nothing, or more than one thing.
    #[error("{0}")]
    BadName(Problem),
}

impl From<Problem> for LookupError {
    fn from(problem: Problem) -> Self {
        Self::BadName(problem)
    }
}

/// The namespace in which to look for one job. `*` names none.
pub fn job_namespace(chosen: Option<&str>) -> &str {
    chosen.filter(|name| *name != "*").unwrap_or(DEFAULT_NAMESPACE)
}

impl Session {
    pub async fn open(client: Client) -> Result<Self, ClientError> {
        let agent = match client.agent().await {
            // A token made for deploying may not read the agent. Only Nomad has such tokens.
            Err(error) if error.is_denied() && client.answers_like_nomad().await => {
                Agent::default()
            }
            other => other?,
        };
        Ok(Self { client, agent })
    }

    /// `Nomad at http://127.0.0.1:4646`
    pub fn name(&self) -> String {
        let article = if self.agent.kind == AgentKind::Embedded { "the " } else { "" };
        format!("{article}{} at {}", self.agent.kind, self.client.address())
    }

    /// The job with exactly this id: a prefix that is unique today may not be tomorrow.
    pub async fn find_job(&self, id: &str) -> Result<JobStatus, LookupError> {
        let namespace = job_namespace(self.client.namespace());
        // In a URL these would be path steps, not names.
        if !["", ".", ".."].contains(&id)
            && let Some(job) = self.client.job(JobRef { namespace, id }).await?
        {
            return Ok(job);
        }
        // The list only improves the hint.
        let similar =
            self.client.jobs("*").await.into_iter().flatten().filter(|job| job.id.starts_with(id));
        let hint = match similar.min_by_key(|job| job.id.len()) {
            Some(job) if job.namespace == namespace => format!("did you mean {}?", job.id),
            Some(job) => format!("did you mean --namespace {} {}?", job.namespace, job.id),
            None => "`opsctl job status` lists the jobs".to_owned(),
        };
        let message = format!("{} has no job {id:?} in namespace {namespace}", self.name());
        Err(Problem::new(message, hint).into())
    }

    /// By the start of its id, on any node; or by its name, its group's or its job's, on this node.
    pub async fn find_allocation(&self, text: &str) -> Result<Allocation, LookupError> {
        let query = AllocQuery(text);
        let (by_id, here) = self.candidates(query).await?;
        let found = query.one(&by_id, &here)?.ok_or_else(|| self.no_allocation(text))?;
        self.whole(found, text).await
    }

    /// As [`Self::find_allocation`], but a name may fit several. The result is never empty.
    pub async fn find_allocations(&self, text: &str) -> Result<Vec<Allocation>, LookupError> {
        let query = AllocQuery(text);
        let (by_id, here) = self.candidates(query).await?;
        match query.several(&by_id, &here)?[..] {
            [] => Err(self.no_allocation(text).into()),
            [only] => Ok(vec![self.whole(only, text).await?]),
            // These are from the node's list, which has their tasks' definitions.
            ref several => Ok(several.iter().copied().cloned().collect()),
        }
    }

    async fn whole(&self, found: &Allocation, text: &str) -> Result<Allocation, LookupError> {
        Ok(self.client.allocation(&found.id).await?.ok_or_else(|| self.no_allocation(text))?)
    }

    /// Those whose id starts so, and those of this node.
    async fn candidates(
        &self,
        query: AllocQuery<'_>,
    ) -> Result<(Vec<Allocation>, Vec<Allocation>), ClientError> {
        let client = &self.client;
        let by_id = match query.id_prefix() {
            Some(prefix) => client.allocations_by_prefix(&prefix).await?,
            None => Vec::new(),
        };
        let mut here = match &self.agent.node_id {
            Some(node) => match client.node_allocations(node).await {
                Err(error) if error.is_denied() && !by_id.is_empty() => Vec::new(),
                other => other?,
            },
            None => Vec::new(),
        };
        let namespace = client.namespace().filter(|namespace| *namespace != "*");
        here.retain(|it| namespace.is_none_or(|name| name == it.namespace));
        Ok((by_id, here))
    }

    fn no_allocation(&self, text: &str) -> Problem {
        let hint = match self.agent.node_id {
            Some(_) => {
                "give four or more characters of an id, or a name that `opsctl alloc status` lists"
            }
            None => {
                "a server takes no name; give four or more characters of an id that `opsctl alloc status` lists"
            }
        };
        Problem::new(format!("{} has no allocation {text:?}", self.name()), hint)
    }
}
