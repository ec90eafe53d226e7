//! Two runs of one slot.

use super::draft::pids;
use crate::attribute::{Analysis, Run, Supervision, task_name};
use crate::model::text::span;
use crate::model::{Allocation, Code, Finding, Severity, Slot, TaskRef, TaskState, TaskStatus};

pub(super) fn check(analysis: &Analysis) -> Vec<Finding> {
    let copies = analysis.attribution.runs.iter().filter(|run| is_copy(run));
    let copies = copies
        .filter_map(|run| if run.is_stray() { stray(analysis, run) } else { twin(analysis, run) });
    let adoptions = analysis.observation.listed().iter().filter(|it| it.is_wanted());
    copies.chain(adoptions.filter_map(|it| beside_adopted(analysis, it))).collect()
}

/// What a finished run left behind is not a second copy of the task.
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

/// The scheduler placed both copies, so the repair goes through it.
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

/// An adopted orphan, and the copy that Nomad runs or keeps restarting for the same slot. Both are
/// supervised, so neither is a victim.
fn beside_adopted(analysis: &Analysis, adoption: &Allocation) -> Option<Finding> {
    let main = adoption.adopted.first()?;
    let adopted = analysis.process(main.pid).filter(|it| it.identity.is(main) && it.is_alive())?;
    let is_origin = |allocation: &Allocation, task: &TaskStatus| match &adoption.adopted_from {
        Some(from) => {
            (&allocation.job, &allocation.group, allocation.index(), &task.name)
                == (&from.job, &from.group, from.index, &from.task)
        }
        // The first release did not record the origin, so the task variables have to do.
        None => {
            let variable = |name: &str| adopted.task_variable(name);
            variable("NOMAD_TASK_NAME").and_then(|name| Slot::from_variables(variable, name))
                == Some(Slot::of(allocation, &task.name))
        }
    };
    let (allocation, task) = analysis.wanted_tasks().find(|(allocation, task)| {
        allocation.namespace == adoption.namespace
            && task.state != TaskState::Dead
            && is_origin(allocation, task)
    })?;
    let own = analysis.attribution.current(&TaskRef::of(allocation, task));
    let own_pids = || own.into_iter().flat_map(Run::pids);
    let name = task_name(&allocation.job, &task.name);
    let summary = format!("Nomad runs its own copy of {name} beside the adopted pid {}", main.pid);
    let Allocation { namespace, job, .. } = allocation;
    let finding = Finding::new(Code::Duplicate, Severity::Warning, &main.to_string(), summary)
        .about(allocation, Some(task))
        .with_pids(std::iter::once(main.pid).chain(own_pids()))
        .aged(analysis.observation.since(adoption.created))
        .seen([
            format!("the job {} keeps {}", adoption.job, analysis.describe(main.pid)),
            match own_pids().next() {
                Some(_) => format!("Nomad's copy is {}; both may use the same data", pids(own_pids())),
                None => "Nomad is about to start its copy; both may use the same data".to_owned(),
            },
            format!(
                "`job stop` stops all of {job}, on every node, and leaves the adopted copy running; \
                 to keep Nomad's copy instead, stop the job {}",
                adoption.job
            ),
        ])
        .caused_by("adoption does not tell Nomad that the task already runs")
        .then(&["job", "stop", "--namespace", namespace, job]);
    Some(finding)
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
