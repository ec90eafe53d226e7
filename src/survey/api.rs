//! The API's part of an observation.

use std::collections::BTreeMap;
use std::time::Duration;

use futures_util::{StreamExt, stream};
use tokio::time::Instant;

use super::jobs::{self, JobName};
use super::storage;
use crate::attribute::{Focus, attribute};
use crate::client::{Client, ClientError};
use crate::model::{
    AllocId, ClientStatus, NodeId, Observation, Problem, ProcessTree, Unchecked, Unlisted,
};

/// Nomad refuses an address that has more than a hundred connections.
pub(super) const MAX_REQUESTS: usize = 8;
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

    pub(super) async fn enforce<T>(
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

pub(super) async fn ask_agent(client: &Client, deadline: Deadline, observation: &mut Observation) {
    match deadline.enforce(client.agent()).await {
        Ok(agent) => observation.agent = Some(agent),
        Err(problem) => observation.error = Some(problem),
    }
}

/// Asks an agent that has answered what it runs. With `only`, unrelated allocations lack their checks.
pub(super) async fn ask_about_work(
    client: &Client,
    deadline: Deadline,
    only: Option<&str>,
    observation: &mut Observation,
) {
    let Some(agent) = observation.agent.clone() else { return };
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
        if agent.acls {
            deadline.enforce(client.lists_everywhere("allocations")).await
        } else {
            Ok(true)
        }
    };
    let ((), records, has_access) =
        tokio::join!(ask_about_node(client, node_id, deadline, observation), records, has_access);
    ask_about_checks(client, deadline, only, observation).await;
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

async fn ask_about_checks(
    client: &Client,
    deadline: Deadline,
    only: Option<&str>,
    observation: &mut Observation,
) {
    let unrelated = only.map(|query| Focus::new(observation, query).unrelated());
    let listed = observation.allocations.iter_mut().flatten();
    let listed = listed.filter(|it| unrelated.as_ref().is_none_or(|all| !all.contains(&it.id)));
    let checked = listed
        .filter(|it| it.has_checks && it.is_wanted() && it.client_status == ClientStatus::Running);
    let asked = stream::iter(checked).map(|allocation| async move {
        let checks = async {
            match client.checks(&allocation.id).await {
                // It has gone since it was listed, or the agent has lost it. Other checks report that.
                Err(error) if error.is_not_found() => Ok(Vec::new()),
                other => other,
            }
        };
        allocation.checks = deadline.enforce(checks).await?;
        Ok::<_, Problem>(())
    });
    let answers: Vec<_> = asked.buffer_unordered(MAX_REQUESTS).collect().await;
    if let Some(problem) = answers.into_iter().find_map(Result::err) {
        observation.unchecked.push(Unchecked::gap("the allocations' checks", problem.message));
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

/// The allocations that this host's processes belong to. Each has the job that its processes name.
fn with_processes(observation: &Observation) -> BTreeMap<AllocId, Option<JobName>> {
    let tree = ProcessTree::new(&observation.processes);
    let attribution = attribute(observation, &tree);
    let logmons = attribution.logmons.iter().map(|it| (it.task.as_ref(), None));
    let runs = attribution.runs.iter().map(|run| {
        let variable = |name| run.pids().find_map(|pid| tree.get(pid)?.task_variable(name));
        let job = variable("NOMAD_NAMESPACE").zip(variable("NOMAD_JOB_ID"));
        (run.task.as_ref(), job.map(|(namespace, id)| (namespace.to_owned(), id.to_owned())))
    });
    let pauses = attribution.pause_containers.iter().map(|it| &it.alloc);
    let networks = pauses.chain(observation.forwards.iter().flatten().map(|it| &it.alloc));
    let networks = networks.filter(|_| observation.agent.is_some());
    let mut ids: BTreeMap<_, Option<_>> = networks.map(|id| (id.clone(), None)).collect();
    for (task, job) in logmons.chain(runs).filter_map(|(task, job)| Some((task?, job))) {
        let known = ids.entry(task.alloc.clone()).or_default();
        *known = known.take().or(job);
    }
    ids
}

/// Asks the questions that the node's allocations and processes have raised.
pub(crate) async fn ask_about_rest(
    client: &Client,
    deadline: Deadline,
    observation: &mut Observation,
) {
    let jobs_of_unlisted = ask_about_unlisted(client, deadline, observation).await;
    jobs::ask(client, deadline, jobs_of_unlisted, observation).await;
    jobs::ask_about_launches(client, deadline, observation).await;
    if let Some(node) = observation.node.as_ref().filter(|_| storage::has_unlisted(observation)) {
        // An allocation that has arrived since the list has mounts and cgroups too.
        let again = deadline.enforce(client.node_allocations(&node.id)).await;
        storage::keep_proven_leftovers(observation, again);
    }
}

/// Being absent from the list proves nothing: ACLs filter it, and it is a moment old. Returns the
/// jobs of the allocations that still have processes, and are gone or have been replaced.
async fn ask_about_unlisted(
    client: &Client,
    deadline: Deadline,
    observation: &mut Observation,
) -> Vec<JobName> {
    let mut jobs = Vec::new();
    let Some(node_id) = observation.node.as_ref().map(|node| node.id.clone()) else { return jobs };
    let mut unlisted = with_processes(observation);
    for it in observation.listed() {
        if unlisted.remove(&it.id).is_some() && it.client_status.is_finished() && it.next.is_some()
        {
            jobs.push((it.namespace.clone(), it.job.clone()));
        }
    }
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
    let lookups = stream::iter(unlisted.keys().cloned().enumerate().map(lookup));
    for (id, answer) in lookups.buffer_unordered(MAX_REQUESTS).collect::<Vec<_>>().await {
        let status = match answer {
            Ok(Some(allocation)) if allocation.node_id == node_id => {
                observation.allocations.get_or_insert_default().push(allocation);
                continue;
            }
            Ok(Some(allocation)) => Unlisted::Elsewhere(allocation.into()),
            Ok(None) => {
                jobs.extend(unlisted.remove(&id).flatten());
                Unlisted::Gone
            }
            Err(problem) => Unlisted::Unknown(problem.message),
        };
        observation.unlisted.insert(id, status);
    }
    jobs
}

/// Asks a server what the agent cannot say. If the agent is down, its node is found through an
/// allocation that still has processes here.
pub(crate) async fn ask_server(
    server: Result<Client, Problem>,
    deadline: Deadline,
    observation: &mut Observation,
) {
    let find_node = async |server: &Client| {
        if let Some(agent) = &observation.agent {
            return Ok(agent.node_id.clone());
        }
        let mut known = Vec::new();
        for id in with_processes(observation).keys().take(MAX_REQUESTS) {
            known.extend(deadline.enforce(server.allocation(id)).await?);
        }
        // A second agent on this host may be alive, and then it is the other's that are lost.
        let lost = known.iter().find(|it| it.client_status == ClientStatus::Lost);
        Ok::<_, Problem>(lost.or(known.first()).map(|it| it.node_id.clone()))
    };
    let found = async {
        let server = server?;
        Ok::<_, Problem>((find_node(&server).await?, server))
    }
    .await;
    match found {
        Ok((Some(node_id), server)) => {
            observation.server = Some(server.address().to_string());
            ask_about_node(&server, &node_id, deadline, observation).await;
            ask_about_rest(&server, deadline, observation).await;
        }
        Ok((None, _)) => {}
        Err(problem) => {
            observation.unchecked.push(Unchecked::gap("the servers' view", problem.message))
        }
    }
}
