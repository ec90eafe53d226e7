//! A task that keeps failing, within one allocation or in one after another.

use std::time::Duration;

use super::down::{Group, has_failed};
use super::events::{failures_in_a_row, is_down_for_long, is_looping};
use crate::attribute::{Analysis, task_name};
use crate::model::text::{count, span};
use crate::model::{
    Allocation, Code, Finding, Observation, Severity, TaskStatus, duration, explain,
};

/// An allocation that lasts longer than this fails, but does not loop.
const BRIEF: Duration = Duration::from_hours(1);

pub(super) fn check(analysis: &Analysis) -> Vec<Finding> {
    let observation = &analysis.observation;
    let live = observation.listed().iter().filter(|it| !it.client_status.is_finished());
    let findings = live.chain(placed_since_listing(observation)).flat_map(|allocation| {
        let restarted =
            allocation.tasks.iter().filter_map(|it| restarted(analysis, allocation, it));
        restarted.chain(rescheduled(analysis, allocation))
    });
    findings.collect()
}

/// Jobs are read after the node's allocations. A replacement that began in between already silences
/// `down`, so it must be judged here.
fn placed_since_listing(observation: &Observation) -> impl Iterator<Item = &Allocation> {
    observation.jobs.iter().flat_map(|job| &job.allocations).filter(|it| {
        observation.node.as_ref().is_some_and(|node| node.id == it.node_id)
            && observation.listed().iter().all(|listed| listed.id != it.id)
    })
}

fn restarted(analysis: &Analysis, allocation: &Allocation, task: &TaskStatus) -> Option<Finding> {
    let is_meant_to_run = allocation.is_wanted() || task.has_hook("poststop");
    if !is_meant_to_run || !is_looping(analysis, allocation, task) {
        return None;
    }
    let failures = failures_in_a_row(analysis, allocation, task);
    let (first, last) = (failures.first()?.0, failures.last()?.0);
    let name = task_name(&allocation.job, &task.name);
    let trouble = match task.started {
        None => "keeps failing to start",
        Some(_) if failures.len() == 1 && is_down_for_long(analysis, allocation, task) => {
            "is down until its restart delay ends"
        }
        Some(_) => "keeps failing",
    };
    let summary = format!("{name} {trouble}, after {}", count(task.restarts as usize, "restart"));
    let ago = span(analysis.observation.since(last.time));
    let subject = format!("{}/{}", allocation.id, task.name);
    let finding = Finding::new(Code::RestartLoop, Severity::Warning, &subject, summary)
        .about(allocation, Some(task))
        .aged(analysis.observation.since(first.time))
        .seen([format!("it last failed {ago} ago: {}", last.message)]);
    let finding = match &*last.kind {
        "Terminated" => finding.then(&[
            "alloc",
            "logs",
            "--stderr",
            "--task",
            &task.name,
            allocation.id.as_str(),
        ]),
        // The task's own log says nothing of a failed download or health check.
        kind => finding.caused_by(format!("{kind}: {}", last.message)).then_inspect(allocation),
    };
    // Older failures have left the list of events, unless it still begins with the first one.
    let has_all = task.events.first().is_some_and(|event| event.kind == "Received");
    let began =
        has_all.then_some(first.time).or(task.started.is_none().then_some(allocation.created));
    // If a stray blocks the task, this finding joins that stray's incident.
    let run = super::held::in_the_way_of(analysis, allocation, task).map(|run| run.id.clone());
    Some(Finding { run, began, ..finding })
}

/// A replacement is trusted once it has lasted twice as long as those that failed before it.
fn rescheduled(analysis: &Analysis, allocation: &Allocation) -> Option<Finding> {
    if !allocation.is_wanted() || !allocation.is_long_running() || allocation.previous.is_none() {
        return None;
    }
    let lifetime = |it: &Allocation| duration::between(it.created, it.last_event_time());
    let history = Group::of(&analysis.observation, allocation).history(allocation);
    let earlier = history.into_iter().filter(|it| it.created < allocation.created);
    let failures: Vec<_> = earlier
        .take_while(|it| {
            has_failed(it) && it.job_version == allocation.job_version && lifetime(it) < BRIEF
        })
        .collect();
    let (last, first) = (*failures.first()?, *failures.get(1..)?.last()?);
    let longest = failures.iter().map(|it| lifetime(it)).max()?;
    if analysis.observation.since(allocation.created) > longest * 2 + Duration::from_secs(5) {
        return None;
    }
    let Allocation { namespace, job, name, .. } = allocation;
    let summary = format!(
        "{name} keeps being rescheduled: {} failed in a row",
        count(failures.len(), "allocation")
    );
    let finding =
        Finding::new(Code::RestartLoop, Severity::Warning, &format!("{namespace}/{name}"), summary)
            .about(allocation, None)
            .aged(analysis.observation.since(first.last_event_time()))
            .since(first.last_event_time())
            .caused_by(explain(last).text)
            .then_show_job(namespace, job);
    Some(finding)
}
