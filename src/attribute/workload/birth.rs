//! Compares a process's creation time with the task's events.
//!
//! On Windows this takes the place of the cgroup and the session: nothing else ties a process whose
//! parent is gone to a task of Nomad's.

use jiff::{SignedDuration, Timestamp};

use crate::model::{Allocation, TaskEvent, TaskStatus};

/// The longest that an agent is taken to need from creating a process to recording `Started`.
const STARTING: SignedDuration = SignedDuration::from_secs(30);
/// The agent's clock is coarser than that of process starts.
const COARSE: SignedDuration = SignedDuration::from_millis(20);

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Birth {
    /// Just before the agent recorded a start, as a main process is.
    AtStart,
    /// While the task ran, or before the oldest event that the agent still has.
    DuringRun,
}

/// `None`: the task was not running at that time.
pub(super) fn birth(
    created: Timestamp,
    allocation: &Allocation,
    task: &TaskStatus,
) -> Option<Birth> {
    let is_start = |event: &TaskEvent| event.kind == "Started";
    let is_end = |event: &TaskEvent| matches!(&*event.kind, "Terminated" | "Killed");
    let is_past = |event: &TaskEvent| created.duration_since(event.time) > COARSE;
    let (past, future) =
        task.events.split_at(task.events.iter().take_while(|it| is_past(it)).count());

    // The clock is coarse, so the event before a start may have the same time as the process.
    let mut close = future.iter().skip_while(|it| !is_start(it) && it.time <= created);
    if close.next().is_some_and(|it| is_start(it) && it.time.duration_since(created) < STARTING) {
        return Some(Birth::AtStart);
    }
    let has_forgotten = task.events.first().is_some_and(|event| event.kind != "Received");
    let is_running = match past.iter().rfind(|event| is_start(event) || is_end(event)) {
        Some(last) => is_start(last),
        None => has_forgotten && allocation.created <= created,
    };
    is_running.then_some(Birth::DuringRun)
}

#[cfg(test)]
mod tests {
    use super::Birth::*;
    use super::*;

    fn births<const N: usize>(events: &[(i64, &str)], seconds: [i64; N]) -> [Option<Birth>; N] {
        let at = |second| Timestamp::from_second(second).unwrap();
        let event = |&(second, kind): &(_, &str)| TaskEvent {
            time: at(second),
            kind: kind.into(),
            ..TaskEvent::default()
        };
        let task =
            TaskStatus { events: events.iter().map(event).collect(), ..TaskStatus::default() };
        let allocation = Allocation { created: at(10), ..Allocation::default() };
        seconds.map(|second| birth(at(second), &allocation, &task))
    }

    #[test]
    fn only_the_times_at_which_the_task_ran_count() {
        let events = [
            (20, "Received"),
            (30, "Started"),
            (40, "Terminated"),
            (40, "Restarting"),
            (100, "Started"),
            (110, "Killing"),
            (120, "Killed"),
        ];
        assert_eq!(
            births(&events, [15, 29, 35, 50, 99, 115, 125]),
            [None, Some(AtStart), Some(DuringRun), None, Some(AtStart), Some(DuringRun), None]
        );
    }

    #[test]
    fn a_restart_loop_that_pushes_out_the_first_events_hides_no_orphan() {
        let events = [(200, "Terminated"), (200, "Restarting"), (300, "Started")];
        assert_eq!(births(&events, [5, 15, 250]), [None, Some(DuringRun), None]);
        assert_eq!(births(&[], [15]), [None]);
    }
}
