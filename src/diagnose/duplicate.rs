//! Two runs of one slot.

use super::draft::pids;
use crate::attribute::{Analysis, Run, Supervision};
use crate::model::text::span;
use crate::model::{Code, Finding, Severity};

pub fn check(analysis: &Analysis) -> Vec<Finding> {
    let copies = analysis.attribution.runs.iter().filter(|run| is_copy(run));
    copies
        .filter_map(|run| if run.is_stray() { stray(analysis, run) } else { twin(analysis, run) })
        .collect()
}

/// What a finished run left behind is no second copy of the task.
fn is_copy(run: &Run) -> bool {
    run.main.is_some() && run.supervision != Supervision::OtherDriver
}

/// The finding is about the copy to end: the unsupervised one, or of two such the older.
fn stray<'a>(analysis: &'a Analysis, run: &'a Run) -> Option<Finding> {
    let newest = || analysis.runs_in_slot(run).rfind(|it| is_copy(it));
    let other = analysis.replacement(run).or_else(newest).filter(|other| other.id != run.id)?;
    let summary = format!(
        "{} runs twice: {} is {}, {} is {}",
        analysis.name(run),
        pids(run.main),
        run.supervision,
        pids(other.main),
        other.supervision,
    );
    let finding = Finding::of_run(Code::Duplicate, analysis, run, summary);
    Some(
        finding
            .with_pids(run.pids().chain(other.pids()))
            .seen([run, other].map(|it| copy(analysis, it))),
    )
}

/// Two supervised copies are the scheduler's doing, and for it to resolve.
fn twin<'a>(analysis: &'a Analysis, run: &'a Run) -> Option<Finding> {
    let other = analysis.replacement(run).filter(|other| other.began >= run.began)?;
    let (older, newer) = (analysis.allocation_of(run)?, analysis.allocation_of(other)?);
    let is_update =
        older.job_version != newer.job_version || older.in_deployment || newer.in_deployment;
    if is_update || !older.is_wanted() || !newer.is_wanted() {
        return None;
    }
    let summary = format!("{} runs twice, under one name: {}", analysis.name(run), older.name);
    let finding = Finding::of_run(Code::Duplicate, analysis, run, summary)
        .with_pids(run.pids().chain(other.pids()))
        .seen([run, other].map(|it| copy(analysis, it)))
        .caused_by("the scheduler gave two allocations the same index")
        .then(&["alloc", "stop", older.id.as_str()]);
    Some(Finding { severity: Severity::Warning, ..finding })
}

fn copy(analysis: &Analysis, run: &Run) -> String {
    let allocation = run.task.as_ref().map(|task| task.alloc.short()).unwrap_or_default();
    let age = span(analysis.observation.host.since(run.began));
    let Run { id, supervision, .. } = run;
    format!(
        "run {id} of allocation {allocation} is {supervision} and {age} old: {}",
        pids(run.pids())
    )
}
