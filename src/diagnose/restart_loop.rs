//! A task that keeps failing.

use std::time::Duration;

use crate::attribute::{Analysis, TaskRef, task_name};
use crate::model::text::{count, span};
use crate::model::{
    Allocation, Code, Finding, Severity, TaskEvent, TaskState, TaskStatus, duration,
};

/// Older failures are ignored.
const RECENT: Duration = Duration::from_mins(30);
/// Runs that last longer than this fail, but do not loop.
const BRIEF: Duration = Duration::from_mins(5);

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

/// The latest failures with the length of each one's run; none if the task has recovered.
pub(super) fn failures_in_a_row<'a>(
    analysis: &Analysis,
    allocation: &Allocation,
    task: &'a TaskStatus,
) -> Vec<(&'a TaskEvent, Duration)> {
    let mut failures = Vec::new();
    let (mut started, mut was_asked) = (None, false);
    for event in task.events.iter().filter(|event| analysis.observation.since(event.time) < RECENT)
    {
        match &*event.kind {
            "Started" => (started, was_asked) = (Some(event.time), false),
            "Restart Signaled" | "Killing" => was_asked = true,
            "Terminated" | "Driver Failure" => {
                let lasted = duration::between(started.take().unwrap_or(event.time), event.time);
                if std::mem::take(&mut was_asked) || lasted > BRIEF {
                    failures.clear();
                } else {
                    failures.push((event, lasted));
                }
            }
            _ => {}
        }
    }
    let longest = failures.iter().map(|(_, lasted)| *lasted).max().unwrap_or_default();
    let current =
        analysis.attribution.current(&TaskRef::of(allocation, task)).and_then(|run| run.main);
    let has_recovered =
        current.is_some_and(|main| analysis.age(main) > longest * 2 + Duration::from_secs(1));
    if has_recovered || task.state == TaskState::Dead {
        failures.clear();
    }
    failures
}
