//! Runs that the agent has forgotten, as after the loss of its `state.db`.
//!
//! Nomad makes no call about them, and may show their allocations as running. Such a run can be the
//! only copy of a service, so it is ended only once its allocation is known to be over.

use std::sync::Arc;
use std::time::Duration;

use tokio::sync::watch;
use tokio::time::sleep;
use tracing::warn;

use super::run::Run;
use super::tasks::Tasks;
use crate::supervise::Order;

/// Nothing marks an agent's last recovery, but all come within seconds of its start.
const GRACE: Duration = Duration::from_secs(5);
const CHECK_EVERY: Duration = Duration::from_secs(1);
/// While every run is accounted for.
const IDLE_CHECK_EVERY: Duration = Duration::from_secs(10);

/// Names the forgotten runs in the plugin's file and in `names`, ends those that are over, and
/// removes the folders that are no longer needed.
pub(super) async fn patrol(tasks: Arc<Tasks>, names: watch::Sender<Vec<String>>) {
    let mut named = Vec::new();
    loop {
        let runs = if is_grace_over(&tasks) { unclaimed(&tasks) } else { Vec::new() };
        let forgotten = || runs.iter().filter(|run| run.has_begun());
        for run in forgotten().filter(|run| !named.contains(&run.key)) {
            warn!(run = %run.key, "Nomad has forgotten this run; it goes on until its allocation is stopped");
            let event = "Nomad has forgotten the running task, and cannot restart or signal it; \
                        run `opsctl doctor`";
            tasks.events.send(&run.key.task, event.to_owned());
        }
        named = forgotten().map(|run| run.key.clone()).collect();
        update_file(&tasks);
        let new: Vec<_> = named.iter().map(|key| key.task.short()).collect();
        names.send_if_modified(|names| std::mem::replace(names, new.clone()) != new);
        futures_util::future::join_all(runs.iter().map(|run| end_if_over(&tasks, run))).await;
        collect(&tasks);
        let is_idle = named.is_empty() && unclaimed(&tasks).is_empty();
        sleep(if is_idle { IDLE_CHECK_EVERY } else { CHECK_EVERY }).await;
    }
}

/// For when the agent has claimed a run. After the last one, diagnosis need not wait for the patrol.
pub(super) fn note_claim(tasks: &Tasks) {
    if tasks.table().runs.values().all(|run| !run.state.borrow().is_unclaimed()) {
        update_file(tasks);
    }
}

fn update_file(tasks: &Tasks) {
    let (mut file, ids) = (
        tasks.file.clone(),
        unclaimed(tasks).into_iter().filter(|it| it.has_begun()).map(|it| it.key.id.clone()),
    );
    match is_grace_over(tasks) {
        true => file.forgotten = ids.collect(),
        false => file.unclaimed = ids.collect(),
    }
    if let Err(error) = tasks.store.update_plugin_file(&file) {
        warn!(%error, "cannot write the plugin's file, so `opsctl doctor` cannot check its runs");
    }
}

/// Returns whether the run is now being ended.
pub(super) async fn end_if_over(tasks: &Tasks, run: &Run) -> bool {
    let is_over = is_collected(run) || tasks.api.is_unwanted(&run.key.task).await;
    // The agent may have asked about it meanwhile.
    let ends = is_over && run.state.borrow().is_unclaimed();
    if ends {
        run.order(Order::Stop);
    }
    ends
}

fn collect(tasks: &Tasks) {
    let mut table = tasks.table();
    let is_done =
        |run: &Run| run.has_ended() && run.state.borrow().task_id.is_none() && is_collected(run);
    for (_, run) in table.runs.extract_if(|_, run| is_done(run)) {
        tasks.store.discard(&run.key);
        tasks.store.prune(&run.key);
    }
}

/// Whether Nomad has removed the allocation's folder. The task's own is checked, because an executor
/// makes the folder of its logs again.
fn is_collected(run: &Run) -> bool {
    run.spec.alloc_folder.join(&run.key.task.name).try_exists().is_ok_and(|exists| !exists)
}

fn unclaimed(tasks: &Tasks) -> Vec<Arc<Run>> {
    let table = tasks.table();
    let mut runs: Vec<_> =
        table.runs.values().filter(|it| it.state.borrow().is_unclaimed()).cloned().collect();
    runs.sort_by(|one, other| one.key.cmp(&other.key));
    runs
}

pub(super) fn is_grace_over(tasks: &Tasks) -> bool {
    tasks.table().last_recovery.elapsed() >= GRACE
}
