//! What registering a job would do, without doing it.

use std::collections::BTreeMap;
use std::sync::Arc;

use super::admission::Claims;
use super::placement::{by_job, goes_on_as, heads};
use crate::agent::facts::Facts;
use crate::agent::state::{Allocation, JobKey, State, StopReason};
use crate::model::job::Job;
use crate::model::{GroupPlan, JobPlan};

/// The plan's `changes` are left to the caller.
pub(crate) fn preview(facts: &Facts, state: &State, job: &Job) -> JobPlan {
    let key = JobKey::of(job);
    let own = state.allocations.values().filter(|it| it.slot.job == key);
    let own: Vec<Arc<Allocation>> = own.cloned().collect();
    let mut heads = heads(by_job(&own).get(&key).map_or(&[], Vec::as_slice));
    let mut groups = BTreeMap::<String, GroupPlan>::new();
    for group in &job.groups {
        let plan = groups.entry(group.name.clone()).or_default();
        for index in 0..job.slots(group) {
            let head = heads.remove(&(group.name.as_str(), index));
            let count = match head.filter(|it| it.stop.is_none_or(|it| it == StopReason::TimedOut))
            {
                None => &mut plan.place,
                Some(head) if state.revision(head.revision).job == *job => &mut plan.keep,
                Some(head) => match (goes_on_as(facts, state, head, job, group), head.finished) {
                    (true, None) => &mut plan.update_in_place,
                    (true, Some(_)) => &mut plan.keep,
                    (false, None) => &mut plan.replace,
                    (false, Some(_)) => &mut plan.place,
                },
            };
            *count += 1;
        }
    }
    for spare in heads.values().filter(|it| it.stop.is_none() && it.finished.is_none()) {
        groups.entry(spare.slot.group.clone()).or_default().stop += 1;
    }
    let mut unplaced = Claims::misfits(facts, state, job);
    let needs_room = |plan: &GroupPlan| plan.place + plan.replace > 0;
    if state.node.ineligible {
        unplaced.extend(groups.keys().map(|it| (it.clone(), "the node is ineligible".to_owned())));
    }
    unplaced.retain(|group, _| groups.get(group).is_some_and(needs_room));
    JobPlan { is_new: state.job(&key).is_none(), changes: Vec::new(), groups, unplaced }
}
