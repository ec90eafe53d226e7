//! What an allocation is waiting for, since when, and how long that may take.
//!
//! Every allocation is in exactly one phase, whatever its driver and whatever its statuses. So a
//! wait that no check knows the cause of is still measured, and is reported once it is overdue.

use std::time::Duration;

use jiff::Timestamp;

use super::events::restart_delay;
use crate::attribute::Analysis;
use crate::model::{Allocation, ClientStatus, DesiredStatus, TaskRef, TaskState, TaskStatus};

pub(super) enum Phase<'a> {
    /// Each task runs, has finished, is paused, or is a poststop task whose turn has not come.
    Settled,
    Starting(Wait<'a>),
    Stopping(Wait<'a>),
}

pub(super) struct Wait<'a> {
    /// The task that holds it up, if one does.
    pub task: Option<&'a TaskStatus>,
    pub since: Timestamp,
    /// What its cause explains: a restart delay, or the timeouts of a stop.
    pub explained: Duration,
}

impl Wait<'_> {
    /// How long it has lasted, if that is longer than it may.
    pub(super) fn overdue(&self, analysis: &Analysis, pending_after: Duration) -> Option<Duration> {
        let waited = analysis.observation.since(self.since);
        (waited > self.explained.saturating_add(pending_after)).then_some(waited)
    }
}

pub(super) fn of<'a>(analysis: &'a Analysis, allocation: &'a Allocation) -> Phase<'a> {
    let unfinished = || allocation.tasks.iter().filter(|task| task.state != TaskState::Dead);
    // The tasks stop in turn, and each turn changes the allocation. So this is the current turn.
    let stopping = || {
        Phase::Stopping(Wait {
            task: unfinished().max_by_key(|task| task.state == TaskState::Running),
            since: allocation.modified,
            explained: analysis.observation.time_to_stop(allocation),
        })
    };
    match (allocation.client_status, allocation.desired_status) {
        (ClientStatus::Complete, _) => Phase::Settled,
        // Both are reported at once, while the tasks may still have to be stopped.
        (ClientStatus::Failed | ClientStatus::Lost, _) => {
            let has_run = |task| analysis.attribution.current(&TaskRef::of(allocation, task));
            let is_busy = unfinished().filter_map(has_run).any(|run| !run.members.is_empty());
            let is_stopping = is_busy && analysis.observation.is_agent_in_touch();
            if is_stopping { stopping() } else { Phase::Settled }
        }
        (_, DesiredStatus::Stop | DesiredStatus::Evict | DesiredStatus::Unknown) => stopping(),
        (_, DesiredStatus::Run) if is_ending_by_itself(allocation) => stopping(),
        (ClientStatus::Pending | ClientStatus::Running, DesiredStatus::Run) => {
            start(analysis, allocation).map_or(Phase::Settled, Phase::Starting)
        }
        (ClientStatus::Unknown, DesiredStatus::Run) => Phase::Starting(Wait {
            task: None,
            since: allocation.modified,
            explained: Duration::ZERO,
        }),
    }
}

/// Only sidecars and poststop tasks are left, or the agent has begun to stop one, as when the leader has exited.
fn is_ending_by_itself(allocation: &Allocation) -> bool {
    let is_main =
        |it: &&TaskStatus| it.hook.is_none() || (it.has_hook("poststart") && !it.is_sidecar);
    let mut mains = allocation.tasks.iter().filter(is_main).peekable();
    let is_being_killed = |task: &TaskStatus| {
        task.state == TaskState::Running
            && task.events.last().is_some_and(|it| it.kind == "Killing")
    };
    (mains.peek().is_some() && mains.all(|task| task.state == TaskState::Dead))
        || allocation.tasks.iter().any(is_being_killed)
}

/// The order in which tasks start. A poststop task has no part in a start.
fn turn(task: &TaskStatus) -> Option<u8> {
    match task.hook.as_deref() {
        Some("prestart") => Some(0),
        Some("poststart") => Some(2),
        Some("poststop") => None,
        Some(_) | None => Some(1),
    }
}

/// The wait of a start that will be overdue first.
fn start<'a>(analysis: &'a Analysis, allocation: &'a Allocation) -> Option<Wait<'a>> {
    let is_pending =
        |task: &TaskStatus| !matches!(task.state, TaskState::Running | TaskState::Dead);
    // Without its definition, a waiting poststop task looks like any other.
    let may_wait = allocation.client_status == ClientStatus::Pending
        || allocation.tasks.iter().all(TaskStatus::is_defined);
    let main_waits = allocation.tasks.iter().any(|it| it.hook.is_none() && is_pending(it));
    let holds_up = |task: &&TaskStatus| {
        let is_preparing = task.has_hook("prestart") && !task.is_sidecar && main_waits;
        turn(task).is_some()
            && (is_pending(task) || (is_preparing && task.state == TaskState::Running))
    };
    let open = || allocation.tasks.iter().filter(holds_up).filter(|_| may_wait);
    let first_turn = open().map(turn).min();
    let is_due = |task: &&TaskStatus| task.started.is_some() || Some(turn(task)) == first_turn;
    let waits = open().filter(is_due).filter(|task| !task.is_paused);
    let waits = waits.map(|task| wait_of(analysis, allocation, task));
    let as_a_whole = (allocation.client_status == ClientStatus::Pending && first_turn.is_none())
        .then(|| Wait {
            task: None,
            since: allocation.last_event_time(),
            explained: Duration::ZERO,
        });
    waits.chain(as_a_whole).min_by_key(|it| it.since.saturating_add(it.explained).ok())
}

fn wait_of<'a>(analysis: &Analysis, allocation: &Allocation, task: &'a TaskStatus) -> Wait<'a> {
    let last = task.events.last();
    // Progress reports, as of a download, repeat one kind of event. The stage began with the first.
    let stage = task.events.iter().rev().take_while(|it| Some(&it.kind) == last.map(|it| &it.kind));
    let own = match task.state {
        TaskState::Running => task.started,
        _ if last.and_then(restart_delay).is_some() => last.map(|it| it.time),
        _ => stage.last().map(|it| it.time),
    };
    // Its first start comes after the tasks of an earlier turn.
    let earlier =
        allocation.tasks.iter().filter(|it| task.started.is_none() && turn(it) < turn(task));
    let earlier = earlier.filter(|it| turn(it).is_some()).filter_map(|it| it.events.last());
    let since = own.into_iter().chain(earlier.map(|it| it.time)).max();
    let previous = predecessor(analysis, allocation).filter(|it| !it.client_status.is_finished());
    let explained = (last.and_then(restart_delay))
        .max(previous.map(|it| analysis.observation.time_to_stop(it)));
    Wait {
        task: Some(task),
        since: since.unwrap_or(allocation.created),
        explained: explained.unwrap_or_default(),
    }
}

/// The allocation that this one replaces, unless a task has started and so no longer waits for it.
pub(super) fn predecessor<'a>(analysis: &'a Analysis, of: &Allocation) -> Option<&'a Allocation> {
    let has_begun = of.tasks.iter().any(|task| task.started.is_some());
    analysis.allocation(of.previous.as_ref().filter(|_| !has_begun)?)
}
