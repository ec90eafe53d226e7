//! What a task's events say about its failures and restarts.

use std::time::Duration;

use crate::attribute::{Analysis, TaskRef};
use crate::model::{Allocation, TaskEvent, TaskState, TaskStatus, duration};

/// Older failures are ignored.
const RECENT: Duration = Duration::from_mins(30);
/// Runs that last longer than this fail, but do not loop.
const BRIEF: Duration = Duration::from_mins(5);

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

/// The delay in an event such as "Task restarting in 16.2s".
pub(super) fn restart_delay(event: &TaskEvent) -> Option<Duration> {
    let words = event.message.rsplit(' ').filter(|_| event.kind == "Restarting");
    words.filter_map(|word| duration::parse(word).ok()).next()
}
