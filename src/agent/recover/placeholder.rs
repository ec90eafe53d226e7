//! Stands in for the job of a live run whose files are lost, so that the run holds its slot and can
//! be stopped or replaced like any other. No I/O.

use std::collections::BTreeMap;
use std::sync::Arc;

use jiff::Timestamp;

use crate::agent::state::{
    Allocation, JobKey, Phase, Revision, RunKey, Slot, State, TaskState, Verdict,
};
use crate::model::job::{DEFAULT_NAMESPACE, Group, Job, JobKind, Task};

/// Begins the id of the job that stands in for a run whose slot is not known either.
pub(crate) const UNIDENTIFIED: &str = "opsctl-unidentified-";

/// Adds an allocation, with no run yet, for each of these runs whose allocation the state lacks.
pub(super) fn add(state: &mut State, runs: &[(RunKey, Option<Slot>)], now: Timestamp) {
    let mut slots = BTreeMap::new();
    let lacking = || runs.iter().filter(|(key, _)| !state.allocations.contains_key(&key.alloc));
    slots.extend(lacking().map(|(key, _)| (key.alloc.clone(), unidentified(key))));
    slots.extend(lacking().filter_map(|(key, slot)| Some((key.alloc.clone(), slot.clone()?))));

    let mut jobs = BTreeMap::new();
    for (key, _) in lacking() {
        let slot = &slots[&key.alloc];
        add_task(jobs.entry(slot.job.clone()).or_insert_with(|| job(&slot.job)), slot, &key.task);
    }
    for (key, job) in jobs {
        state.index += 1;
        let index = state.index;
        for (id, slot) in slots.iter().filter(|(_, slot)| slot.job == key) {
            let stopped =
                TaskState { phase: Phase::Dead(Verdict::Stopped), ..TaskState::default() };
            let tasks = job.group(&slot.group).into_iter().flat_map(|group| &group.tasks);
            let tasks = tasks.map(|task| (task.name.clone(), stopped.clone())).collect();
            let allocation = Allocation::new(id.clone(), slot.clone(), index, tasks, index, now);
            let allocation = Allocation { admitted: true, modify_index: index, ..allocation };
            state.allocations.insert(id.clone(), Arc::new(allocation));
        }
        state
            .revisions
            .insert(index, Arc::new(Revision { index, version: 0, submitted: now, job }));
        state.jobs.entry(key.clone()).or_insert_with(|| super::with_unknown_wish(key, index));
    }
}

fn unidentified(key: &RunKey) -> Slot {
    let id = format!("{UNIDENTIFIED}{}", key.alloc.short());
    Slot {
        job: JobKey { namespace: DEFAULT_NAMESPACE.to_owned(), id },
        group: "unknown".to_owned(),
        index: 0,
    }
}

fn job(key: &JobKey) -> Job {
    Job { namespace: key.namespace.clone(), ..Job::new(&key.id, JobKind::Service, Vec::new()) }
}

fn add_task(job: &mut Job, slot: &Slot, name: &str) {
    if job.group(&slot.group).is_none() {
        job.groups.push(Group::new(&slot.group, JobKind::Service, Vec::new()));
    }
    for group in job.groups.iter_mut().filter(|group| group.name == slot.group) {
        group.count = group.count.max(slot.index + 1);
        if group.task(name).is_none() {
            let mut task = Task::new(name, JobKind::Service, "(lost with the state)", Vec::new());
            // A guess could keep the real job from fitting on the node.
            task.resources.memory_mb = 0;
            group.tasks.push(task);
        }
    }
}
