//! The node itself: its disks, its agent's state, and its standing with the scheduler.

use crate::attribute::Analysis;
use crate::model::text::size;
use crate::model::{Code, Disk, Finding, Node, Observation, Severity};

/// A full file system still reports a few free blocks and inodes that no file can use.
const LEAST_BYTES: u64 = 256 * 1024;
const LEAST_INODES: u64 = 4;

pub(super) fn check(analysis: &Analysis) -> Vec<Finding> {
    let observation = &*analysis.observation;
    let standing =
        observation.node.iter().flat_map(|node| [not_ready(observation, node), ineligible(node)]);
    let of_jobs = state_lost(observation).chain(schedule_stalled(observation));
    standing.flatten().chain(disk_full(observation)).chain(of_jobs).collect()
}

fn schedule_stalled(observation: &Observation) -> impl Iterator<Item = Finding> {
    let stalled = observation.agent.iter().flat_map(|agent| &agent.stalled_schedules);
    stalled.map(|(namespace, job, why)| {
        let summary = format!("the periodic job {job} is not being launched");
        let subject = format!("{namespace}/{job}");
        let finding = Finding::new(Code::ScheduleStalled, Severity::Warning, &subject, summary)
            .caused_by(why.clone())
            .then_show_job(namespace, job);
        Finding { namespace: Some(namespace.clone()), job: Some(job.clone()), ..finding }
    })
}

/// Such a job may still run, but its next exit would be its last.
fn state_lost(observation: &Observation) -> impl Iterator<Item = Finding> {
    observation.agent.iter().flat_map(|agent| &agent.recovered_jobs).map(|(namespace, job)| {
        let summary = format!("the agent starts and restarts nothing for job {job}");
        let subject = format!("{namespace}/{job}");
        let advice = "run the job's file again if the job is still wanted, and stop the job if not";
        let finding = Finding::new(Code::StateLost, Severity::Warning, &subject, summary)
            .caused_by("its state was damaged, so it does not know whether the job is wanted")
            .seen([advice.to_owned()])
            .then_show_job(namespace, job);
        Finding { namespace: Some(namespace.clone()), job: Some(job.clone()), ..finding }
    })
}

fn lack(disk: &Disk) -> Option<String> {
    match disk.free_inodes {
        _ if disk.free_bytes < LEAST_BYTES => {
            Some(format!("{} has no space left ({} free)", disk.path, size(disk.free_bytes)))
        }
        Some(free @ ..LEAST_INODES) => {
            Some(format!("{} has no inodes left ({free} free)", disk.path))
        }
        _ => None,
    }
}

fn disk_full(observation: &Observation) -> Option<Finding> {
    let unsaved = observation.agent.as_ref()?.state_error.as_ref();
    let unsaved = unsaved.map(|error| format!("the agent cannot save its state: {error}"));
    let mut faults = observation.disks.iter().filter_map(lack).chain(unsaved);
    let finding = Finding::new(Code::DiskFull, Severity::Critical, "node", faults.next()?)
        .seen(faults)
        .seen(["until it can be written again, tasks cannot start and logs are lost; free some space there".to_owned()])
        .then(&["doctor"]);
    Some(finding)
}

/// Without its agent the node is down as a matter of course, and the report says so already.
fn not_ready(observation: &Observation, node: &Node) -> Option<Finding> {
    (node.status != "ready" && observation.agent.is_some()).then(|| {
        let summary = format!("the servers count node {} as {}", node.name, node.status);
        Finding::new(Code::NodeNotReady, Severity::Warning, node.id.as_str(), summary)
            .seen([
                "it gets no work until its heartbeats arrive; the agent's log says why they do not"
                    .to_owned(),
            ])
            .then(&["doctor"])
    })
}

fn ineligible(node: &Node) -> Option<Finding> {
    (!node.eligible).then(|| {
        let state = if node.drain.is_some() { "draining" } else { "ineligible" };
        let summary = format!("node {} is {state}, and takes no new work", node.name);
        let finding = Finding::new(Code::Ineligible, Severity::Info, node.id.as_str(), summary);
        let began = node.drain.as_ref().and(node.last_drain.as_ref()).map(|it| it.started);
        Finding { began, ..finding }.then(&["drain", "--undo"])
    })
}
