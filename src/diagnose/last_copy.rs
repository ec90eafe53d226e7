//! Whether ending a stray takes its service down.

use std::time::Duration;

use super::events::{failures_in_a_row, restart_delay};
use super::held;
use crate::attribute::{Analysis, Run};
use crate::model::{Allocation, ClientStatus, DesiredStatus, LockState, Process, Slot, TaskStatus};

/// A copy that has started this recently may be about to fail on the stray's port or lock.
const STARTING: Duration = Duration::from_secs(1);
/// For looking at the node once more, and for the audit log.
const TIME_TO_REAP: Duration = Duration::from_secs(3);

/// Whether no supervised run has taken over this stray's work on this node.
pub(crate) fn is_only_serving_copy(analysis: &Analysis, stray: &Run) -> bool {
    stray.main.is_some() && !is_taken_over(analysis, stray)
}

/// A replacement that keeps failing, waits for a lock, or has none of the ports has not taken over.
fn is_taken_over(analysis: &Analysis, stray: &Run) -> bool {
    let Some(other) = analysis.replacement(stray) else { return false };
    let mut locks = analysis.processes(other).flat_map(Process::locks);
    let status = other.task.as_ref().and_then(|task| analysis.status(task));
    let keeps_failing = (analysis.allocation_of(other).zip(status))
        .is_some_and(|(allocation, task)| failures_in_a_row(analysis, allocation, task).len() > 1);
    !keeps_failing
        && analysis.observation.host.since(other.began) >= STARTING
        && (listens(analysis, other) || !listens(analysis, stray))
        && !locks.any(|lock| lock.state == LockState::Waiting)
}

fn listens(analysis: &Analysis, run: &Run) -> bool {
    analysis.processes(run).any(|it| !it.ports().is_empty())
}

/// Whether a stray may be ended with no person to judge that.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Need {
    /// It serves nothing, has been replaced, is not wanted, or is in its replacement's way now.
    None,
    /// It is in the way of a replacement that is not due yet. Look again after this long.
    For(Duration),
    /// It may be the only copy that serves, and ending it is not known to help.
    Indefinite,
}

pub(crate) fn need_for(analysis: &Analysis, stray: &Run) -> Need {
    // A server that has made itself a daemon has no main process.
    let serves = stray.main.is_some() || listens(analysis, stray);
    if !serves || is_work_over(analysis, stray) {
        return Need::None;
    }
    match held::blocked_successor(analysis, stray) {
        Some(successor) => need_before(analysis, stray, successor),
        None if is_taken_over(analysis, stray) || has_stalled_successor(analysis, stray) => {
            Need::None
        }
        None => Need::Indefinite,
    }
}

/// The stray serves for as long as it can, and is gone when the agent tries again.
fn need_before(analysis: &Analysis, stray: &Run, successor: &TaskStatus) -> Need {
    let observation = &analysis.observation;
    // It may be busy with a download or a prestart task for a long time yet.
    if successor.started.is_none() && successor.restarts == 0 {
        return Need::Indefinite;
    }
    let own = stray.task.as_ref().and_then(|task| analysis.status(task)).unwrap_or(successor);
    let lead = observation.stop_policy(own).timeout.saturating_add(TIME_TO_REAP);
    let next_start = successor
        .events
        .last()
        .and_then(|it| restart_delay(it)?.checked_sub(observation.since(it.time)));
    next_start.and_then(|it| it.checked_sub(lead)).map_or(Need::None, Need::For)
}

/// Whether a later allocation of its slot waits for its frozen executor, or has failed for good on
/// a port that it holds.
fn has_stalled_successor(analysis: &Analysis, stray: &Run) -> bool {
    let Some(own) = analysis.allocation_of(stray) else { return false };
    let holds = |port: &u16| {
        analysis.processes(stray).flat_map(Process::ports).any(|it| it.number() == *port)
    };
    let later = analysis.observation.listed().iter();
    later.filter(|it| it.is_same_instance(own) && it.created > own.created).any(|it| {
        match it.client_status {
            ClientStatus::Pending => {
                stray.blocks_its_slot() && it.is_wanted() && it.previous.as_ref() == Some(&own.id)
            }
            ClientStatus::Failed => it.ports.iter().any(holds),
            _ => false,
        }
    })
}

/// Whether its job no longer asks for this instance, or runs it on another node.
fn is_work_over(analysis: &Analysis, stray: &Run) -> bool {
    let is_dropped = |it: &Allocation| {
        it.desired_status == DesiredStatus::Stop
            && it.client_status != ClientStatus::Lost
            && it.next.is_none()
            && !it.is_migrating
    };
    let is_covered = |slot: Slot| slot.is_covered_by(&analysis.observation);
    match analysis.allocation_of(stray) {
        Some(own) if own.is_wanted() => false,
        Some(own) if is_dropped(own) => true,
        _ => analysis.slot(stray).is_some_and(is_covered),
    }
}
