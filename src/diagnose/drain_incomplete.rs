//! A drain that has stalled, or has ended with tasks alive.

use std::time::Duration;

use super::draft::pids;

use crate::attribute::{Analysis, Run, Supervision};
use crate::model::text::span;
use crate::model::{
    Allocation, Code, DesiredStatus, Drain, DrainRecord, DrainStatus, Finding, Severity, duration,
};

pub(super) fn check(analysis: &Analysis, pending_after: Duration) -> Vec<Finding> {
    let Some(node) = &analysis.observation.node else { return Vec::new() };
    match (&node.drain, &node.last_drain) {
        (Some(drain), Some(record)) => stalled(analysis, drain, record, pending_after),
        // Once the node is eligible again, the drain no longer matters.
        (None, Some(record)) if record.status == DrainStatus::Complete && !node.eligible => {
            analysis
                .attribution
                .runs
                .iter()
                .filter_map(|run| survivor(analysis, run, record, pending_after))
                .collect()
        }
        _ => Vec::new(),
    }
}

fn stalled(
    analysis: &Analysis,
    drain: &Drain,
    record: &DrainRecord,
    pending_after: Duration,
) -> Vec<Finding> {
    let listed = analysis.observation.listed();
    let left = || listed.iter().filter(|it| !it.client_status.is_finished() && drain.covers(it));
    let moves =
        listed.iter().filter(|it| it.desired_status != DesiredStatus::Run).map(|it| it.modified);
    let idle = analysis.observation.since(moves.fold(record.started, Ord::max));
    let deadline = match drain.deadline {
        Some(deadline) => {
            let left = duration::between(analysis.observation.taken, deadline);
            format!("the deadline is in {}", span(left))
        }
        None => "the drain has no deadline".to_owned(),
    };
    left()
        .filter(|it| idle > pending_after.saturating_add(analysis.observation.time_to_stop(it)))
        .map(|allocation| {
            let subject = format!("{}/{}", record.started, allocation.id);
            let summary = format!("the drain has waited {} for {}", span(idle), allocation.name);
            let is_its =
                |run: &&Run| run.task.as_ref().is_some_and(|task| task.alloc == allocation.id);
            let runs = || analysis.attribution.runs.iter().filter(is_its);
            let finding = Finding::new(Code::DrainIncomplete, Severity::Warning, &subject, summary)
                .about(allocation, None)
                .with_pids(runs().flat_map(Run::pids))
                .aged(idle)
                .seen([
                    format!("allocation {} is {}", allocation.id.short(), allocation.status()),
                    deadline.clone(),
                ])
                .caused_by(allocation.why_not_drained());
            match runs().find(|run| run.blocks_its_slot()) {
                Some(run) => Finding { run: Some(run.id.clone()), ..finding }
                    .caused_by(format!("its run {} is {}", run.id, run.supervision))
                    .then(&["reap", &format!("{}-{}", Code::DeadExecutor, run.id)]),
                None => finding.then(&["drain", "--force"]),
            }
        })
        .collect()
}

fn survivor<'a>(
    analysis: &'a Analysis,
    run: &'a Run,
    record: &DrainRecord,
    pending_after: Duration,
) -> Option<Finding> {
    let allocation = analysis.allocation_of(run);
    // An allocation that is still wanted is one that the drain was told to leave.
    if run.members.is_empty() || allocation.is_some_and(Allocation::is_wanted) {
        return None;
    }
    let since = analysis.observation.since(record.updated);
    let agent_has_left = analysis.observation.agent.is_none();
    let is_stopping = !agent_has_left && !run.is_stray();
    // On a node that is cordoned long after a drain, this is an ordinary stop.
    let stopping_for =
        allocation.map_or(since, |it| since.min(analysis.observation.since(it.modified)));
    let allowed = allocation
        .map(|it| analysis.observation.time_to_stop(it))
        .unwrap_or_default()
        .saturating_add(pending_after);
    if is_stopping && stopping_for <= allowed {
        return None;
    }
    let summary = format!(
        "the drain ended {} ago, but {} runs on: {}",
        span(since),
        analysis.name(run),
        pids(run.pids())
    );
    let finding = Finding::of_run(Code::DrainIncomplete, analysis, run, summary)
        .aged(since)
        .seen([analysis.agents_view(run)]);
    Some(match run.supervision {
        _ if agent_has_left => finding
            .caused_by("the agent exited before its drain had stopped the tasks")
            .seen(["start the agent again: it stops what is left".to_owned()])
            .then(&["doctor"]),
        Supervision::Supervised | Supervision::OtherDriver => {
            finding.then(&["alloc", "status", run.task.as_ref()?.alloc.as_str()])
        }
        _ => finding,
    })
}
