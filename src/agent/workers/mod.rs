//! The slow work that the state asks for: checks, downloads and templates.
//!
//! A worker is an async task that lives for as long as the state has a use for it. It decides
//! nothing, and tells the reconciler what it has found.

mod archive;
mod artifact;
mod check;
mod files;
mod probe;
mod render;
mod render_digest;
mod services;

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use tokio::task::{AbortHandle, JoinSet};
use tracing::warn;

pub(super) use self::check::Results;
use super::handle::Handle;
use super::state::{Allocation, CheckKey, State};
use crate::model::AllocId;

#[derive(Clone, PartialEq, Eq, PartialOrd, Ord)]
enum Worker {
    Check(CheckKey),
    /// For the artifacts and templates of one task.
    Files(AllocId, String),
}

/// Returns when the agent stops. Dropping it ends every worker.
pub(super) async fn run(handle: Handle) {
    let (mut tasks, mut running) = (JoinSet::new(), BTreeMap::<Worker, AbortHandle>::new());
    let (mut view, prober) = (handle.view.clone(), probe::Prober::default());
    loop {
        let state = view.borrow_and_update().clone();
        let wanted: BTreeSet<_> =
            state.allocations.values().flat_map(|it| workers_of(&state, it)).collect();
        let is_over = |worker: &Worker, task: &mut AbortHandle| {
            task.is_finished() || !wanted.contains(worker)
        };
        running.extract_if(.., is_over).for_each(|(_, task)| task.abort());
        handle.checks.retain(|key| wanted.contains(&Worker::Check(key.clone())));
        for worker in wanted {
            running.entry(worker).or_insert_with_key(|worker| match worker.clone() {
                Worker::Check(key) => tasks.spawn(check::run(handle.clone(), prober.clone(), key)),
                Worker::Files(alloc, task) => tasks.spawn(files::run(handle.clone(), alloc, task)),
            });
        }
        drop(state);
        loop {
            tokio::select! {
                changed = view.changed() => match changed {
                    Ok(()) => break,
                    Err(_) => return,
                },
                // Looking up a host name panics when the host has no thread to spare.
                Some(ended) = tasks.join_next() => if ended.is_err_and(|it| it.is_panic()) {
                    warn!("a check or a download has crashed, and starts again");
                    tokio::time::sleep(Duration::from_secs(1)).await;
                    break;
                },
            }
        }
    }
}

fn workers_of(state: &State, allocation: &Allocation) -> Vec<Worker> {
    let Some(group) = state.group_of(allocation).filter(|_| allocation.admitted) else {
        return Vec::new();
    };
    let checks = (0..group.checks().count()).filter_map(|it| allocation.check_key(group, it));
    let prepared = group.tasks.iter().filter(|it| it.needs_preparation());
    let prepared = prepared.filter(|it| allocation.tasks[&it.name].verdict().is_none());
    let files = prepared.map(|task| Worker::Files(allocation.id.clone(), task.name.clone()));
    checks.map(Worker::Check).chain(files).collect()
}
