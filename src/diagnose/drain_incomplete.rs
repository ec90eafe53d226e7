//! A drain that has stalled, or has ended with tasks alive.

use std::time::Duration;

use super::draft::pids;
use super::phase::{self, Phase};
use crate::attribute::{Analysis, Run, Supervision};
use crate::model::text::span;
use crate::model::{
    Allocation, Code, DesiredStatus, Drain, DrainRecord, DrainStatus, Finding, Observation,
    Scheduler, Severity, duration,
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
    let last_move = moves.fold(record.started, Ord::max);
    let idle = analysis.observation.since(last_move);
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
            let finding = Finding::new(Code::DrainIncomplete, Severity::Warning, &subject, summary)
                .about(allocation, None)
                .with_pids(analysis.runs_in(allocation).flat_map(Run::pids))
                .aged(idle)
                .since(last_move)
                .seen([
                    format!("allocation {} is {}", allocation.id.short(), allocation.status()),
                    deadline.clone(),
                ])
                .caused_by(why_not_drained(&analysis.observation, allocation));
            match analysis.runs_in(allocation).find(|run| run.blocks_its_slot()) {
                Some(run) => finding
                    .caused_by(format!("its run {} is {}", run.id, run.supervision))
                    .then_reap_blocker(run),
                // It has been told to stop, and force does no more than that.
                None if !allocation.is_wanted() => finding.then_inspect(allocation),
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
    let is_overdue = |allocation| match phase::of(analysis, allocation) {
        Phase::Stopping(wait) => wait.overdue(analysis, pending_after).is_some(),
        Phase::Settled | Phase::Starting(_) => false,
    };
    // A supervised run that is not being stopped at all is `unwanted`.
    if !agent_has_left && !run.is_stray() && !allocation.is_some_and(is_overdue) {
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
        .since(record.updated)
        .seen([analysis.agents_view(run)]);
    Some(match run.supervision {
        _ if agent_has_left => finding
            .caused_by("the agent exited before its drain had stopped the tasks")
            .seen(["start the agent again: it stops what is left".to_owned()])
            .then(&["doctor"]),
        Supervision::Supervised | Supervision::OtherDriver => {
            Finding { severity: Severity::Warning, ..finding }.then_inspect(allocation?)
        }
        _ => finding,
    })
}

/// What a drain is waiting for while this allocation is unfinished.
pub(crate) fn why_not_drained(observation: &Observation, allocation: &Allocation) -> String {
    let Allocation { namespace, job, group, .. } = allocation;
    let job = observation.job(namespace, job);
    // Nomad moves one only while enough of its group have been judged, whether healthy or not.
    let peers = || job.into_iter().flat_map(|job| job.of_group(group)).filter(|it| it.is_wanted());
    let unjudged = || peers().filter(|it| !it.has_health).max_by_key(|it| it.id == allocation.id);
    match allocation.scheduler {
        _ if allocation.desired_status != DesiredStatus::Run => "it has been told to stop".into(),
        Scheduler::Batch | Scheduler::Sysbatch => "batch work may run until the deadline".into(),
        Scheduler::System => "system jobs stop after all other work".into(),
        _ => match (job.and_then(|job| job.unplaced.get(group)), unjudged()) {
            (Some(why), _) => format!("its job's evaluation is blocked, so no replacement can be placed: {why}"),
            (None, Some(it)) if it.id == allocation.id => {
                "it has no health yet: it has not run for its min_healthy_time, or its checks have not passed".into()
            }
            (None, Some(it)) => format!("allocation {} of its group has no health yet", it.id.short()),
            (None, None) => "it has not been told to stop yet".into(),
        },
    }
}
