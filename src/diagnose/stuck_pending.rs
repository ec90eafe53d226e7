//! An allocation that has waited longer than its cause explains.

use std::time::Duration;

use super::events::restart_delay;
use crate::attribute::{Analysis, Run};
use crate::model::text::span;
use crate::model::{Allocation, ClientStatus, Code, Finding, Severity};

pub(super) fn check(analysis: &Analysis, pending_after: Duration) -> Vec<Finding> {
    let is_pending = |it: &&Allocation| it.is_wanted() && it.client_status == ClientStatus::Pending;
    analysis
        .observation
        .listed()
        .iter()
        .filter(is_pending)
        .filter_map(|it| stuck(analysis, it, pending_after))
        .collect()
}

fn stuck(analysis: &Analysis, allocation: &Allocation, pending_after: Duration) -> Option<Finding> {
    let event =
        allocation.tasks.iter().filter_map(|task| task.events.last()).max_by_key(|it| it.time);
    // Once a task has done anything but wait, the predecessor is no longer what holds it up.
    let has_begun = allocation.tasks.iter().any(|task| task.started.is_some());
    let previous =
        allocation.previous.as_ref().filter(|_| !has_begun).and_then(|id| analysis.allocation(id));
    let waited = analysis.observation.since(event.map_or(allocation.created, |event| event.time));
    let explained = event
        .and_then(restart_delay)
        .max(previous.map(|it| analysis.observation.time_to_stop(it)))
        .unwrap_or_default();
    if waited <= pending_after.saturating_add(explained) {
        return None;
    }

    let summary =
        |why: &str| format!("{} has been pending for {}{why}", allocation.name, span(waited));
    let finding = |why: &str| {
        Finding::new(Code::StuckPending, Severity::Warning, allocation.id.as_str(), summary(why))
            .about(allocation, None)
            .aged(waited)
            .seen(event.map(|event| format!("its last event is {}: {}", event.kind, event.message)))
            .seen(Some(allocation.description.clone()).filter(|text| !text.is_empty()))
    };

    if let Some(run) = blocker(analysis, allocation, previous) {
        let code = if run.is_orphan() { Code::Orphan } else { Code::DeadExecutor };
        let finding = finding(&format!(", behind a run that is {}", run.supervision))
            .with_pids(run.executor.into_iter().chain(run.pids()))
            .caused_by(format!("run {} of {} cannot be stopped", run.id, analysis.name(run)))
            .then(&["reap", &format!("{code}-{}", run.id)]);
        return Some(Finding { run: Some(run.id.clone()), ..finding });
    }
    let Some(previous) = previous.filter(|_| event.is_none_or(|event| event.kind == "Received"))
    else {
        return Some(finding("").then_replace(allocation));
    };
    let finding = finding(&format!(", behind allocation {}", previous.id.short()));
    let state = format!(
        "its predecessor {} has been {} for {}",
        previous.id.short(),
        previous.status(),
        span(analysis.observation.since(previous.modified))
    );
    Some(
        match previous.client_status.is_finished() {
            true if allocation.migrates_disk => {
                finding.caused_by("it copies its predecessor's disk").then_replace(allocation)
            }
            true => finding
                .caused_by("the agent missed the end of its predecessor")
                .then_replace(allocation),
            false => finding.caused_by("its predecessor does not stop").then(&[
                "alloc",
                "status",
                previous.id.as_str(),
            ]),
        }
        .seen([state]),
    )
}

/// A run that the agent waits for and cannot end.
fn blocker<'a>(
    analysis: &'a Analysis,
    allocation: &Allocation,
    previous: Option<&Allocation>,
) -> Option<&'a Run> {
    analysis.attribution.runs.iter().find(|run| {
        let owner = run.task.as_ref().map(|task| &task.alloc);
        let is_near =
            owner.is_some_and(|id| *id == allocation.id || previous.is_some_and(|it| it.id == *id));
        is_near && run.blocks_its_slot()
    })
}
