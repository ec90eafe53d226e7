//! A task that keeps failing.

use super::events::failures_in_a_row;
use crate::attribute::{Analysis, task_name};
use crate::model::text::{count, span};
use crate::model::{Code, Finding, Severity};

pub(super) fn check(analysis: &Analysis) -> Vec<Finding> {
    let looping = analysis.wanted_tasks().filter_map(|(allocation, task)| {
        let failures = failures_in_a_row(analysis, allocation, task);
        let (last, _) = *failures.last().filter(|_| failures.len() >= 2)?;
        let subject = format!("{}/{}", allocation.id, task.name);
        let name = task_name(&allocation.job, &task.name);
        let summary =
            format!("{name} keeps failing, after {}", count(task.restarts as usize, "restart"));
        let finding = Finding::new(Code::RestartLoop, Severity::Warning, &subject, summary)
            .about(allocation, Some(task))
            .aged(analysis.observation.since(failures.first()?.0.time))
            .seen([format!(
                "it last failed {} ago: {}",
                span(analysis.observation.since(last.time)),
                last.message
            )])
            .then(&["alloc", "logs", "--stderr", "--task", &task.name, allocation.id.as_str()]);
        // If a stray blocks the task, this finding joins that stray's incident.
        let run = super::held::in_the_way_of(analysis, allocation, task).map(|run| run.id.clone());
        Some(Finding { run, ..finding })
    });
    looping.collect()
}
