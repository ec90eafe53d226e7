//! Two runs of one slot.

use super::Case;
use super::draft::pids;
use crate::attribute::{Run, Supervision};
use crate::model::text::span;
use crate::model::{Code, Finding, Severity};

pub fn check(case: &Case) -> Vec<Finding> {
    let copies = case.attribution.runs.iter().filter(|run| is_copy(run));
    copies
        .filter_map(|run| if run.is_stray() { stray(case, run) } else { twin(case, run) })
        .collect()
}

/// What a finished run left behind is no second copy of the task.
fn is_copy(run: &Run) -> bool {
    run.main.is_some() && run.supervision != Supervision::OtherDriver
}

/// The finding is about the copy to end: the unsupervised one, or of two such the older.
fn stray<'a>(case: &Case<'a>, run: &'a Run) -> Option<Finding> {
    let newest = || case.slot_mates(run).iter().copied().rfind(|it| is_copy(it));
    let other = case.replacement(run).or_else(newest).filter(|other| other.id != run.id)?;
    let summary = format!(
        "{} runs twice: {} is {}, {} is {}",
        case.name(run),
        pids(run.main),
        run.supervision,
        pids(other.main),
        other.supervision,
    );
    let finding = Finding::of_run(Code::Duplicate, case, run, summary);
    Some(
        finding
            .with_pids(run.pids().chain(other.pids()))
            .seen([run, other].map(|it| copy(case, it))),
    )
}

/// Two supervised copies are the scheduler's doing, and for it to resolve.
fn twin<'a>(case: &Case<'a>, run: &'a Run) -> Option<Finding> {
    let other = case.replacement(run).filter(|other| other.began >= run.began)?;
    let (older, newer) = (case.allocation_of(run)?, case.allocation_of(other)?);
    let is_update =
        older.job_version != newer.job_version || older.in_deployment || newer.in_deployment;
    if is_update || !older.is_wanted() || !newer.is_wanted() {
        return None;
    }
    let summary = format!("{} runs twice, under one name: {}", case.name(run), older.name);
    let finding = Finding::of_run(Code::Duplicate, case, run, summary)
        .with_pids(run.pids().chain(other.pids()))
        .seen([run, other].map(|it| copy(case, it)))
        .caused_by("the scheduler gave two allocations the same index")
        .then(&["alloc", "stop", older.id.as_str()]);
    Some(Finding { severity: Severity::Warning, ..finding })
}

fn copy(case: &Case, run: &Run) -> String {
    let allocation = run.task.as_ref().map(|task| task.alloc.short()).unwrap_or_default();
    let age = span(case.look.host.since(run.began));
    let Run { id, supervision, .. } = run;
    format!(
        "run {id} of allocation {allocation} is {supervision} and {age} old: {}",
        pids(run.pids())
    )
}
