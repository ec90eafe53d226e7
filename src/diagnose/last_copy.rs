//! Whether ending a stray takes its service down.

use std::time::Duration;

use super::events::failures_in_a_row;
use crate::attribute::{Analysis, Run};
use crate::model::{LockState, Process};

/// A copy that has started this recently may be about to fail on the stray's port or lock.
const STARTING: Duration = Duration::from_secs(1);

/// Whether no supervised run has taken over this stray's work on this node. A replacement that
/// keeps failing, waits for a lock, or has none of the ports has not.
pub(crate) fn is_only_serving_copy(analysis: &Analysis, stray: &Run) -> bool {
    if stray.main.is_none() {
        return false;
    }
    let Some(other) = analysis.replacement(stray) else { return true };
    let listens = |run| analysis.processes(run).any(|it| !it.ports().is_empty());
    let mut locks = analysis.processes(other).flat_map(Process::locks);
    let status = other.task.as_ref().and_then(|task| analysis.status(task));
    let keeps_failing = (analysis.allocation_of(other).zip(status))
        .is_some_and(|(allocation, task)| failures_in_a_row(analysis, allocation, task).len() > 1);
    keeps_failing
        || analysis.observation.host.since(other.began) < STARTING
        || (listens(stray) && !listens(other))
        || locks.any(|lock| lock.state == LockState::Waiting)
}
