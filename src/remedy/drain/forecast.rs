//! Where a drain's work will go, as far as the API can tell beforehand, and where it went.

use std::collections::{BTreeMap, BTreeSet, HashMap};

use crate::client::{Client, ClientError, JobRef};
use crate::model::placement::{Fit, NodeAttributes, Requirements};
use crate::model::text::list;
use crate::model::{
    AllocId, Allocation, DesiredStatus, NodeId, NodeListing, Scheduler, release_series,
};
use crate::remedy::Outcome;

/// Each node's attributes cost a request, and the first node that fits settles the question.
const NODE_READ_LIMIT: usize = 50;
/// From this release the servers do not replace drained batch work.
const BATCH_IS_DROPPED: (u32, u32) = (1, 11);

/// What the rest of the cluster offers this node's allocations.
#[derive(Clone, Debug)]
pub struct Forecast {
    /// The error is why it is unknown.
    destinations: Result<HashMap<AllocId, Destination>, String>,
    replaces_batch: Result<bool, String>,
}

#[derive(Clone, Debug)]
enum Destination {
    /// Another node fits, apart from these constraints, which were not checked.
    Found(BTreeSet<String>),
    /// Completes "no other node …".
    Missing(String),
    Unknown(String),
}

impl Default for Forecast {
    fn default() -> Self {
        let why = || "the cluster was not asked".to_owned();
        Self { destinations: Err(why()), replaces_batch: Err(why()) }
    }
}

impl Forecast {
    pub(super) async fn read(client: &Client, node: &NodeId, allocations: &[Allocation]) -> Self {
        let (destinations, servers) =
            tokio::join!(destinations(client, node, allocations), client.servers());
        let replaces_batch = servers.map_err(|error| error.to_string()).and_then(|servers| {
            let replaces = |version: &String| Some(release_series(version)? < BATCH_IS_DROPPED);
            let answers: BTreeSet<_> = servers.versions.values().map(replaces).collect();
            let agreed = answers.first().filter(|_| answers.len() == 1).copied().flatten();
            agreed.ok_or_else(|| "the servers' versions do not agree on it".to_owned())
        });
        Self { destinations: destinations.map_err(|error| error.to_string()), replaces_batch }
    }

    /// One sentence for each task group among these wanted allocations.
    pub(super) fn describe<'a>(&self, going: impl Iterator<Item = &'a Allocation>) -> Vec<String> {
        let groups: BTreeMap<_, _> =
            going.map(|it| ((&it.namespace, &it.job, &it.group), it)).collect();
        let moved = |it: &Allocation| format!("{}.{} {}", it.job, it.group, self.outlook(it));
        groups.into_values().map(|it| it.loss_of_adopted().unwrap_or_else(|| moved(it))).collect()
    }

    fn outlook(&self, allocation: &Allocation) -> String {
        let destination = match self.destinations.as_ref().map(|all| all.get(&allocation.id)) {
            Ok(Some(destination)) => destination.clone(),
            Ok(None) => Destination::Unknown("its job could not be read".to_owned()),
            Err(why) => Destination::Unknown(why.clone()),
        };
        let is_batch = allocation.scheduler == Scheduler::Batch;
        let if_stopped = if is_batch { "may finish first; if it is stopped, it " } else { "" };
        let outlook = match (allocation.scheduler, &self.replaces_batch, destination) {
            (Scheduler::System, ..) => "is a system job: it does not move, and is down on this node until `opsctl drain --undo`".to_owned(),
            (Scheduler::Sysbatch, ..) => "is a sysbatch job: it may finish first; if it is stopped, it does not run here again".to_owned(),
            (Scheduler::Batch, Ok(false), _) => "is not run again: Nomad 1.11 and later do not replace drained batch work".to_owned(),
            (Scheduler::Batch, Err(why), _) => format!("may not be run again; that is unknown: {why}"),
            (Scheduler::Batch, _, Destination::Missing(lacks)) => format!("is left down, and may never run again: no other node {lacks}"),
            (.., Destination::Missing(lacks)) => format!("is left down: no other node {lacks}"),
            (.., Destination::Unknown(why)) => format!("may be left down; whether another node can take it is unknown: {why}"),
            (.., Destination::Found(unchecked)) if unchecked.is_empty() => "moves to another node, if one that fits has room".to_owned(),
            (.., Destination::Found(unchecked)) => format!("moves to another node, if one has room and satisfies {}", list(unchecked)),
        };
        format!("{if_stopped}{outlook}")
    }
}

async fn destinations(
    client: &Client,
    node: &NodeId,
    allocations: &[Allocation],
) -> Result<HashMap<AllocId, Destination>, ClientError> {
    let (mut others, requirements) = tokio::try_join!(client.nodes(), client.requirements(node))?;
    others.retain(|other| other.id != *node);
    let (mut attributes, mut found) = (HashMap::new(), HashMap::new());
    for allocation in allocations.iter().filter(|it| can_move(it)) {
        let Some(requirements) = requirements.get(&allocation.id) else { continue };
        let destination =
            destination(client, allocation, requirements, &others, &mut attributes).await;
        let unknown = |error: ClientError| Destination::Unknown(error.to_string());
        found.insert(allocation.id.clone(), destination.unwrap_or_else(unknown));
    }
    Ok(found)
}

async fn destination(
    client: &Client,
    allocation: &Allocation,
    requirements: &Requirements,
    others: &[NodeListing],
    attributes: &mut HashMap<NodeId, NodeAttributes>,
) -> Result<Destination, ClientError> {
    let job = JobRef { namespace: &allocation.namespace, id: &allocation.job };
    let siblings = match requirements.other_constraints.contains("distinct_hosts") {
        true => client.job_allocations(job).await?,
        false => Vec::new(),
    };
    let (mut closest, mut is_unknown) = ((0, "is ready and eligible".to_owned()), false);
    for node in others {
        let needs_attributes = requirements.fit(node, attributes.get(&node.id)) == Fit::Unknown;
        if needs_attributes && attributes.len() < NODE_READ_LIMIT {
            attributes.insert(node.id.clone(), client.node_attributes(&node.id).await?);
        }
        let is_taken = siblings
            .iter()
            .any(|it| it.is_wanted() && it.node_id == node.id && it.group == allocation.group);
        match requirements.fit(node, attributes.get(&node.id)) {
            Fit::No { passed, lacks } => closest = closest.max((passed, lacks)),
            _ if is_taken => {
                closest =
                    (usize::MAX, "is free of that group, as distinct_hosts requires".to_owned())
            }
            Fit::Yes => return Ok(Destination::Found(requirements.other_constraints.clone())),
            Fit::Unknown => is_unknown = true,
        }
    }
    Ok(match is_unknown {
        true => Destination::Unknown(format!("only {NODE_READ_LIMIT} nodes' attributes were read")),
        false => Destination::Missing(closest.1),
    })
}

/// Adds to the outcome which of the drained allocations have no replacement. Nomad places one in
/// the same step in which it stops the old allocation, so there is nothing to wait for.
pub(super) async fn report_unplaced(
    client: &Client,
    drained: &[Allocation],
    outcome: &mut Outcome,
) {
    let mut jobs: BTreeMap<_, Vec<_>> = BTreeMap::new();
    for allocation in drained.iter().filter(|it| can_move(it) && it.adopted.is_empty()) {
        jobs.entry((&allocation.namespace, &allocation.job)).or_default().push(allocation);
    }
    for ((namespace, id), drained) in jobs {
        let now = match client.job_allocations(JobRef { namespace, id }).await {
            Ok(now) => now,
            Err(error) => {
                let warning = format!("whether job {id} was placed elsewhere is unknown: {error}");
                outcome.warnings.push(warning);
                continue;
            }
        };
        let was_stopped = |old: &Allocation| {
            now.iter().any(|it| it.id == old.id && it.desired_status != DesiredStatus::Run)
        };
        let is_replaced = |old: &Allocation| {
            now.iter().any(|it| {
                it.is_same_instance(old)
                    && it.node_id != old.node_id
                    && it.desired_status == DesiredStatus::Run
                    && (it.is_wanted() || it.created > old.created)
            })
        };
        let unplaced = drained.into_iter().filter(|old| was_stopped(old) && !is_replaced(old));
        outcome.unplaced.extend(unplaced.map(|it| it.name.clone()));
    }
    if !outcome.unplaced.is_empty() {
        outcome.notes.push(format!("not placed on any other node: {}", list(&outcome.unplaced)));
    }
}

fn can_move(allocation: &Allocation) -> bool {
    allocation.is_wanted()
        && !matches!(allocation.scheduler, Scheduler::System | Scheduler::Sysbatch)
}
