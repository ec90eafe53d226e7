//! How the state changes after an event of a run, and when the agent starts.

use std::collections::BTreeMap;
use std::time::Duration;

use super::context::Effect;
use super::retry;
use super::tasks::Tasks;
use super::turn::Turn;
use crate::agent::state::{EventKind, Phase, Run, RunKey, RunState, Verdict};
use crate::executor::{MainExit, RunResult};
use crate::model::job::{OnExecutorLoss, Task};
use crate::model::{AllocId, BootId, Identity};
use crate::os::Exit;
use crate::supervise::{Order, RunEvent};

impl Turn<'_> {
    pub(crate) fn observe(&mut self, key: &RunKey, event: RunEvent) {
        self.edit_run(key, |tasks, task, run| match event {
            RunEvent::Alive { main, executor } => tasks.alive(task, &run, main, executor),
            RunEvent::ExecutorLost { frozen } => tasks.lost(task, &run, frozen),
            RunEvent::Trouble(why) => tasks.change_run(task, &run.id, |it| it.trouble = Some(why)),
            RunEvent::Ended(result) => tasks.ended(task, &run, result, false),
        });
    }

    /// Resumes from the state of an earlier agent. `results` holds what is known of runs from
    /// another boot: they have all ended, and their PIDs mean nothing.
    pub(crate) fn restore(&mut self, boot: BootId, results: &BTreeMap<RunKey, RunResult>) {
        let rebooted = self.state.node.boot != boot;
        self.edit_node(|node| node.boot = boot);
        self.resume_after_shutdown(rebooted);
        let ids: Vec<AllocId> = self.state.allocations.keys().cloned().collect();
        if rebooted {
            ids.iter().for_each(|id| _ = self.edit(id, |tasks| tasks.forget_deadlines()));
        }
        let runs: Vec<RunKey> = self.state.runs().map(|(key, _)| key).collect();
        for key in runs {
            self.edit_run(&key, |tasks, task, run| match rebooted {
                true => {
                    tasks.ended(task, &run, results.get(&key).cloned().unwrap_or_default(), true)
                }
                false => tasks.order(task, &run.id, standing_order(run.state, Order::Run)),
            });
        }
        ids.iter().for_each(|id| _ = self.edit(id, |tasks| tasks.resume()));
        for key in self.state.jobs.keys().cloned().collect::<Vec<_>>() {
            self.edit_job(&key, |job| job.progress = None);
        }
        self.agenda.dirty.extend(ids);
    }

    pub(super) fn edit_run<T>(
        &mut self,
        key: &RunKey,
        change: impl FnOnce(&mut Tasks, &Task, Run) -> T,
    ) -> Option<T> {
        let run = self.state.run(key)?.clone();
        self.edit(&key.alloc, |tasks| Some(change(tasks, tasks.group.task(&key.task)?, run)))?
    }
}

fn standing_order(state: RunState, if_supervised: Order) -> Order {
    match state {
        RunState::Supervised | RunState::Lingering { .. } => if_supervised,
        RunState::Stopping => Order::Stop,
        RunState::Unattended | RunState::Released | RunState::Returning => Order::Leave,
    }
}

impl Tasks<'_, '_> {
    fn resume(&mut self) {
        let (is_batch, allocation) = (self.job().kind.is_batch(), &mut self.allocation);
        // The node may have less memory now, so an allocation that is not running is admitted anew.
        allocation.admitted &= allocation.tasks.values().any(|task| task.run().is_some());
        // No check has run while the agent was away, so that time counts neither for health nor against it.
        if !allocation.healthy && !is_batch {
            allocation.began = None;
            allocation.checks.clear();
        }
        for task in allocation.tasks.values_mut() {
            if let Phase::Preparing { .. } = task.phase {
                task.phase = Phase::Ready;
            }
        }
    }

    fn forget_deadlines(&mut self) {
        let allocation = &mut self.allocation;
        allocation.began = None;
        allocation.finished = allocation.finished.map(|_| Duration::ZERO);
        allocation.reschedules.fill(Duration::ZERO);
        for task in allocation.tasks.values_mut() {
            // A power cut may have lost what was not synced.
            task.has_artifacts = false;
            task.attempts = task.attempts.map(|(_, made)| (Duration::ZERO, made));
            if let Phase::Delayed { .. } = task.phase {
                task.phase = Phase::Ready;
            }
        }
    }

    fn alive(&mut self, task: &Task, run: &Run, main: Identity, executor: Option<Identity>) {
        let now = self.context.now;
        if run.main.is_none() {
            self.of_mut(task).started = Some(now.wall);
            self.note(
                task,
                EventKind::Started,
                format!("Run {} started as PID {}", run.id, main.pid),
            );
        } else if let Some(new) = executor.filter(|_| executor != run.executor)
            // In these states a run gets an executor only in order to be stopped.
            && !matches!(run.state, RunState::Stopping | RunState::Unattended | RunState::Released)
        {
            let message =
                format!("Executor {} took over run {}, PID {}", new.pid, run.id, main.pid);
            self.note(task, EventKind::Adopted, message);
        }
        self.change_run(task, &run.id, |run| {
            (run.main, run.executor, run.trouble) = (Some(main), executor, None);
            run.since.get_or_insert(now.uptime);
        });
    }

    fn lost(&mut self, task: &Task, run: &Run, frozen: bool) {
        let id = &run.id;
        self.change_run(task, id, |run| run.executor = None);
        if run.state != RunState::Supervised {
            return self.order(task, id, standing_order(run.state, Order::Adopt));
        }
        let policy = task.on_executor_loss;
        let how = if frozen { "froze and was killed" } else { "is gone" };
        let message = format!("The executor of run {id} {how}; the policy is {}", policy.as_str());
        self.note(task, EventKind::ExecutorLost, message);
        match policy {
            OnExecutorLoss::Adopt => self.order(task, id, Order::Adopt),
            OnExecutorLoss::Reap => self.end_run(task, id),
            OnExecutorLoss::Hold | OnExecutorLoss::Restart => {
                self.set_state(task, id, RunState::Unattended);
                self.order(task, id, Order::Leave);
            }
        }
        if policy == OnExecutorLoss::Restart {
            let state = self.of_mut(task);
            state.abandoned.extend(state.run().cloned());
            self.restart(task, Duration::ZERO, "a second copy is wanted beside the first");
        }
    }

    fn ended(&mut self, task: &Task, run: &Run, result: RunResult, rebooted: bool) {
        self.context.effects.push(Effect::Discard(self.key(task, &run.id)));
        if self.of(task).run().is_none_or(|current| current.id != run.id) {
            return self.of_mut(task).abandoned.retain(|other| other.id != run.id);
        }
        self.note_main_exit(task, &result, rebooted);
        let RunResult { main_exit, interrupted, .. } = result;

        let finite = self.runs_to_completion(task);
        let succeeded = main_exit == MainExit::Exited(Exit::Code(0));
        let unseen = main_exit == MainExit::Exited(Exit::Unknown);
        let cut_short = interrupted || run.state == RunState::Stopping || rebooted && !finite;
        if finite && !interrupted && succeeded {
            self.set_dead(task, Verdict::Succeeded);
        } else if finite && !interrupted && unseen && self.job().kind.is_batch() {
            self.note(task, EventKind::NotRestarting, "The work may have been done");
            self.set_dead(task, Verdict::Unknown);
        } else if self.stop_cause(task).is_some() {
            self.note(task, EventKind::Killed, "No process of the task is left");
            self.set_dead(task, Verdict::Stopped);
        } else if run.is_unhealthy {
            self.retry_or_fail(task);
        } else if cut_short || unseen && (rebooted || run.state != RunState::Supervised) {
            // The task did not fail by itself, so this does not count as a restart attempt.
            self.restart(task, Duration::ZERO, "its last run was ended from outside");
        } else if main_exit.is_command_missing() {
            self.note(task, EventKind::NotRestarting, "Its command does not exist");
            self.set_dead(task, Verdict::Failed);
        } else {
            self.retry_or_fail(task);
        }
    }

    /// Counts a failure against the task's restart policy.
    pub(super) fn retry_or_fail(&mut self, task: &Task) {
        let now = self.context.now.uptime;
        match retry::restart(&task.restart, &mut self.of_mut(task).attempts, now) {
            Ok(delay) => self.restart(task, delay, "its restart policy allows it"),
            Err(why) => {
                self.note(task, EventKind::NotRestarting, why);
                self.set_dead(task, Verdict::Failed);
            }
        }
    }

    fn note_main_exit(&mut self, task: &Task, result: &RunResult, rebooted: bool) {
        let (exit, message) = match &result.main_exit {
            MainExit::Cancelled => return,
            MainExit::Unstartable(why) => return self.note(task, EventKind::Unstartable, why),
            MainExit::OutOfMemory => (Exit::Signal(9), "Killed for lack of memory".to_owned()),
            MainExit::Exited(Exit::Unknown) if rebooted => {
                (Exit::Unknown, "Ended by a reboot, with unknown exit status".to_owned())
            }
            MainExit::Exited(exit) if result.had_oom_kill => (
                *exit,
                format!("Ended with {exit}; one of its processes was killed for lack of memory"),
            ),
            MainExit::Exited(exit) => (*exit, format!("Ended with {exit}")),
        };
        self.note(task, EventKind::Terminated, message);
        let now = self.context.now.wall;
        let state = self.of_mut(task);
        state.started.get_or_insert(now);
        if let Some(event) = state.events.last_mut() {
            event.exit = Some(exit);
            event.had_oom_kill = result.had_oom_kill || result.main_exit == MainExit::OutOfMemory;
        }
    }

    fn restart(&mut self, task: &Task, delay: Duration, why: &str) {
        let now = self.context.now;
        self.note(task, EventKind::Restarting, format!("Restarting in {delay:?}: {why}"));
        let state = self.of_mut(task);
        state.phase = Phase::Delayed { until: now.uptime.saturating_add(delay) };
        (state.restarts, state.last_restart) = (state.restarts.saturating_add(1), Some(now.wall));
    }
}
