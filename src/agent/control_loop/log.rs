//! Writes the agent's log by comparing each state with the one before.

use std::collections::BTreeMap;
use std::sync::Arc;

use tracing::{info, warn};

use crate::agent::state::{Allocation, EventKind, Outcome, State, Version};

/// Logs what is new in `after`, and counts its task events.
pub(super) fn changes(before: &State, after: &State, counts: &mut BTreeMap<EventKind, u64>) {
    for (key, job) in &after.jobs {
        let old = before.jobs.get(key);
        if old.is_none_or(|old| (old.revision, old.desired) != (job.revision, job.desired)) {
            let version = after.revision(job.revision).version;
            info!(job = key.to_string(), version, wish = ?job.desired, "job changed");
        }
        let is_known = |it: &&Version| old.is_some_and(|old| old.versions.contains(it));
        for Version { revision, outcome } in job.versions.iter().filter(|it| !is_known(it)) {
            let (job, version) = (key.to_string(), after.revision(*revision).version);
            match outcome {
                Some(Outcome::Stable) => info!(job, version, "deployment successful"),
                Some(Outcome::Failed(why)) => warn!(job, version, why, "deployment failed"),
                None => {}
            }
        }
        if let Some(why) = &job.launches.skipped
            && old.is_none_or(|old| old.launches.skipped != job.launches.skipped)
        {
            warn!(job = key.to_string(), why, "launch skipped");
        }
        if job.waiting.is_some() && old.is_none_or(|old| old.waiting != job.waiting) {
            info!(job = key.to_string(), why = job.waiting, "job waiting");
        }
    }
    for (id, new) in &after.allocations {
        let old = before.allocations.get(id);
        if old.is_none_or(|old| !Arc::ptr_eq(old, new)) {
            allocation(old.map(Arc::as_ref), new, counts);
        }
    }
    let drain = |state: &State| (state.node.ineligible, state.node.draining().is_some());
    if drain(before) != drain(after) {
        info!(eligible = !drain(after).0, draining = drain(after).1, "node changed");
    }
}

fn allocation(old: Option<&Allocation>, new: &Allocation, counts: &mut BTreeMap<EventKind, u64>) {
    let (alloc, name) = (new.id.as_str(), new.name());
    for (task, state) in &new.tasks {
        let last = old.and_then(|old| old.tasks.get(task)?.events.last());
        let seen =
            state.events.iter().rposition(|event| Some(event) == last).map_or(0, |at| at + 1);
        for event in &state.events[seen..] {
            *counts.entry(event.kind).or_default() += 1;
            let (title, detail) = (event.kind.title(), &event.message);
            match event.kind {
                EventKind::Received => {}
                EventKind::Unstartable
                | EventKind::NotRestarting
                | EventKind::ExecutorLost
                | EventKind::DownloadFailed => {
                    warn!(alloc, name, task, detail, "{title}");
                }
                _ => info!(alloc, name, task, detail, "{title}"),
            }
        }
    }
    if !new.admitted && new.waiting.is_some() && old.is_none_or(|old| old.waiting != new.waiting) {
        info!(alloc, name, why = new.waiting, "allocation waiting");
    }
}
