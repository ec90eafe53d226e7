//! Reading and changing the tasks of one allocation.

use super::context::{Context, Effect};
use crate::agent::state::{
    Allocation, Event, EventKind, Phase, Run, RunKey, RunState, State, TaskState, Verdict,
};
use crate::model::RunId;
use crate::model::job::{Group, Job, Task};
use crate::supervise::Order;

/// One allocation while it is being changed.
pub(super) struct Tasks<'t, 'c> {
    pub allocation: Allocation,
    pub group: &'t Group,
    pub state: &'t State,
    pub context: &'t mut Context<'c>,
}

impl<'t> Tasks<'t, '_> {
    pub(super) fn job(&self) -> &'t Job {
        &self.state.revision(self.allocation.revision).job
    }

    pub(super) fn of(&self, task: &Task) -> &TaskState {
        &self.allocation.tasks[&task.name]
    }

    pub(crate) fn of_mut(&mut self, task: &Task) -> &mut TaskState {
        self.allocation.tasks.entry(task.name.clone()).or_default()
    }

    pub(super) fn note(&mut self, task: &Task, kind: EventKind, message: impl Into<String>) {
        let event = Event {
            time: self.context.now.wall,
            kind,
            message: message.into(),
            exit: None,
            had_oom_kill: false,
        };
        self.of_mut(task).record(event);
    }

    pub(super) fn key(&self, task: &Task, id: &RunId) -> RunKey {
        RunKey { alloc: self.allocation.id.clone(), task: task.name.clone(), id: id.clone() }
    }

    pub(super) fn order(&mut self, task: &Task, id: &RunId, order: Order) {
        let run = self.of_mut(task).runs_mut().find(|run| run.id == *id);
        if let (Order::Stop, Some(policy)) = (order, run.and_then(|run| run.stop_policy)) {
            self.order(task, id, Order::StopPolicy(policy));
        }
        self.context.effects.push(Effect::Order(self.key(task, id), order));
    }

    pub(crate) fn set_state(&mut self, task: &Task, id: &RunId, state: RunState) {
        self.change_run(task, id, |run| run.state = state);
    }

    pub(super) fn change_run(&mut self, task: &Task, id: &RunId, change: impl FnOnce(&mut Run)) {
        self.of_mut(task).runs_mut().find(|run| run.id == *id).map(change);
    }

    pub(crate) fn end_run(&mut self, task: &Task, id: &RunId) {
        self.set_state(task, id, RunState::Stopping);
        self.order(task, id, Order::Stop);
    }

    /// Applies an update that needs no restart to the task's runs and to the delay that it waits out.
    pub(super) fn adapt(&mut self, old: &Task, new: &Task) {
        let latest = self.context.now.uptime.saturating_add(new.restart.delay);
        let state = self.of_mut(old);
        if old.stop_policy() != new.stop_policy() {
            state.runs_mut().for_each(|run| run.stop_policy = Some(new.stop_policy()));
        }
        if let Phase::Delayed { until } = &mut state.phase
            && old.restart != new.restart
        {
            *until = latest.min(*until);
        }
    }

    pub(crate) fn set_dead(&mut self, task: &Task, verdict: Verdict) {
        let now = self.context.now.wall;
        let state = self.of_mut(task);
        (state.phase, state.finished) = (Phase::Dead(verdict), Some(now));
    }
}
