//! Keeps a task from starting beside the run that another allocation has in the same slot.
//!
//! Nomad has an allocation wait only for the one that it replaces, and only if it knows of that one.

use std::time::Duration;

use tokio::time::{Instant, timeout};
use tonic::Status;

use super::forgotten::{end_if_over, is_grace_over};
use super::grpc::passing_failure;
use super::run::Run;
use super::tasks::Tasks;
use crate::model::{Slot, TaskRef};
use crate::supervise::Order;

const CHECK_EVERY: Duration = Duration::from_secs(1);
/// How late Nomad may be with a stop, beyond the delays that the job asks for.
const LATENESS: Duration = Duration::from_secs(10);

/// Returns once the task may start, or says why it may not.
pub(super) async fn make_way(tasks: &Tasks, slot: &Slot, task: &TaskRef) -> Result<(), Status> {
    let mut wanted = Vec::new();
    loop {
        let is_rival = |run: &Run| {
            run.origin.slot.as_ref() == Some(slot) && run.key.task != *task && run.may_be_alive()
        };
        let rival = tasks
            .table()
            .runs
            .values()
            .find(|it| is_rival(it) && !wanted.contains(&it.key))
            .cloned();
        let Some(rival) = rival else { return Ok(()) };
        wait_unless_wanted(tasks, &rival, task).await?;
        match rival.may_be_alive() {
            true => wanted.push(rival.key.clone()),
            // The others may have been stopped meanwhile.
            false => wanted.clear(),
        }
    }
}

async fn wait_unless_wanted(tasks: &Tasks, rival: &Run, task: &TaskRef) -> Result<(), Status> {
    let is_unclaimed = || rival.has_begun() && rival.state.borrow().is_unclaimed();
    let (start, mut is_announced) = (Instant::now(), false);
    // When its stop is due, counted from `start`. A stop is final, so this stands if the API fails.
    let mut due: Option<Duration> = None;
    loop {
        // Nomad cannot stop a task while its start is unanswered.
        if tasks.api.is_unwanted(task).await {
            return Err(passing_failure("the allocation was stopped before the task could start"));
        }
        if !rival.may_be_alive() {
            return Ok(());
        }
        if due.is_some_and(|due| start.elapsed() >= due) {
            // An agent that is shutting down stops no more tasks, and yet waits for this start.
            rival.order(Order::Stop);
        } else if !is_unclaimed() {
            let left = tasks.api.time_until_stop(&rival.key.task).await;
            let latest = left.map(|left| left.saturating_add(start.elapsed() + LATENESS));
            due = due.into_iter().chain(latest).min();
            // Nomad means a canary to run beside the allocation that it may replace.
            if due.is_none() {
                return Ok(());
            }
        } else if is_grace_over(tasks) {
            if end_if_over(tasks, rival).await {
                due = Some(Duration::ZERO);
            } else if is_unclaimed() {
                return Err(passing_failure(format!(
                    "the task already runs for {}, which Nomad has forgotten and is not known to \
                     have stopped; run `opsctl doctor` on this node",
                    rival.key.task.short()
                )));
            }
        }
        if !std::mem::replace(&mut is_announced, true) {
            let event = format!("Waiting for the run of {} to end", rival.key.task.short());
            tasks.events.send(task, event);
        }
        let _ = timeout(CHECK_EVERY, rival.ended()).await;
    }
}
