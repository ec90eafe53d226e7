//! Removes finished allocations and jobs, so that the state does not grow for ever.

use std::collections::{BTreeMap, BTreeSet};

use super::context::Effect;
use super::placement::{by_job, heads};
use super::turn::Turn;
use crate::agent::state::{Allocation, DesiredState, JobKey};
use crate::model::AllocId;
use crate::model::job::Launch;

/// Finished allocations kept for their logs and events, beyond the current one of each slot.
/// As many finished launches are kept of a periodic job.
pub(crate) const PAST_ALLOCATIONS_PER_JOB: usize = 20;
/// How many stopped or finished jobs are kept.
pub(crate) const DEAD_JOBS: usize = 200;

impl Turn<'_> {
    pub(super) fn collect(&mut self) {
        self.collect_beyond(PAST_ALLOCATIONS_PER_JOB, DEAD_JOBS);
    }

    pub(super) fn collect_beyond(&mut self, past_allocations: usize, dead_jobs: usize) {
        let allocations: Vec<_> = self.state.allocations.values().cloned().collect();
        let by_job = by_job(&allocations);
        let mut to_remove: Vec<AllocId> = Vec::new();
        let mut dead: Vec<(bool, u64, &JobKey)> = Vec::new();
        let jobs = self.state.jobs.clone();
        for (key, job) in &jobs {
            let ranked = by_job.get(key).map_or(&[][..], Vec::as_slice);
            let spec = &self.state.revision(job.revision).job;
            let heads = heads(ranked);
            // The current allocation of a slot is kept: it shows that the work has been done.
            let is_current = |it: &Allocation| {
                heads[&(it.slot.group.as_str(), it.slot.index)].id == it.id
                    && spec.group(&it.slot.group).is_some_and(|g| it.slot.index < spec.slots(g))
            };
            let past = ranked.iter().rev().filter(|it| it.is_gone() && !is_current(it));
            to_remove.extend(past.skip(past_allocations).map(|it| it.id.clone()));

            let over = match job.desired {
                DesiredState::Stop | DesiredState::Purge => true,
                DesiredState::Run => {
                    spec.kind.is_batch() && spec.periodic.is_none() && job.waiting.is_none()
                }
                DesiredState::Unknown => false,
            };
            if over && ranked.iter().all(|it| it.is_gone()) {
                let last = ranked.iter().map(|it| it.modify_index).fold(job.modify_index, u64::max);
                dead.push((job.desired != DesiredState::Purge, last, key));
            }
        }
        dead.sort_unstable_by(|one, other| other.cmp(one));
        let mut kept = BTreeMap::new();
        for (keep, _, key) in dead {
            // Frequent launches must not push out the record that other work has been done.
            let parent =
                Launch::of(&key.id).map(|it| JobKey { id: it.parent.to_owned(), ..key.clone() });
            let parent = parent.filter(|it| jobs.contains_key(it));
            let room = if parent.is_some() { past_allocations } else { dead_jobs };
            let count: &mut usize = kept.entry(parent).or_default();
            *count += usize::from(keep);
            if !keep || *count > room {
                to_remove.extend(by_job.get(key).into_iter().flatten().map(|it| it.id.clone()));
                self.state.jobs.remove(key);
                self.state.index += 1;
            }
        }
        for id in to_remove {
            if self.state.allocations.remove(&id).is_some() {
                self.context.effects.push(Effect::Remove(id));
                self.state.index += 1;
            }
        }
        let of_allocations = self.state.allocations.values().map(|it| it.revision);
        let used: BTreeSet<u64> = self
            .state
            .jobs
            .values()
            .flat_map(|job| job.revisions())
            .chain(of_allocations)
            .collect();
        self.state.revisions.retain(|index, _| used.contains(index));
    }
}
