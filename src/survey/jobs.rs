//! Reads the jobs that a node's own allocations do not account for.
//!
//! A failed allocation does not say whether its replacement runs, and a missing one says nothing at
//! all. A node on which everything runs costs one list of jobs.

use std::collections::{BTreeMap, BTreeSet, HashMap};

use futures_util::{StreamExt, stream};

use super::api::{Deadline, MAX_REQUESTS};
use crate::client::{Client, ClientError, JobRef};
use crate::model::job::Launch;
use crate::model::placement::Fit;
use crate::model::{
    Allocation, ClientStatus, DesiredStatus, JobListing, JobPlacement, Node, NodeListing,
    Observation, Scheduler, Unchecked, has_timed_out,
};

/// A namespace and a job id.
pub(super) type JobName = (String, String);

/// Each job costs up to six requests.
const JOB_LIMIT: usize = 500;

pub(super) async fn ask(
    client: &Client,
    deadline: Deadline,
    also: Vec<JobName>,
    observation: &mut Observation,
) {
    let Some(node) = observation.node.clone() else { return };
    let has_servers = observation.kind().is_none_or(|it| it.has_servers());
    let Required { jobs: listing, is_only_node } =
        list_required(client, deadline, has_servers, observation).await;

    // For each group, how many run here and how many it asks for in the whole cluster.
    let mut present: HashMap<_, (u32, u32)> = HashMap::new();
    for it in observation.listed().iter().filter(|it| it.is_wanted()) {
        let (here, count) = present.entry((&it.namespace, &it.job, &it.group)).or_default();
        (*here, *count) = (*here + 1, it.count.max(*count));
    }
    let lacks_group = |job: &&JobListing| {
        let mut groups = job.groups.iter().map(|it| present.get(&(&job.namespace, &job.id, it)));
        groups.any(|it| it.is_none_or(|(here, count)| here < count))
    };
    let lacking =
        listing.iter().filter(lacks_group).map(|it| (it.namespace.clone(), it.id.clone()));
    let open = observation.listed().iter().filter(|it| raises_question(it, &node));
    let names: BTreeSet<JobName> =
        open.map(|it| (it.namespace.clone(), it.job.clone())).chain(lacking).chain(also).collect();
    if names.len() > JOB_LIMIT {
        let what = format!("all but {JOB_LIMIT} of {} jobs with a gap here", names.len());
        observation.unchecked.push(Unchecked::gap(what, "there are too many to ask about"));
    }

    let node = &node;
    let asked = stream::iter(names.into_iter().take(JOB_LIMIT)).map(|(namespace, id)| async move {
        let job = JobRef { namespace: &namespace, id: &id };
        let answer = deadline.enforce(read(client, job, node, has_servers, is_only_node)).await;
        answer.map_err(|it| Unchecked::gap(format!("where job {id} runs"), it.message))
    });
    for answer in asked.buffered(MAX_REQUESTS).collect::<Vec<_>>().await {
        match answer {
            Ok(job) => observation.jobs.push(job),
            Err(gap) => observation.unchecked.push(gap),
        }
    }
}

/// A launch that has failed here matters only until the next one, which may be on any node.
pub(super) async fn ask_about_launches(
    client: &Client,
    deadline: Deadline,
    observation: &mut Observation,
) {
    let failed = observation
        .listed()
        .iter()
        .filter(|it| it.client_status == ClientStatus::Failed || has_timed_out(it));
    let parents = failed
        .filter_map(|it| Some((it.namespace.clone(), Launch::of(&it.job)?.parent.to_owned())));
    for (namespace, id) in parents.collect::<BTreeSet<JobName>>() {
        let what = format!("the latest launch of job {id}");
        let launches = async {
            match client.launches(JobRef { namespace: &namespace, id: &id }).await {
                Err(error) if error.is_denied() => Ok(None),
                other => other.map(Some),
            }
        };
        match deadline.enforce(launches).await {
            Ok(Some((Some(parent), mut launches))) if parent.is_periodic && !parent.stopped => {
                let latest = launches.pop().filter(|it| !it.stopped);
                observation.latest_launches.extend(latest.map(|it| (namespace, it.id)));
            }
            Ok(Some(_)) => {}
            Ok(None) => {
                observation.unchecked.push(Unchecked::note(what, "the token lacks list-jobs"))
            }
            Err(problem) => observation.unchecked.push(Unchecked::gap(what, problem.message)),
        }
    }
}

/// Whether it takes the rest of its job to tell that nothing is missing.
fn raises_question(allocation: &Allocation, node: &Node) -> bool {
    let has_left_a_gap = allocation.next.is_none()
        && (allocation.desired_status != DesiredStatus::Stop || allocation.is_migrating);
    allocation.is_long_running()
        && match allocation.client_status {
            ClientStatus::Failed | ClientStatus::Lost => true,
            ClientStatus::Complete => has_left_a_gap,
            _ => allocation.was_rescheduled || node.drain.is_some(),
        }
}

/// The jobs that may have to run on this node.
#[derive(Default)]
struct Required {
    jobs: Vec<JobListing>,
    /// Then the services are among them, and otherwise only the system jobs.
    is_only_node: bool,
}

async fn list_required(
    client: &Client,
    deadline: Deadline,
    has_servers: bool,
    observation: &mut Observation,
) -> Required {
    let has_acls = observation.agent.as_ref().is_none_or(|it| it.acls);
    let listing = deadline.enforce(async {
        if !has_servers {
            return Ok((Required { jobs: client.jobs("*").await?, is_only_node: true }, true));
        }
        let is_whole = !has_acls || client.lists_everywhere("jobs").await?;
        let is_only_node = !client.has_several_nodes().await?;
        let kinds: &[_] = if is_only_node {
            &[Scheduler::System, Scheduler::Service]
        } else {
            &[Scheduler::System]
        };
        match client.jobs_of_type(kinds).await {
            Err(error) if error.is_denied() => Ok((Required::default(), false)),
            jobs => Ok((Required { jobs: jobs?, is_only_node }, is_whole)),
        }
    });
    let what = "jobs that have no allocation here";
    let (mut required, is_whole) = listing.await.unwrap_or_else(|problem| {
        observation.unchecked.push(Unchecked::gap(what, problem.message));
        (Required::default(), true)
    });
    if !is_whole {
        // The documented policy for `doctor` lacks this right, and must give a complete report.
        let reason = "the token lacks list-jobs in namespace \"*\"";
        observation.unchecked.push(Unchecked::note(what, reason));
    }
    required
        .jobs
        .retain(|it| !it.stopped && matches!(it.kind, Scheduler::System | Scheduler::Service));
    required
}

async fn read(
    client: &Client,
    job: JobRef<'_>,
    node: &Node,
    has_servers: bool,
    is_only_node: bool,
) -> Result<JobPlacement, ClientError> {
    let placement = client.job_placement(job).await?;
    let belongs_here = match placement.scheduler {
        Scheduler::System => fits(client, job, node).await?,
        Scheduler::Service if !has_servers => {
            placement.counts.keys().map(|group| (group.clone(), true)).collect()
        }
        Scheduler::Service if is_only_node => fits(client, job, node).await?,
        _ => BTreeMap::new(),
    };
    Ok(JobPlacement { belongs_here, ..placement })
}

/// Whether the node suits each group. A group is left out if only the scheduler can tell.
async fn fits(
    client: &Client,
    job: JobRef<'_>,
    node: &Node,
) -> Result<BTreeMap<String, bool>, ClientError> {
    let (groups, listing, attributes) = tokio::try_join!(
        client.job_requirements(job),
        client.node_listing(&node.id),
        client.node_attributes(&node.id)
    )?;
    // Whether the node takes new work just now is another question.
    let node = NodeListing { status: "ready".into(), eligible: true, draining: false, ..listing };
    let judged =
        groups.into_iter().filter_map(|(group, it)| match it.fit(&node, Some(&attributes)) {
            Fit::No { .. } => Some((group, false)),
            // `distinct_hosts` never keeps a group's first instance off a node.
            Fit::Yes if it.other_constraints.iter().all(|it| it == "distinct_hosts") => {
                Some((group, true))
            }
            Fit::Yes | Fit::Unknown => None,
        });
    Ok(judged.collect())
}
