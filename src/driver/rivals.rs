//! Keeps a task from starting beside the run that another allocation has in the same slot.
//!
//! Nomad has an allocation wait only for the one that it replaces, and only if it knows of that one.

use std::sync::Arc;
use std::time::Duration;

use tokio::time::timeout;
use tonic::Status;

use super::forgotten::{end_if_over, is_grace_over};
use super::grpc::passing_failure;
use super::run::Run;
use super::store::TaskKey;
use super::tasks::Tasks;
use crate::model::Slot;

const CHECK_EVERY: Duration = Duration::from_secs(1);

/// Returns once the task may start, or says why it may not.
pub(super) async fn make_way(tasks: &Tasks, slot: &Slot, task: &TaskKey) -> Result<(), Status> {
    let mut announced = None;
    while let Some(rival) = rival_to_wait_for(tasks, slot, task).await? {
        if announced.replace(rival.key.clone()).as_ref() != Some(&rival.key) {
            let news = format!("Waiting for the run of {} to end", rival.key.task.short());
            tasks.events.send(task, news);
        }
        let _ = timeout(CHECK_EVERY, rival.ended()).await;
    }
    Ok(())
}

async fn rival_to_wait_for(
    tasks: &Tasks,
    slot: &Slot,
    task: &TaskKey,
) -> Result<Option<Arc<Run>>, Status> {
    let is_rival = |run: &&Arc<Run>| {
        run.origin.slot.as_ref() == Some(slot) && run.key.task != *task && run.may_be_alive()
    };
    let rivals: Vec<_> = tasks.table().runs.values().filter(is_rival).cloned().collect();
    // Nomad cannot stop a task while its start is unanswered.
    if !rivals.is_empty() && tasks.api.is_unwanted(task).await {
        return Err(passing_failure("the allocation was stopped before the task could start"));
    }
    for rival in rivals {
        if is_in_the_way(tasks, &rival).await? {
            return Ok(Some(rival));
        }
    }
    Ok(None)
}

async fn is_in_the_way(tasks: &Tasks, rival: &Run) -> Result<bool, Status> {
    let is_unclaimed = || rival.state.borrow().is_unclaimed();
    if !is_unclaimed() {
        // Nomad means a canary to run beside the allocation that it may replace.
        return Ok(tasks.api.is_unwanted(&rival.key.task).await);
    }
    if !is_grace_over(tasks) || end_if_over(tasks, rival).await || !is_unclaimed() {
        return Ok(true);
    }
    Err(passing_failure(format!(
        "the task already runs for {}, which Nomad has forgotten and is not known to have stopped; \
         run `opsctl doctor` on this node",
        rival.key.task.short()
    )))
}
