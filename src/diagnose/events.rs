//! What a task's events say about its failures and restarts.

use std::time::Duration;

use jiff::Timestamp;

use crate::attribute::{Analysis, Run};
use crate::model::{Allocation, TaskEvent, TaskRef, TaskState, TaskStatus, duration};

/// Runs that last longer than this fail, but do not loop.
const BRIEF: Duration = Duration::from_mins(5);

/// The latest failures with the length of each one's run; none if the task has recovered.
///
/// Every restart that nobody asked for is a failure, whatever kind of event led to it.
pub(super) fn failures_in_a_row<'a>(
    analysis: &Analysis,
    allocation: &Allocation,
    task: &'a TaskStatus,
) -> Vec<(&'a TaskEvent, Duration)> {
    let mut failures = Vec::new();
    let (mut started, mut request, mut previous) = (None, None::<&TaskEvent>, None::<&TaskEvent>);
    let mut is_counted = false;
    for event in &task.events {
        let ending = match &*event.kind {
            "Started" => {
                (started, request, is_counted) = (Some(event.time), None, false);
                None
            }
            "Terminated" | "Driver Failure" => Some(event),
            "Restarting" => previous.filter(|_| !is_counted),
            kind => {
                let is_request = kind == "Killing"
                    || (kind.starts_with("Restart") && kind.ends_with("Signaled"));
                request = request.or(is_request.then_some(event));
                None
            }
        };
        if let Some(ending) = ending {
            let lasted = duration::between(started.take().unwrap_or(event.time), event.time);
            match request.take() {
                // `check_restart` asks in the same way as an operator.
                Some(check) if check.message.starts_with("healthcheck:") => {
                    failures.push((check, lasted))
                }
                None if lasted <= BRIEF => failures.push((ending, lasted)),
                _ => failures.clear(),
            }
        }
        is_counted = event.kind != "Restarting" && (is_counted || ending.is_some());
        previous = Some(event);
    }
    let longest = failures.iter().map(|(_, lasted)| *lasted).max().unwrap_or_default();
    let has_recovered = uptime(analysis, allocation, task) > longest * 2 + Duration::from_secs(1);
    if has_recovered || task.state == TaskState::Dead || task.is_paused {
        failures.clear();
    }
    failures
}

/// By the kernel where it shows the task, because the API can lag by half a minute.
fn uptime(analysis: &Analysis, allocation: &Allocation, task: &TaskStatus) -> Duration {
    let current = analysis.attribution.current(&TaskRef::of(allocation, task));
    match current.and_then(|run| run.main) {
        Some(main) => analysis.age(main),
        None => {
            let started = task.started.filter(|_| task.state == TaskState::Running);
            started.map(|it| analysis.observation.since(it)).unwrap_or_default()
        }
    }
}

/// Whether it has failed twice in a row, or so often that its policy makes it wait out an interval.
pub(super) fn is_looping(analysis: &Analysis, allocation: &Allocation, task: &TaskStatus) -> bool {
    let is_held_back =
        task.events.last().is_some_and(|it| it.message.starts_with("Exceeded allowed attempts"));
    match failures_in_a_row(analysis, allocation, task).len() {
        0 => false,
        // Only ten events are kept, and a start with many stages can fill them.
        1 => {
            is_held_back
                || is_down_for_long(analysis, allocation, task)
                || (task.started.is_none() && task.restarts > 1)
        }
        _ => true,
    }
}

/// Whether a service has waited out its restart delay for longer than any default one lasts.
pub(super) fn is_down_for_long(analysis: &Analysis, of: &Allocation, task: &TaskStatus) -> bool {
    let delay = task.events.last().filter(|it| restart_delay(it).is_some());
    of.is_long_running()
        && delay.is_some_and(|it| analysis.observation.since(it.time) > Duration::from_mins(1))
}

/// The delay in an event such as "Task restarting in 16.2s".
pub(super) fn restart_delay(event: &TaskEvent) -> Option<Duration> {
    let words = event.message.rsplit(' ').filter(|_| event.kind == "Restarting");
    words.filter_map(|word| duration::parse(word.trim_end_matches(':')).ok()).next()
}

/// When the agent noticed that this run had ended or lost its executor. `None` once the events
/// from that time have left the list.
pub(super) fn end_of(analysis: &Analysis, run: &Run) -> Option<Timestamp> {
    let events = &analysis.status(run.task.as_ref()?)?.events;
    let age = analysis.observation.host.since(run.began);
    let is_later = |it: &&TaskEvent| analysis.observation.since(it.time) < age;
    let is_end = |it: &&TaskEvent| {
        matches!(&*it.kind, "Terminated" | "Failed Restoring Task" | "Executor Lost")
    };
    events.first().filter(|it| !is_later(it) || it.kind == "Started")?;
    events.iter().filter(is_later).find(is_end).map(|it| it.time)
}
