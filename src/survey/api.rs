//! The API's part of an observation.

use std::collections::BTreeSet;
use std::time::Duration;

use futures_util::{StreamExt, stream};
use tokio::time::Instant;

use crate::attribute::attribute;
use crate::client::{Client, ClientError};
use crate::model::{AllocId, NodeId, Observation, Problem, ProcessTree, Unchecked, Unlisted};

/// Nomad refuses an address that has more than a hundred connections.
const MAX_REQUESTS: usize = 8;
/// Each unlisted allocation costs a request, and a task can invent any number of them.
const LOOKUP_LIMIT: usize = 1000;

#[derive(Clone, Copy)]
pub(super) struct Deadline(pub Option<Instant>);

impl Deadline {
    /// The deadline, but at least a second from now. If there is no deadline, `usual` from now.
    pub(crate) fn or_after(self, usual: Duration) -> Instant {
        let now = Instant::now();
        self.0.map_or(now + usual, |deadline| deadline.max(now + Duration::from_secs(1)))
    }

    async fn enforce<T>(
        self,
        call: impl Future<Output = Result<T, ClientError>>,
    ) -> Result<T, Problem> {
        let Some(deadline) = self.0 else { return Ok(call.await?) };
        let late = |_| {
            Problem::new(
                "the agent did not answer within --timeout",
                "look at its process, or raise --timeout",
            )
        };
        Ok(tokio::time::timeout_at(deadline, call).await.map_err(late)??)
    }
}

pub(crate) async fn ask_agent(client: &Client, deadline: Deadline, observation: &mut Observation) {
    let agent = match deadline.enforce(client.agent()).await {
        Ok(agent) => observation.agent.insert(agent).clone(),
        Err(problem) => return observation.error = Some(problem),
    };
    let Some(node_id) = &agent.node_id else {
        let listing = deadline.enforce(client.cluster_allocations()).await;
        observation.allocations = listing.map_err(|problem| observation.error = Some(problem)).ok();
        return;
    };
    let records = async {
        if agent.kind.has_our_executors() {
            deadline.enforce(client.runs()).await.map(Some)
        } else {
            Ok(None)
        }
    };
    let has_access = async {
        if agent.acls { deadline.enforce(client.reads_every_namespace()).await } else { Ok(true) }
    };
    let ((), records, has_access) =
        tokio::join!(ask_about_node(client, node_id, deadline, observation), records, has_access);
    match records {
        Ok(records) => observation.records = records,
        Err(problem) => {
            observation.unchecked.push(Unchecked::gap("the agent's runs", problem.message))
        }
    }
    if has_access != Ok(true) && observation.allocations.is_some() {
        let lacking = || {
            "the token lacks read-job in namespace \"*\", and Nomad leaves out what it cannot read"
                .to_owned()
        };
        let reason = has_access.err().map_or_else(lacking, |problem| problem.message);
        observation.unchecked.push(Unchecked::gap("allocations of other namespaces", reason));
    }
}

async fn ask_about_node(
    client: &Client,
    id: &NodeId,
    deadline: Deadline,
    observation: &mut Observation,
) {
    let (node, allocations) = tokio::join!(
        deadline.enforce(client.node(id)),
        deadline.enforce(client.node_allocations(id))
    );
    // A node that the servers do not know has an empty list, so the list counts only with the node.
    match node.and_then(|node| Ok((node, allocations?))) {
        Ok((node, allocations)) => {
            (observation.node, observation.allocations) = (Some(node), Some(allocations))
        }
        Err(problem) => {
            observation
                .unchecked
                .push(Unchecked::gap("the node and its allocations", &problem.message));
            observation.error.get_or_insert(problem);
        }
    }
}

/// The allocations that this host's processes belong to, and that the list lacks.
fn unlisted(observation: &Observation) -> BTreeSet<AllocId> {
    let attribution = attribute(observation, &ProcessTree::new(&observation.processes));
    let tasks = attribution.runs.into_iter().map(|run| run.task);
    let tasks = tasks.chain(attribution.logmons.into_iter().map(|logmon| logmon.task));
    let mut ids: BTreeSet<_> = tasks.flatten().map(|task| task.alloc).collect();
    for allocation in observation.listed() {
        ids.remove(&allocation.id);
    }
    ids
}

/// Being absent from the list proves nothing: ACLs filter it, and it is a moment old.
pub(crate) async fn ask_about_unlisted(
    client: &Client,
    deadline: Deadline,
    observation: &mut Observation,
) {
    let Some(node_id) = observation.node.as_ref().map(|node| node.id.clone()) else { return };
    let lookup = |(at, id)| async move {
        let too_many =
            Problem::new(format!("more than {LOOKUP_LIMIT} allocations are unlisted"), "");
        let answer = if at < LOOKUP_LIMIT {
            deadline.enforce(client.allocation(&id)).await
        } else {
            Err(too_many)
        };
        (id, answer)
    };
    let lookups = stream::iter(unlisted(observation).into_iter().enumerate().map(lookup));
    for (id, answer) in lookups.buffer_unordered(MAX_REQUESTS).collect::<Vec<_>>().await {
        let status = match answer {
            Ok(Some(allocation)) if allocation.node_id == node_id => {
                observation.allocations.get_or_insert_default().push(allocation);
                continue;
            }
            Ok(Some(allocation)) => Unlisted::Elsewhere(allocation.into()),
            Ok(None) => Unlisted::Gone,
            Err(problem) => Unlisted::Unknown(problem.message),
        };
        observation.unlisted.insert(id, status);
    }
}

/// With the agent down, its node is found through an allocation that still has processes here.
pub(crate) async fn ask_server(
    server: Result<Client, Problem>,
    deadline: Deadline,
    observation: &mut Observation,
) {
    let find_node = async |server: &Client| {
        for id in unlisted(observation).iter().take(MAX_REQUESTS) {
            if let Some(allocation) = deadline.enforce(server.allocation(id)).await? {
                return Ok(Some(allocation.node_id));
            }
        }
        Ok::<_, Problem>(None)
    };
    let found = async {
        let server = server?;
        Ok::<_, Problem>((find_node(&server).await?, server))
    }
    .await;
    match found {
        Ok((Some(node_id), server)) => {
            ask_about_node(&server, &node_id, deadline, observation).await;
            ask_about_unlisted(&server, deadline, observation).await;
        }
        Ok((None, _)) => {}
        Err(problem) => {
            observation.unchecked.push(Unchecked::gap("the servers' view", problem.message))
        }
    }
}
