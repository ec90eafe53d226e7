//! Whether an allocation is healthy, and what follows from its checks.

use super::lifecycle::NextPass;
use super::tasks::Tasks;
use crate::agent::state::{CheckKey, CheckState, EventKind, RunState, Uptime};
use crate::model::CheckStatus;
use crate::model::job::{Check, OnUpdate, Task};

impl<'t> Tasks<'t, '_> {
    /// For an allocation that has not been healthy yet.
    pub(super) fn settle_health(&mut self, wake: &mut NextPass) {
        let (now, update) = (self.context.now.uptime, &self.group.update);
        if self.healthy_at().is_some_and(|at| wake.at.is_due(at, now)) {
            (self.allocation.healthy, self.allocation.is_overdue) = (true, false);
        } else if let Some(deadline) = update.in_force(update.healthy_deadline)
            && let Some(began) = self.allocation.began
            && !self.job().kind.is_batch()
        {
            self.allocation.is_overdue |= wake.at.is_due(began.saturating_add(deadline), now);
        }
    }

    /// `None` while a task does not run or a check does not pass.
    pub(super) fn healthy_at(&self) -> Option<Uptime> {
        let running = |task: &Task| {
            self.of(task).run().filter(|run| run.state == RunState::Supervised)?.since
        };
        let passing = |(index, check): (usize, &Check)| {
            Some(self.allocation.check(self.group, index).filter(|it| it.satisfies(check))?.since)
        };
        let is_awaited = |check: &Check| {
            let task = check.task.as_ref().and_then(|name| self.group.task(name));
            check.on_update != OnUpdate::Ignore
                && task.is_none_or(Task::is_lasting)
                && !self.group.update.ignores_checks
        };
        let checks = self.group.checks().map(|it| it.1).enumerate().filter(|it| is_awaited(it.1));
        let starts = self.group.tasks_behind(None).map(running).chain(checks.map(passing));
        let latest = starts.collect::<Option<Vec<_>>>()?.into_iter().max()?;
        Some(latest.saturating_add(self.group.update.min_healthy_time))
    }

    /// `None`: the report is about runs or a revision that are over.
    fn current_check(&self, key: &CheckKey) -> Option<&'t Check> {
        let is_current = self.allocation.check_key(self.group, key.index).as_ref() == Some(key);
        Some(self.group.checks().nth(key.index).filter(|_| is_current)?.1)
    }

    pub(super) fn note_check(&mut self, key: CheckKey, status: CheckStatus, summary: String) {
        let Some(check) = self.current_check(&key) else { return };
        let (index, runs, since) = (key.index, key.runs, self.context.now.uptime);
        let mut new = CheckState { index, runs, status, summary, since };
        let old = self.allocation.check(self.group, index);
        if let Some(old) = old.filter(|old| old.satisfies(check) == new.satisfies(check)) {
            new.since = old.since;
        }
        match self.allocation.checks.iter_mut().find(|it| it.index == index) {
            Some(old) => *old = new,
            None => self.allocation.checks.push(new),
        }
    }

    /// Unlike an operator's restart, this one counts against the restart policy.
    pub(super) fn restart_for_check(&mut self, key: &CheckKey) {
        let Some(check) = self.current_check(key) else { return };
        for task in self.group.tasks_behind(check.task.as_deref()) {
            let run = self.of(task).run().filter(|run| run.state == RunState::Supervised);
            if let Some(id) = run.map(|run| run.id.clone()) {
                let message = format!("healthcheck: check {:?} unhealthy", check.name);
                self.note(task, EventKind::RestartRequested, message);
                self.change_run(task, &id, |run| run.is_unhealthy = true);
                self.end_run(task, &id);
            }
        }
    }
}
