//! An allocation whose start has taken longer than its cause explains.

use std::time::Duration;

use super::events::is_looping;
use super::phase::{self, Phase, Wait};
use crate::attribute::{Analysis, Run};
use crate::model::text::span;
use crate::model::{Allocation, ClientStatus, Code, Finding, Severity, TaskState, TaskStatus};

pub(super) fn check(analysis: &Analysis, pending_after: Duration) -> Vec<Finding> {
    let findings = analysis.observation.listed().iter().filter_map(|allocation| {
        let Phase::Starting(wait) = phase::of(analysis, allocation) else { return None };
        let waited = wait.overdue(analysis, pending_after)?;
        // `restart-loop` says more about that.
        let loops = wait.task.is_some_and(|task| is_looping(analysis, allocation, task));
        (!loops).then(|| stuck(analysis, allocation, &wait, waited))
    });
    findings.collect()
}

fn stuck(analysis: &Analysis, allocation: &Allocation, wait: &Wait, waited: Duration) -> Finding {
    let event = wait.task.and_then(|task| task.events.last());
    let finding = |why: &str| {
        let state = match allocation.client_status {
            ClientStatus::Unknown => "in an unknown state",
            _ => "pending",
        };
        let summary = format!("{} has been {state} for {}{why}", allocation.name, span(waited));
        let last = |(task, event): (&TaskStatus, &crate::model::TaskEvent)| {
            format!("the last event of task {} is {}: {}", task.name, event.kind, event.message)
        };
        Finding::new(Code::StuckPending, Severity::Warning, allocation.id.as_str(), summary)
            .about(allocation, None)
            .aged(waited)
            .since(wait.since)
            .seen(wait.task.zip(event).map(last))
            .seen(Some(allocation.description.clone()).filter(|text| !text.is_empty()))
    };

    let previous = phase::predecessor(analysis, allocation);
    if let Some(run) = blocker(analysis, allocation, previous) {
        return finding(&format!(", behind a run that is {}", run.supervision))
            .with_pids(run.executor.into_iter().chain(run.pids()))
            .caused_by(format!("run {} of {} cannot be stopped", run.id, analysis.name(run)))
            .then_reap_blocker(run);
    }
    if let Some((cause, advice)) = wait.task.and_then(outside_cause) {
        return finding("").caused_by(cause).seen([advice.to_owned()]).then_inspect(allocation);
    }
    let Some(previous) = previous.filter(|_| event.is_none_or(|event| event.kind == "Received"))
    else {
        return match event.map(|event| &*event.kind) {
            // The embedded agent says what it waits for, and a replacement would wait for it too.
            _ if analysis.observation.kind().is_some_and(|it| !it.has_servers()) => {
                finding("").then_inspect(allocation)
            }
            None | Some("Received" | "Task Setup" | "Restarting") => {
                finding("").then_replace(allocation)
            }
            Some(_) => finding("").then_inspect(allocation),
        };
    };
    let finding = finding(&format!(", behind allocation {}", previous.id.short())).seen([format!(
        "its predecessor {} has been {} for {}",
        previous.id.short(),
        previous.status(),
        span(analysis.observation.since(previous.modified))
    )]);
    match previous.client_status.is_finished() {
        true if allocation.migrates_disk => {
            finding.caused_by("it copies its predecessor's disk").then_replace(allocation)
        }
        true => finding
            .caused_by("the agent missed the end of its predecessor")
            .then_replace(allocation),
        false => finding.caused_by("its predecessor does not stop").then_inspect(previous),
    }
}

/// A cause that a replacement would meet too, and what a person must do about it.
fn outside_cause(task: &TaskStatus) -> Option<(String, &'static str)> {
    let name = &task.name;
    if task.state == TaskState::Running {
        let cause = format!("the prestart task {name} has not finished");
        return Some((
            cause,
            "nothing limits a prestart task; read its log to see what it waits for",
        ));
    }
    let event = task.events.last()?;
    match &*event.kind {
        "Template" => Some((
            format!("a template of task {name} waits for its data: {}", event.message),
            "supply the missing value, or let the job read it; the task then starts by itself",
        )),
        "Downloading Artifacts" => Some((
            format!("the download of an artifact of task {name} has not finished"),
            "check that the artifact's server answers this node",
        )),
        "Driver" => Some((
            format!("the {} driver is still preparing task {name}: {}", task.driver, event.message),
            "check the driver's own service, and any registry that it downloads from",
        )),
        _ => None,
    }
}

/// A run that the agent waits for and cannot end.
fn blocker<'a>(
    analysis: &'a Analysis,
    allocation: &'a Allocation,
    previous: Option<&'a Allocation>,
) -> Option<&'a Run> {
    let near = [allocation].into_iter().chain(previous);
    near.flat_map(|it| analysis.runs_in(it)).find(|run| run.blocks_its_slot())
}
