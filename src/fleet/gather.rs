//! Submitting the job, collecting the nodes' reports from its logs, and removing it.

use std::collections::HashMap;
use std::time::Duration;

use futures_util::StreamExt;
use futures_util::stream::FuturesUnordered;
use jiff::Timestamp;
use serde_json::Value;

use super::job::TASK;
use super::{DoctorJob, JOB_ID, NodeReport, NodeResult};
use crate::client::{Client, ClientError, JobRef, Log};
use crate::model::text::shorten;
use crate::model::{AllocId, Allocation, ClientStatus, NodeId, NodeListing};

/// Nomad refuses an address that has more than a hundred connections.
const AT_ONCE: usize = 16;
const POLL_INTERVAL: Duration = Duration::from_millis(500);
/// Newer servers leave a pending allocation pending when its node goes down.
const NODE_CHECK_INTERVAL: Duration = Duration::from_secs(5);
const WENT_DOWN: &str = "the node went down before it reported";
/// A task can be reported finished just before the last of its output is in the log.
const PAUSES_BEFORE_READING: [Duration; 3] =
    [Duration::ZERO, Duration::from_millis(300), Duration::from_secs(1)];
const REPORT_LIMIT: usize = 16 << 20;

pub(crate) enum SubmitError {
    /// Another run's job is registered. It expires at this time, if it has one.
    Busy(Option<Timestamp>),
    Client(ClientError),
}

/// The job of one run. Call [`Self::remove`] even after [`Self::submit`] has failed: a
/// request whose answer was lost may have worked.
pub(crate) struct Submission<'a> {
    pub(crate) client: &'a Client,
    pub(crate) job: &'a DoctorJob,
}

impl Submission<'_> {
    fn name(&self) -> JobRef<'_> {
        JobRef { namespace: &self.job.namespace, id: JOB_ID }
    }

    /// Returns the id of the evaluation. The job of a run that was killed is replaced once its time
    /// is up.
    pub(crate) async fn submit(&self) -> Result<String, SubmitError> {
        let (now, mut index) = (Timestamp::now(), 0);
        if let Some(other) = self.client.job_json(self.name()).await.map_err(SubmitError::Client)? {
            let expires = other["Meta"]["expires"].as_str().and_then(|it| it.parse().ok());
            if other["Stop"] != true && expires.is_none_or(|expires| expires > now) {
                return Err(SubmitError::Busy(expires));
            }
            index = other["JobModifyIndex"].as_u64().unwrap_or(0);
        }
        let spec = self.job.spec(now);
        match self.client.register_job_at(&self.job.namespace, &spec, index).await {
            Ok(receipt) => Ok(receipt.eval_id),
            Err(ClientError::Status { body, .. }) if body.contains("modify index") => {
                Err(SubmitError::Busy(None))
            }
            Err(error) => Err(SubmitError::Client(error)),
        }
    }

    /// Another run's job is left alone.
    pub(crate) async fn remove(&self) -> Result<(), ClientError> {
        let is_ours = |job: Value| job["TaskGroups"][0]["Name"] == self.job.group();
        if self.client.job_json(self.name()).await?.is_some_and(is_ours) {
            self.client.stop_job(self.name(), true).await?;
        }
        Ok(())
    }

    /// Ends when every node is accounted for, which may be never: the caller sets the limit.
    /// `progress` is told how many are.
    pub(crate) async fn gather(
        &self,
        evaluation: &str,
        into: &mut Gathering,
        progress: impl Fn(usize),
    ) {
        let mut reading = FuturesUnordered::new();
        let mut listing = Box::pin(self.list(Duration::ZERO, evaluation));
        let mut node_check = Box::pin(self.nodes_down());
        let mut finished = Vec::new();
        while !into.waiting.is_empty() {
            let room = (AT_ONCE - reading.len()).min(finished.len());
            reading.extend(finished.drain(..room).map(|allocation| self.read(allocation)));
            tokio::select! {
                Some((node, report)) = reading.next() => into.settle(&node, report),
                listed = &mut listing => {
                    finished.extend(into.observe(listed));
                    listing = Box::pin(self.list(POLL_INTERVAL, evaluation));
                }
                down = &mut node_check => {
                    down.iter().for_each(|node| into.settle(&node.id, Err(WENT_DOWN.to_owned())));
                    node_check = Box::pin(self.nodes_down());
                }
            }
            progress(into.results.len());
        }
    }

    /// A failed read is tried again at the next check. It cannot make a node count as checked.
    async fn nodes_down(&self) -> Vec<NodeListing> {
        tokio::time::sleep(NODE_CHECK_INTERVAL).await;
        let mut nodes = self.client.nodes().await.unwrap_or_default();
        nodes.retain(|node| node.status == "down");
        nodes
    }

    /// The evaluation is read first: once it is over, the list after it has all that were placed.
    async fn list(&self, pause: Duration, evaluation: &str) -> Result<Listing, ClientError> {
        tokio::time::sleep(pause).await;
        let evaluation = self.client.evaluation(evaluation).await?.filter(|it| !it.pending);
        let mut allocations = self.client.job_allocations(self.name()).await?;
        let group = self.job.group();
        allocations.retain(|allocation| allocation.group == group);
        let unplaced = evaluation.map(|mut it| match it.failure.or(it.unplaced.remove(&group)) {
            Some(why) => format!("Nomad did not place the job there ({why})"),
            None => "Nomad did not place the job there".to_owned(),
        });
        Ok(Listing { allocations, unplaced })
    }

    async fn read(&self, allocation: Allocation) -> (NodeId, Result<NodeReport, String>) {
        let events = allocation.tasks.iter().flat_map(|task| &task.events);
        let mut failures = events.filter(|event| event.kind.ends_with("Failure"));
        let report = match (failures.next_back(), allocation.client_status) {
            (_, ClientStatus::Lost) => Err(WENT_DOWN.to_owned()),
            (Some(event), _) => Err(format!("opsctl did not start: {}", event.message)),
            (None, _) => self.read_report(&allocation.id).await,
        };
        (allocation.node_id, report)
    }

    async fn read_report(&self, allocation: &AllocId) -> Result<NodeReport, String> {
        let log = |stderr| Log { allocation, task: TASK, stderr };
        let mut why = String::new();
        for pause in PAUSES_BEFORE_READING {
            tokio::time::sleep(pause).await;
            why = match self.client.log_end(log(false), REPORT_LIMIT).await {
                Ok(output) => match NodeReport::parse(&output) {
                    Ok(report) => return Ok(report),
                    Err(why) => why,
                },
                // A node that does not answer would keep a connection from the others.
                Err(error @ ClientError::TimedOut { .. }) => return Err(error.to_string()),
                Err(error) => format!("its report cannot be read: {error}"),
            };
        }
        let said = self.client.log_end(log(true), 300).await.unwrap_or_default();
        match String::from_utf8_lossy(&said).trim() {
            "" => Err(why),
            said => Err(format!("{why}; it said: {}", shorten(said, 300))),
        }
    }
}

struct Listing {
    allocations: Vec<Allocation>,
    /// Why a node has no allocation. `None` while the scheduler is at work.
    unplaced: Option<String>,
}

/// The results so far. It outlives a [`Submission::gather`] that is cut short.
pub(crate) struct Gathering {
    waiting: HashMap<NodeId, Awaited>,
    results: Vec<NodeResult>,
}

struct Awaited {
    node: NodeResult,
    is_being_read: bool,
    /// How far it has got.
    stage: String,
}

impl Gathering {
    /// Nomad silently skips some nodes, so they are accounted for here.
    pub(crate) fn new(nodes: &[NodeListing]) -> Self {
        let (mut waiting, mut results) = (HashMap::new(), Vec::new());
        for listed in nodes {
            let node = NodeResult::of(listed);
            if let Some(obstacle) = listed.obstacle() {
                results.push(node.unchecked(obstacle));
            } else {
                let stage = "the job was not placed there yet".to_owned();
                waiting.insert(listed.id.clone(), Awaited { node, is_being_read: false, stage });
            }
        }
        Self { waiting, results }
    }

    /// `why` is the reason for not waiting any longer.
    pub(crate) fn finish(self, why: &str) -> Vec<NodeResult> {
        let late =
            self.waiting.into_values().map(|it| it.node.unchecked(format!("{why}: {}", it.stage)));
        self.results.into_iter().chain(late).collect()
    }

    fn settle(&mut self, node: &NodeId, report: Result<NodeReport, String>) {
        let Some(Awaited { node, .. }) = self.waiting.remove(node) else { return };
        self.results.push(match report {
            Ok(report) => node.reporting(report),
            Err(why) => node.unchecked(why),
        });
    }

    /// Returns the allocations whose logs are to be read now.
    fn observe(&mut self, listed: Result<Listing, ClientError>) -> Vec<Allocation> {
        let unread = self.waiting.iter_mut().filter(|(_, awaited)| !awaited.is_being_read);
        // Servers that are electing a leader will answer again.
        let Listing { allocations, unplaced } = match listed {
            Ok(listing) => listing,
            Err(error) => {
                unread.for_each(|(_, awaited)| awaited.stage = error.to_string());
                return Vec::new();
            }
        };
        let mut by_node: HashMap<_, _> =
            allocations.into_iter().map(|it| (it.node_id.clone(), it)).collect();
        let (mut finished, mut skipped) = (Vec::new(), Vec::new());
        for (id, awaited) in unread {
            match (by_node.remove(id), &unplaced) {
                (Some(allocation), _) if allocation.client_status.is_finished() => {
                    awaited.is_being_read = true;
                    awaited.stage = "its report was not read yet".to_owned();
                    finished.push(allocation);
                }
                (Some(it), _) => awaited.stage = format!("its allocation is {}", it.client_status),
                (None, Some(why)) => skipped.push((id.clone(), why.clone())),
                (None, None) => {}
            }
        }
        skipped.into_iter().for_each(|(id, why)| self.settle(&id, Err(why)));
        finished
    }
}
