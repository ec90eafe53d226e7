//! One pass of the reconciler, and the ways in which it changes the state.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use super::context::{Context, Earliest};
use super::tasks::Tasks;
use crate::agent::state::{Allocation, JobKey, JobState, Node, State, Uptime};
use crate::model::AllocId;

/// When each allocation must be reconciled again, so that idle ones cost a turn nothing.
/// It follows from the state, and is not stored.
#[derive(Clone, Debug, Default)]
pub(crate) struct Agenda {
    /// Those that have changed since the last turn, or wait for a change elsewhere.
    pub(super) dirty: BTreeSet<AllocId>,
    pub(super) timers: BTreeMap<AllocId, Uptime>,
    /// The earliest deadline of a job or of the node.
    pub(super) other: Earliest,
}

impl Agenda {
    /// When the next turn is due if nothing happens before.
    pub(crate) fn next(&self) -> Option<Uptime> {
        self.timers.values().copied().chain(self.other.0).min()
    }
}

pub(crate) struct Turn<'a> {
    pub(super) state: State,
    pub(super) agenda: Agenda,
    pub(super) context: Context<'a>,
}

impl<'a> Turn<'a> {
    pub(crate) fn begin(state: State, agenda: Agenda, context: Context<'a>) -> Self {
        Self { state, agenda, context }
    }

    /// Lets `change` work on a copy of an allocation, and keeps the copy if it differs.
    pub(super) fn edit<T>(
        &mut self,
        id: &AllocId,
        change: impl FnOnce(&mut Tasks) -> T,
    ) -> Option<T> {
        let before = self.state.allocations.get(id)?;
        let mut tasks = Tasks {
            allocation: Allocation::clone(before),
            group: self.state.group_of(before)?,
            state: &self.state,
            context: &mut self.context,
        };
        let result = change(&mut tasks);
        let allocation = tasks.allocation;
        if allocation != **before {
            self.put(allocation);
        }
        Some(result)
    }

    pub(super) fn put(&mut self, mut allocation: Allocation) {
        self.state.index += 1;
        allocation.modify_index = self.state.index;
        allocation.modified = self.context.now.wall;
        self.agenda.dirty.insert(allocation.id.clone());
        self.state.allocations.insert(allocation.id.clone(), Arc::new(allocation));
    }

    pub(super) fn edit_job(&mut self, key: &JobKey, change: impl FnOnce(&mut JobState)) {
        let Some(job) = self.state.jobs.get_mut(key) else { return };
        let mut changed = JobState::clone(job);
        change(&mut changed);
        if changed != **job {
            self.state.index += 1;
            *job = Arc::new(JobState { modify_index: self.state.index, ..changed });
        }
    }

    pub(super) fn edit_node(&mut self, change: impl FnOnce(&mut Node)) {
        let before = self.state.node.clone();
        change(&mut self.state.node);
        if self.state.node != before {
            self.state.index += 1;
            self.state.node.modify_index = self.state.index;
        }
    }

    /// Whether `at` has passed. If not, a turn is scheduled for then.
    pub(super) fn is_due(&mut self, at: Uptime) -> bool {
        self.agenda.other.is_due(at, self.context.now.uptime)
    }
}
