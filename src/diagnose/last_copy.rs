//! Whether ending a stray takes its service down.

use std::time::Duration;

use super::events::{failures_in_a_row, restart_delay};
use super::held;
use crate::attribute::{Analysis, Run};
use crate::model::{
    Allocation, ClientStatus, DesiredStatus, LockState, Process, Slot, TaskEvent, TaskStatus,
    duration,
};

/// A copy that has started this recently may be about to fail on the stray's port or lock.
const STARTING: Duration = Duration::from_secs(1);
/// Nomad's default `min_healthy_time`, for a copy that has no port to show that it serves.
const PROVEN: Duration = Duration::from_secs(10);
/// Until then, the agent may not have said yet that a try has failed, or that it was the last.
const UNDECIDED: Duration = Duration::from_secs(3);
/// For looking at the node once more, and for the audit log.
const TIME_TO_REAP: Duration = Duration::from_secs(3);

/// Whether no supervised run has taken over this stray's work on this node.
pub(crate) fn is_only_serving_copy(analysis: &Analysis, stray: &Run) -> bool {
    stray.main.is_some() && taken_over_by(analysis, stray).is_none()
}

/// A replacement that keeps failing, waits for a lock, or has none of the ports has not taken over.
fn taken_over_by<'a>(analysis: &'a Analysis, stray: &'a Run) -> Option<&'a Run> {
    let other = analysis.replacement(stray)?;
    let mut locks = analysis.processes(other).flat_map(Process::locks);
    let status = other.task.as_ref().and_then(|task| analysis.status(task));
    let keeps_failing = (analysis.allocation_of(other).zip(status))
        .is_some_and(|(allocation, task)| failures_in_a_row(analysis, allocation, task).len() > 1);
    let has_taken_over = !keeps_failing
        && analysis.observation.host.since(other.began) >= STARTING
        && (listens(analysis, other) || !listens(analysis, stray))
        && !locks.any(|lock| lock.state == LockState::Waiting);
    has_taken_over.then_some(other)
}

fn listens(analysis: &Analysis, run: &Run) -> bool {
    analysis.processes(run).any(|it| !it.ports().is_empty())
}

fn has_local_socket(analysis: &Analysis, run: &Run) -> bool {
    analysis.processes(run).flat_map(|it| &it.holdings).any(|it| !it.sockets.is_empty())
}

/// Whether a stray may be ended with no person to judge that.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Need {
    /// It serves nothing, has been replaced, is not wanted, or is in its replacement's way now.
    None,
    /// Its replacement is not due yet, or has only just started. Look again after this long.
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
    if let Some(successor) = held::blocked_successor(analysis, stray) {
        return need_before(analysis, stray, successor);
    }
    match taken_over_by(analysis, stray) {
        Some(other) => need_beside(analysis, stray, other),
        None => need_before_next_allocation(analysis, stray).unwrap_or(Need::Indefinite),
    }
}

fn need_beside(analysis: &Analysis, stray: &Run, other: &Run) -> Need {
    if listens(analysis, other) {
        return Need::None;
    }
    match PROVEN.checked_sub(analysis.observation.host.since(other.began)) {
        Some(time) => Need::For(time),
        None if has_local_socket(analysis, stray) && !has_local_socket(analysis, other) => {
            Need::Indefinite
        }
        None => Need::None,
    }
}

fn need_before(analysis: &Analysis, stray: &Run, successor: &TaskStatus) -> Need {
    // It may be busy with a download or a prestart task for a long time yet.
    let is_new = successor.started.is_none() && successor.restarts == 0;
    if is_new || cannot_start_anyway(successor, stray) {
        return Need::Indefinite;
    }
    let stage = |event: &TaskEvent| {
        let age = analysis.observation.since(event.time);
        let undecided = UNDECIDED.checked_sub(age).map(Need::For);
        Some(match &*event.kind {
            "Restarting" => {
                let next_start = restart_delay(event).unwrap_or_default().saturating_sub(age);
                need_until(analysis, stray, successor, next_start)
            }
            // A replacement that still runs waits for the port or lock, or has not asked for it yet.
            "Started" if analysis.replacement(stray).is_some() => undecided.unwrap_or(Need::None),
            "Started" | "Terminated" => undecided.unwrap_or(Need::Indefinite),
            "Not Restarting" | "Killing" | "Killed" => Need::Indefinite,
            _ => return None,
        })
    };
    successor.events.iter().rev().find_map(stage).unwrap_or(Need::Indefinite)
}

/// `None` unless the latest allocation of its slot waits for its frozen executor, or has failed on
/// a port that it holds and will be rescheduled.
fn need_before_next_allocation(analysis: &Analysis, stray: &Run) -> Option<Need> {
    let (observation, own) = (&analysis.observation, analysis.allocation_of(stray)?);
    let of_slot = observation.listed().iter().filter(|it| it.is_same_instance(own));
    let latest = of_slot.filter(|it| it.created > own.created).max_by_key(|it| it.created)?;
    if latest.client_status == ClientStatus::Pending {
        let waits = latest.is_wanted() && latest.previous.as_ref() == Some(&own.id);
        return (waits && stray.blocks_its_slot()).then_some(Need::None);
    }
    let mut held = analysis.processes(stray).flat_map(Process::ports);
    let task = latest.task(&stray.task.as_ref()?.name)?;
    let has_failed_on_port = latest.client_status == ClientStatus::Failed
        && task.failed
        && held.any(|it| latest.ports.contains(&it.number()))
        && !cannot_start_anyway(task, stray);
    let job = observation.job(&latest.namespace, &latest.job)?;
    let due = job.waiting_evaluations.get(latest.followup.as_ref()?)?;
    let next_start = duration::between(observation.taken, *due);
    let can_be_placed = observation.node.as_ref().is_some_and(|node| node.eligible);
    (has_failed_on_port && can_be_placed).then(|| need_until(analysis, stray, task, next_start))
}

/// The stray serves for as long as it can, and is gone when the agent tries again.
fn need_until(
    analysis: &Analysis,
    stray: &Run,
    successor: &TaskStatus,
    next_start: Duration,
) -> Need {
    let own = stray.task.as_ref().and_then(|task| analysis.status(task)).unwrap_or(successor);
    let lead = analysis.observation.stop_policy(own).timeout.saturating_add(TIME_TO_REAP);
    next_start.checked_sub(lead).map_or(Need::None, Need::For)
}

/// Whether its last try has failed before its program ran, and so not because of the stray.
fn cannot_start_anyway(task: &TaskStatus, stray: &Run) -> bool {
    let verdict = |event: &TaskEvent| match &*event.kind {
        "Started" | "Terminated" | "Failed Restoring Task" => Some(false),
        // An engine binds a container's ports before it starts the container.
        "Driver Failure" => Some(
            stray.container.is_none()
                || !["already allocated", "already in use"]
                    .iter()
                    .any(|it| event.message.contains(it)),
        ),
        // It may come after a start too, but then the stray is only kept for longer.
        "Task hook failed" => Some(true),
        _ => event.is_failed_start().then_some(true),
    };
    task.events.iter().rev().find_map(verdict).unwrap_or(task.started.is_none())
}

/// Whether its job no longer asks for this instance, or runs it on another node.
fn is_work_over(analysis: &Analysis, stray: &Run) -> bool {
    let is_dropped = |it: &Allocation| {
        it.desired_status == DesiredStatus::Stop
            // Nomad also stops these when it has found no place for their replacement.
            && !matches!(it.client_status, ClientStatus::Lost | ClientStatus::Failed)
            && it.next.is_none()
            && !it.is_migrating
    };
    let is_covered = |slot: Slot| slot.is_covered_by(&analysis.observation, PROVEN);
    match analysis.allocation_of(stray) {
        Some(own) if own.is_wanted() => false,
        Some(own) if is_dropped(own) => true,
        _ => analysis.slot(stray).is_some_and(is_covered),
    }
}
