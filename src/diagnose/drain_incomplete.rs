//! A drain that has stalled, or has ended with tasks alive.

use super::Case;
use super::draft::pids;
use super::stuck_pending::time_to_stop;
use crate::attribute::{Run, Supervision};
use crate::model::text::span;
use crate::model::{
    Allocation, Code, DesiredStatus, Drain, DrainRecord, DrainStatus, Finding, Severity, duration,
};

pub fn check(case: &Case) -> Vec<Finding> {
    let Some(node) = &case.look.node else { return Vec::new() };
    match (&node.drain, &node.last_drain) {
        (Some(drain), Some(record)) => stalled(case, drain, record),
        // Once the node is eligible again, the drain is history.
        (None, Some(record)) if record.status == DrainStatus::Complete && !node.eligible => {
            case.attribution.runs.iter().filter_map(|run| survivor(case, run, record)).collect()
        }
        _ => Vec::new(),
    }
}

fn stalled(case: &Case, drain: &Drain, record: &DrainRecord) -> Vec<Finding> {
    let listed = case.look.listed();
    let left = || listed.iter().filter(|it| !it.client_status.is_finished() && drain.covers(it));
    let moves =
        listed.iter().filter(|it| it.desired_status != DesiredStatus::Run).map(|it| it.modified);
    let idle = case.look.since(moves.fold(record.started, Ord::max));
    let deadline = match drain.deadline {
        Some(deadline) => {
            let left = duration::between(case.look.taken, deadline);
            format!("the deadline is in {}", span(left))
        }
        None => "the drain has no deadline".to_owned(),
    };
    left()
        .filter(|it| idle > case.pending_after.saturating_add(time_to_stop(it)))
        .map(|allocation| {
            let subject = format!("{}/{}", record.started, allocation.id);
            let summary = format!("the drain has waited {} for {}", span(idle), allocation.name);
            let is_its =
                |run: &&Run| run.task.as_ref().is_some_and(|task| task.alloc == allocation.id);
            let runs = || case.attribution.runs.iter().filter(is_its);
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

fn survivor<'a>(case: &Case<'a>, run: &'a Run, record: &DrainRecord) -> Option<Finding> {
    let allocation = case.allocation_of(run);
    // What the scheduler still wants, the drain was told to leave.
    if run.members.is_empty() || allocation.is_some_and(Allocation::is_wanted) {
        return None;
    }
    let since = case.look.since(record.updated);
    let agent_has_left = case.look.agent.is_none();
    let is_stopping = !agent_has_left && !run.is_stray();
    // On a node that is cordoned long after a drain, this is an ordinary stop.
    let stopping_for = allocation.map_or(since, |it| since.min(case.look.since(it.modified)));
    let allowed =
        allocation.map(time_to_stop).unwrap_or_default().saturating_add(case.pending_after);
    if is_stopping && stopping_for <= allowed {
        return None;
    }
    let summary = format!(
        "the drain ended {} ago, but {} runs on: {}",
        span(since),
        case.name(run),
        pids(run.pids())
    );
    let finding = Finding::of_run(Code::DrainIncomplete, case, run, summary)
        .aged(since)
        .seen([case.agents_view(run)]);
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
