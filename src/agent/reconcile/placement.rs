//! Which allocations a job should have.

use std::collections::BTreeMap;
use std::sync::Arc;

use super::admission::{self, Claims, STATE_LOST};
use super::retry;
use super::turn::Turn;
use crate::agent::facts::Facts;
use crate::agent::state::{
    Allocation, DesiredState, Event, EventKind, JobKey, JobState, Revision, Slot, State,
    StopReason, TaskState, Uptime, Verdict,
};
use crate::model::job::{Group, Job, JobKind, Task};

/// The current allocation of each slot of one job, by group and index.
type Heads<'a> = BTreeMap<(&'a str, u32), &'a Arc<Allocation>>;

/// The allocations that each job has, lowest rank first.
pub(super) fn by_job(allocations: &[Arc<Allocation>]) -> BTreeMap<&JobKey, Vec<&Arc<Allocation>>> {
    let mut jobs: BTreeMap<_, Vec<_>> = BTreeMap::new();
    for allocation in allocations {
        jobs.entry(&allocation.slot.job).or_default().push(allocation);
    }
    jobs.values_mut().for_each(|all| all.sort_by_key(|allocation| allocation.rank));
    jobs
}

pub(super) fn heads<'a>(ranked: &[&'a Arc<Allocation>]) -> Heads<'a> {
    let mut heads = Heads::new();
    heads.extend(ranked.iter().map(|&it| ((it.slot.group.as_str(), it.slot.index), it)));
    heads
}

/// Whether an allocation of the old group can stand for one of the new group. Any change to a task
/// gives one that has finished another try.
fn runs_alike(
    head: &Allocation,
    (old_job, old): (&Job, &Group),
    (job, new): (&Job, &Group),
) -> bool {
    let goes_on =
        |(old, new): (&Task, &Task)| old == new || head.finished.is_none() && old.can_become(new);
    (old_job.kind, &old_job.meta) == (job.kind, &job.meta)
        && (&old.meta, &old.ports, old.tasks.len()) == (&new.meta, &new.ports, new.tasks.len())
        && old.tasks.iter().zip(&new.tasks).all(goes_on)
}

/// Whether the allocation can be moved to this version of its job as it is.
pub(super) fn goes_on_as(
    facts: &Facts,
    state: &State,
    head: &Allocation,
    job: &Job,
    group: &Group,
) -> bool {
    let old_job = &state.revision(head.revision).job;
    state.group_of(head).is_some_and(|old| {
        runs_alike(head, (old_job, old), (job, group))
            && (old_job.constraints_of(old).eq(job.constraints_of(group))
                || admission::violation(facts, state, job, group).is_none())
    })
}

impl Turn<'_> {
    pub(super) fn settle_jobs(&mut self) {
        let allocations: Vec<_> = self.state.allocations.values().cloned().collect();
        let by_job = by_job(&allocations);
        for job in self.state.jobs.values().cloned().collect::<Vec<_>>() {
            let ranked = by_job.get(&job.key).map_or(&[][..], Vec::as_slice);
            let before = self.state.index;
            let waiting = self.settle_job(&job, ranked);
            // Otherwise `ranked` is out of date, and another pass follows.
            if self.state.index == before {
                self.judge_deployment(&job, ranked);
            }
            if waiting != job.waiting {
                self.edit_job(&job.key, |job| job.waiting = waiting);
            }
            if job.launches.next.is_some() || job.launches.skipped.is_some() {
                self.launch_if_due(&job.key);
            }
        }
    }

    /// Returns what the job is waiting for.
    fn settle_job(&mut self, job: &JobState, ranked: &[&Arc<Allocation>]) -> Option<String> {
        if job.desired == DesiredState::Unknown {
            return Some(STATE_LOST.to_owned());
        }
        let revision = self.state.revision(job.revision).clone();
        let heads = heads(ranked);
        for allocation in ranked {
            let Slot { group, index, .. } = &allocation.slot;
            let slots = revision.job.group(group).map_or(0, |group| revision.job.slots(group));
            if job.desired != DesiredState::Run || *index >= slots {
                self.dismiss(allocation, StopReason::NotNeeded);
            } else if heads[&(group.as_str(), *index)].id != allocation.id {
                self.dismiss(allocation, StopReason::Replaced);
            }
        }
        let groups = revision.job.groups.iter().filter(|_| job.desired == DesiredState::Run);
        groups.fold(None, |waiting, group| waiting.or(self.settle_group(&revision, group, &heads)))
    }

    /// Stops an allocation. An operator's reason overrides `Replaced`, which spares abandoned runs.
    pub(super) fn dismiss(&mut self, allocation: &Allocation, reason: StopReason) {
        let outranked = |old| match old {
            StopReason::Replaced => old != reason && !allocation.is_gone(),
            // These are not replaced, but a job that is stopped and run again must run them.
            StopReason::TimedOut | StopReason::Requested => {
                reason == StopReason::NotNeeded
                    && self.state.revision(allocation.revision).job.kind.is_batch()
            }
            _ => false,
        };
        if allocation.stop.is_none_or(outranked) {
            self.edit(&allocation.id, |tasks| tasks.allocation.stop = Some(reason));
        }
    }

    fn settle_group(
        &mut self,
        revision: &Revision,
        group: &Group,
        heads: &Heads,
    ) -> Option<String> {
        let job = &revision.job;
        let mut waiting = None;
        let mut outdated = Vec::new();
        let mut not_yet_healthy = 0;
        for index in 0..job.slots(group) {
            let head = heads.get(&(group.name.as_str(), index)).map(|head| head.as_ref());
            let mut reschedules = Vec::new();
            if let Some(head) = head {
                let current = self.update_in_place(head, revision, group);
                if head.stop.is_none() && head.finished.is_none() {
                    let is_healthy = self.state.allocations[&head.id].healthy;
                    not_yet_healthy += u32::from(current && !is_healthy);
                    outdated.extend((!current).then_some(head));
                    continue;
                }
                if current
                    && !self.needs_successor(head, job, group, &mut reschedules, &mut waiting)
                {
                    not_yet_healthy += u32::from(!head.healthy);
                    continue;
                }
            }
            not_yet_healthy += 1;
            match self.state.node.ineligible {
                true => waiting = Some("the node is ineligible".to_owned()),
                false => self.place(revision, group, index, head, reschedules),
            }
        }
        self.roll(revision, group, outdated, not_yet_healthy).or(waiting)
    }

    /// Moves the allocation to this revision if it can keep running. Returns whether it has it now.
    fn update_in_place(&mut self, head: &Allocation, revision: &Revision, group: &Group) -> bool {
        if head.revision == revision.index {
            return true;
        }
        let alike = goes_on_as(self.context.facts, &self.state, head, &revision.job, group);
        if alike {
            self.edit(&head.id, |tasks| {
                // What was healthy once must not make a new version stable while it is sick.
                let is_sick = tasks.healthy_at().is_none() && !revision.job.kind.is_batch();
                let allocation = &mut tasks.allocation;
                allocation.healthy &= !is_sick || allocation.finished.is_some();
                allocation.revision = revision.index;
                // New checks must be passed, and a new deployment has its own deadline.
                if tasks.group.services != group.services {
                    allocation.checks.clear();
                    allocation.healthy &=
                        allocation.finished.is_some() || group.checks().next().is_none();
                }
                if !allocation.healthy && !revision.job.kind.is_batch() {
                    (allocation.began, allocation.is_overdue) = (None, false);
                }
                for (old, new) in tasks.group.tasks.iter().zip(&group.tasks) {
                    tasks.adapt(old, new);
                }
            });
        }
        alike
    }

    fn violation(&self, revision: &Revision, group: &Group) -> Option<String> {
        admission::violation(self.context.facts, &self.state, &revision.job, group)
    }

    /// Whether an up-to-date allocation that is stopped or finished is to be replaced now.
    fn needs_successor(
        &mut self,
        head: &Allocation,
        job: &Job,
        group: &Group,
        reschedules: &mut Vec<Uptime>,
        waiting: &mut Option<String>,
    ) -> bool {
        let verdict = |name: &String| head.tasks.get(name).and_then(TaskState::verdict);
        let unknown = head.tasks.keys().any(|name| verdict(name) == Some(Verdict::Unknown));
        match (head.stop, head.finished) {
            // Batch work may have finished by itself just as the drain stopped it.
            (Some(StopReason::Drained), finished) if job.kind.is_batch() => {
                let mut mains = group.tasks.iter().filter(|task| task.lifecycle.is_none());
                let done = mains.all(|task| verdict(&task.name) == Some(Verdict::Succeeded));
                finished.is_some() && !done && !unknown
            }
            (Some(StopReason::TimedOut), _) => false,
            (Some(StopReason::Requested), _) => job.kind != JobKind::Sysbatch,
            (Some(_), _) => true,
            (None, Some(failed)) if head.has_failed() && !unknown => {
                let recent = retry::recent(&group.reschedule, &head.reschedules, failed);
                let Some(delay) = retry::reschedule(&group.reschedule, recent.len()) else {
                    return false;
                };
                *reschedules = [recent, &[self.context.now.uptime]].concat();
                let due = self.is_due(failed.saturating_add(delay));
                if !due {
                    let id = head.id.short();
                    *waiting =
                        Some(format!("allocation {id} is replaced {delay:?} after it failed"));
                }
                due
            }
            (None, _) => false,
        }
    }

    /// Replaces outdated allocations, `max_parallel` at a time. Returns why the rest are waiting.
    fn roll(
        &mut self,
        revision: &Revision,
        group: &Group,
        mut outdated: Vec<&Allocation>,
        mut not_yet_healthy: u32,
    ) -> Option<String> {
        if outdated.is_empty() {
            return None;
        }
        if self.state.node.ineligible {
            return Some("the node is ineligible".to_owned());
        }
        let limit = match group.update.max_parallel {
            limit @ 1.. if !revision.job.kind.is_batch() => limit,
            _ => u32::MAX,
        };
        let claims = Claims::of(&self.state);
        let mut waiting = None;
        outdated.sort_by_key(|old| old.healthy);
        for old in outdated {
            if old.tasks.values().any(|task| task.run().is_some()) {
                // Never stop a running allocation for a replacement that could not start.
                let leaving = self.state.group_of(old).map(|group| (&old.id, group));
                let shortage = || claims.shortage(self.context.facts, group, leaving);
                if let Some(why) = self.violation(revision, group).or_else(shortage) {
                    waiting = Some(format!("version {} does not fit: {why}", revision.version));
                    continue;
                }
                if not_yet_healthy >= limit {
                    waiting = Some("the update waits for new allocations to be healthy".to_owned());
                    continue;
                }
            }
            not_yet_healthy += 1;
            self.dismiss(old, StopReason::Updated);
            self.place(revision, group, old.slot.index, Some(old), Vec::new());
        }
        waiting
    }

    fn place(
        &mut self,
        revision: &Revision,
        group: &Group,
        index: u32,
        previous: Option<&Allocation>,
        reschedules: Vec<Uptime>,
    ) {
        let (id, time) = (self.context.new_alloc_id(), self.context.now.wall);
        if let Some(previous) = previous {
            self.edit(&previous.id, |tasks| tasks.allocation.next = Some(id.clone()));
        }
        let message = "Task received by the agent".to_owned();
        let events = vec![Event {
            time,
            kind: EventKind::Received,
            message,
            exit: None,
            had_oom_kill: false,
        }];
        let fresh = TaskState { events, ..TaskState::default() };
        let slot = Slot { job: JobKey::of(&revision.job), group: group.name.clone(), index };
        let tasks = group.tasks.iter().map(|task| (task.name.clone(), fresh.clone())).collect();
        let new = Allocation::new(id, slot, revision.index, tasks, self.state.index + 1, time);
        self.put(Allocation { previous: previous.map(|it| it.id.clone()), reschedules, ..new });
    }
}
