//! When each task of an allocation starts and stops.

use super::admission::{self, Claims};
use super::context::Earliest;
use super::tasks::Tasks;
use crate::agent::recover::UNIDENTIFIED;
use crate::agent::state::{DesiredState, EventKind, Phase, Run, RunState, StopReason, Verdict};
use crate::model::job::{Hook, Task};
use crate::model::run_cgroup;
use crate::supervise::Order;

/// When an allocation must be reconciled again, even if it does not change.
#[derive(Default)]
pub(super) struct NextPass {
    pub at: Earliest,
    pub on_any_change: bool,
}

fn hook(task: &Task) -> Option<Hook> {
    task.lifecycle.map(|lifecycle| lifecycle.hook)
}

impl<'t> Tasks<'t, '_> {
    /// Whether an exit with status 0 means that the task is done.
    pub(crate) fn runs_to_completion(&self, task: &Task) -> bool {
        match task.lifecycle {
            Some(_) => !task.is_sidecar(),
            None => self.job().kind.is_batch(),
        }
    }

    fn first_alive(&self, among: impl Fn(&Task) -> bool) -> Option<&'t Task> {
        self.group.tasks.iter().find(|task| among(task) && self.of(task).verdict().is_none())
    }

    /// Why the task is no longer wanted, if it is not. It never becomes wanted again.
    pub(crate) fn stop_cause(&self, task: &Task) -> Option<String> {
        let tasks = || self.group.tasks.iter();
        let verdict = |task| self.of(task).verdict();
        if hook(task) == Some(Hook::Poststop) {
            let began = tasks().any(|task| self.of(task).started.is_some());
            let over = self.first_alive(|task| hook(task) != Some(Hook::Poststop)).is_none();
            (over && !began).then(|| "no task ever started".to_owned())
        } else if let Some(reason) = self.allocation.stop {
            Some(reason.describe().to_owned())
        } else if let Some(failed) = tasks().find(|t| verdict(t).is_some_and(Verdict::is_failure)) {
            Some(format!("task {:?} failed", failed.name))
        } else if let Some(leader) = tasks().find(|task| task.leader && verdict(task).is_some()) {
            Some(format!("the leader, task {:?}, has ended", leader.name))
        } else {
            let over = task.is_sidecar() && self.first_alive(|task| hook(task).is_none()).is_none();
            over.then(|| "the main tasks have ended".to_owned())
        }
    }

    /// The task that must start or finish before this one may start.
    fn predecessor(&self, task: &Task) -> Option<&'t Task> {
        self.group.tasks.iter().find(|other| {
            let state = self.of(other);
            let (over, running) = (state.verdict().is_some(), state.is_running());
            match (hook(task), hook(other)) {
                (None, Some(Hook::Prestart)) => !(over || running && other.is_sidecar()),
                (Some(Hook::Poststart), None) => !(over || running),
                (Some(Hook::Poststop), other) => other != Some(Hook::Poststop) && !over,
                _ => false,
            }
        })
    }

    pub(super) fn settle(&mut self, claims: &mut Option<Claims>) -> NextPass {
        let mut wake = NextPass::default();
        let mut waiting = None;
        let wanted = self.allocation.stop.is_none() && self.allocation.finished.is_none();
        let owes_poststop = self.allocation.finished.is_none()
            && self.first_alive(|task| self.stop_cause(task).is_none()).is_some()
            && self.allocation.tasks.values().any(|task| task.started.is_some());
        if !self.allocation.admitted && (wanted || owes_poststop) {
            waiting = self.admit(claims.get_or_insert_with(|| Claims::of(self.state))).err();
            wake.on_any_change = waiting.is_some();
        }
        self.settle_deadline(&mut wake);
        for task in &self.group.tasks {
            let reason = self.settle_task(task, &mut wake);
            waiting = waiting.or(reason.map(|reason| format!("task {:?} {reason}", task.name)));
        }
        self.allocation.waiting = waiting;
        if self.first_alive(|_| true).is_none() {
            self.allocation.finished.get_or_insert(self.context.now.uptime);
            (self.allocation.admitted, self.allocation.waiting) = (false, None);
        } else if !self.allocation.healthy {
            self.settle_health(&mut wake);
        }
        wake
    }

    /// Starts the clock of its deadlines, and stops batch work whose time is up.
    fn settle_deadline(&mut self, wake: &mut NextPass) {
        let (now, limit) = (self.context.now.uptime, self.group.max_run_duration);
        let allocation = &mut self.allocation;
        if allocation.admitted
            && allocation.stop.is_none()
            && (!allocation.healthy || limit.is_some())
        {
            let began = *allocation.began.get_or_insert(now);
            let is_working = self.first_alive(|task| hook(task) != Some(Hook::Poststop)).is_some();
            if is_working && limit.is_some_and(|it| wake.at.is_due(began.saturating_add(it), now)) {
                self.allocation.stop = Some(StopReason::TimedOut);
            }
        }
    }

    /// Returns what the task is waiting for, unless the wait is a normal part of its lifecycle.
    fn settle_task(&mut self, task: &Task, wake: &mut NextPass) -> Option<String> {
        // Abandoned runs are left for an operator to decide on, so a failure does not end them.
        let ordered = self.allocation.stop.is_some_and(|reason| reason != StopReason::Replaced);
        if ordered {
            let abandoned = self.of(task).abandoned.clone();
            for run in abandoned
                .iter()
                .filter(|r| !matches!(r.state, RunState::Stopping | RunState::Released))
            {
                self.end_run(task, &run.id);
            }
        }
        match (self.of(task).phase.clone(), self.stop_cause(task)) {
            (Phase::Dead(_), _) => None,
            (Phase::Ready | Phase::Delayed { .. } | Phase::Preparing { .. }, Some(_)) => {
                self.set_dead(task, Verdict::Stopped);
                None
            }
            (Phase::Ready, None) => self.start(task, wake),
            (Phase::Preparing { waiting }, None) => Some(match waiting {
                Some(what) => format!("waits for {what}"),
                None if self.owes_download(task) => "downloads its artifacts".to_owned(),
                None => "renders its templates".to_owned(),
            }),
            (Phase::Delayed { until }, None) => {
                let returning =
                    self.of(task).abandoned.iter().any(|r| r.state == RunState::Returning);
                if returning || wake.at.is_due(until, self.context.now.uptime) {
                    self.of_mut(task).phase = Phase::Ready;
                }
                Some("waits for its restart delay".to_owned())
            }
            (Phase::Live(run), stop_cause) => {
                let ends = run.state != RunState::Unattended || self.allocation.stop.is_some();
                if let Some(why) = stop_cause.filter(|_| ends) {
                    self.stop_in_order(task, &run, &why, wake);
                }
                let id = &run.id;
                match (run.state, run.trouble) {
                    (_, Some(trouble)) => Some(format!("has no executor: {trouble}")),
                    (RunState::Unattended, _) => {
                        Some(format!("is held: run {id} lost its executor"))
                    }
                    (RunState::Released, _) => Some(format!("is held: run {id} was released")),
                    (RunState::Lingering { .. }, _) => {
                        Some("waits for its shutdown delay".to_owned())
                    }
                    (RunState::Stopping, _) => {
                        Some(format!("waits for the processes of run {id} to end"))
                    }
                    (RunState::Supervised | RunState::Returning, None) => None,
                }
            }
        }
    }

    fn start(&mut self, task: &Task, wake: &mut NextPass) -> Option<String> {
        if !self.allocation.admitted {
            return None;
        }
        let state = self.of_mut(task);
        if let Some(at) = state.abandoned.iter().position(|run| run.state == RunState::Returning) {
            let run = Run { state: RunState::Supervised, ..state.abandoned.remove(at) };
            let id = run.id.clone();
            state.phase = Phase::Live(Box::new(run));
            self.order(task, &id, Order::Adopt);
            return None;
        }
        if let Some(other) = self.predecessor(task) {
            return (hook(task) != Some(Hook::Poststop))
                .then(|| format!("waits for {:?}", other.name));
        }
        if let Some(obstacle) = self.obstacle(task) {
            wake.on_any_change = true;
            return Some(format!("cannot start: {obstacle}"));
        }
        if self.owes_download(task) {
            self.note(task, EventKind::Downloading, "The agent is downloading artifacts");
        }
        match task.needs_preparation() {
            true => self.of_mut(task).phase = Phase::Preparing { waiting: None },
            false => self.begin_run(task),
        }
        None
    }

    fn owes_download(&self, task: &Task) -> bool {
        !task.artifacts.is_empty() && !self.of(task).has_artifacts
    }

    pub(super) fn begin_run(&mut self, task: &Task) {
        let id = self.context.new_run_id(self.state);
        let agent = run_cgroup::agent_name(self.state.node.id.short());
        let name = self.key(task, &id).cgroup_name();
        let containment = self.context.facts.containment.for_run(&agent, &name);
        self.order(task, &id, Order::Run);
        self.of_mut(task).phase = Phase::Live(Box::new(Run::new(id, containment)));
    }

    fn obstacle(&self, task: &Task) -> Option<String> {
        let desired = self.state.jobs.get(&self.allocation.slot.job).map(|job| job.desired);
        match self.context.unsaved {
            Some(error) => Some(format!("the agent cannot save its state: {error}")),
            None if desired == Some(DesiredState::Unknown) => {
                Some(admission::STATE_LOST.to_owned())
            }
            None if let Some(job) = self.unidentified_twin(task) => Some(format!(
                "the agent's state was damaged, and job {job} may be this task; stop it first"
            )),
            // A poststop task runs even if the node no longer meets the job's constraints.
            None if hook(task) == Some(Hook::Poststop) => None,
            None => admission::violation(self.context.facts, self.state, self.job(), self.group),
        }
    }

    /// The job that stands in for a live run of a task of this name, of which no more is known.
    fn unidentified_twin(&self, task: &Task) -> Option<&'t str> {
        let jobs = self.state.jobs.keys().filter(|job| job.id.starts_with(UNIDENTIFIED));
        let mut allocations = jobs.flat_map(|job| self.state.allocations_of(job));
        let twin = allocations.find(|it| it.runs().any(|(key, _)| key.task == task.name))?;
        (twin.slot.job != self.allocation.slot.job).then_some(&*twin.slot.job.id)
    }

    /// Stops the leader first and sidecars last, each after its shutdown delay.
    fn stop_in_order(&mut self, task: &Task, run: &Run, why: &str, wake: &mut NextPass) {
        let now = self.context.now.uptime;
        let turn = |task: &Task| (!task.leader, task.is_sidecar());
        let will_stop = |run: &Run| !matches!(run.state, RunState::Unattended | RunState::Released);
        let mut others = self.group.tasks.iter();
        let behind =
            others.any(|t| turn(t) < turn(task) && self.of(t).run().is_some_and(will_stop));
        let delay = self.group.shutdown_delay.saturating_add(task.shutdown_delay);
        match run.state {
            RunState::Stopping | RunState::Released => {}
            RunState::Supervised if !delay.is_zero() && run.main.is_some() => {
                self.set_state(
                    task,
                    &run.id,
                    RunState::Lingering { until: now.saturating_add(delay) },
                );
                self.note(task, EventKind::Lingering, format!("Stopping in {delay:?}: {why}"));
            }
            RunState::Lingering { until } if !wake.at.is_due(until, now) => {}
            _ if behind => {}
            _ => {
                let (signal, timeout) = (&task.kill_signal, task.kill_timeout);
                let message = format!("Sent {signal}, with {timeout:?} to exit: {why}");
                self.note(task, EventKind::Killing, message);
                self.end_run(task, &run.id);
            }
        }
    }
}
