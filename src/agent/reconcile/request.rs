//! What an operator can ask. A request that is refused changes nothing.

use std::sync::Arc;
use std::time::Duration;

use super::report::Report;
use super::tasks::Tasks;
use super::turn::Turn;
use crate::agent::state::{
    Allocation, DesiredState, DrainResult, DrainSpec, EventKind, JobKey, Phase, RunKey, RunState,
    StopReason, Verdict,
};
use crate::model::job::{Hook, Job, Task};
use crate::model::{AllocId, RunId, Signal};
use crate::supervise::Order;

#[derive(Clone, Debug)]
pub(crate) enum Request {
    /// The job must have been validated. With `if_revision`, only if that is the job's current
    /// revision, 0 meaning that there is no such job.
    RunJob {
        job: Box<Job>,
        if_revision: Option<u64>,
    },
    /// An earlier version becomes the next one. With `if_version`, only if that is the current one.
    RevertJob {
        job: JobKey,
        version: u64,
        if_version: Option<u64>,
    },
    ForceLaunch(JobKey),
    StopJob {
        job: JobKey,
        purge: bool,
    },
    /// The allocation is then replaced.
    StopAllocation(AllocId),
    /// One task or all that run; with `hooks`, finished prestart and poststart tasks too.
    Restart {
        alloc: AllocId,
        task: Option<String>,
        hooks: bool,
    },
    Signal {
        alloc: AllocId,
        task: Option<String>,
        signal: Signal,
    },
    Drain(DrainSpec),
    /// A drain that the agent's next start undoes.
    DrainForShutdown(Duration),
    CancelDrain {
        mark_eligible: bool,
    },
    SetEligible(bool),
    /// With `replace`, another run that fills the slot is stopped first.
    Adopt {
        run: RunId,
        replace: bool,
    },
    Release(RunId),
    /// Removes all finished allocations and jobs from the state.
    Collect,
    /// This comes from a worker, which also needs to know that it has been saved.
    Report(Report),
}

impl Request {
    /// Whether it only ends work or frees space, so that a full disk must not get in its way.
    pub(crate) fn is_stop(&self) -> bool {
        match self {
            Self::StopJob { .. } | Self::StopAllocation(_) | Self::Signal { .. } => true,
            Self::Drain(_) | Self::DrainForShutdown(_) | Self::Collect => true,
            Self::SetEligible(eligible) => !eligible,
            Self::RunJob { .. } | Self::Restart { .. } | Self::CancelDrain { .. } => false,
            Self::Adopt { .. } | Self::Release(_) => false,
            Self::RevertJob { .. } | Self::ForceLaunch(_) | Self::Report(_) => false,
        }
    }

    /// Whether its effect lasts, and so must be on disk before it is answered.
    pub(crate) fn must_be_saved(&self) -> bool {
        !matches!(self, Self::Signal { .. })
    }
}

/// The request is on disk. What follows from it may take longer.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Accepted {
    pub changed: bool,
    /// Any view with at least this index shows the request.
    pub index: u64,
}

#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub(crate) enum Refusal {
    #[error("{0} not found")]
    NotFound(String),
    #[error("{0}")]
    Conflict(String),
    /// The state cannot be saved, or the agent is stopping.
    #[error("{0}")]
    Unavailable(String),
}

fn no_such(id: &AllocId) -> Refusal {
    Refusal::NotFound(format!("allocation {id}"))
}

fn conflict<T>(message: String) -> Result<T, Refusal> {
    Err(Refusal::Conflict(message))
}

impl Turn<'_> {
    pub(crate) fn request(&mut self, request: Request) -> Result<Accepted, Refusal> {
        let before = self.state.index;
        match request {
            Request::RunJob { job, if_revision } => self.run_job(*job, if_revision)?,
            Request::RevertJob { job, version, if_version } => {
                self.revert(&job, version, if_version)?
            }
            Request::ForceLaunch(job) => self.force_launch(&job)?,
            Request::Report(report) => self.take_report(report),
            Request::StopJob { job, purge } => self.stop_job(&job, purge)?,
            Request::StopAllocation(id) => {
                let allocation =
                    self.state.allocations.get(&id).cloned().ok_or_else(|| no_such(&id))?;
                self.dismiss(&allocation, StopReason::Requested);
            }
            Request::Restart { alloc, task, hooks } => {
                let restart = |tasks: &mut Tasks| tasks.restart_on_request(task, hooks);
                self.edit(&alloc, restart).ok_or_else(|| no_such(&alloc))??;
            }
            Request::Signal { alloc, task, signal } => {
                self.edit(&alloc, |tasks| tasks.signal(task, signal))
                    .ok_or_else(|| no_such(&alloc))??;
            }
            Request::Drain(spec) => self.begin_drain(spec),
            Request::DrainForShutdown(deadline) => {
                self.edit_node(|node| node.eligible_at_next_start |= !node.ineligible);
                let meta = [("message".to_owned(), "shutting down".to_owned())].into();
                self.begin_drain(DrainSpec {
                    deadline: Some(deadline),
                    meta,
                    ..DrainSpec::default()
                });
            }
            Request::CancelDrain { mark_eligible } => {
                self.end_drain(DrainResult::Cancelled);
                self.edit_node(|node| node.ineligible &= !mark_eligible);
            }
            Request::SetEligible(true) if self.state.node.draining().is_some() => {
                return conflict("the node is draining; cancel the drain first".to_owned());
            }
            Request::SetEligible(eligible) => self.edit_node(|node| node.ineligible = !eligible),
            Request::Adopt { run, replace } => self.adopt(&run, replace)?,
            Request::Release(run) => self.release(&run)?,
            Request::Collect => self.collect_beyond(0, 0),
        }
        // The next request of this turn must see the consequences of this one.
        self.settle();
        Ok(Accepted { changed: self.state.index != before, index: self.state.index })
    }

    fn run_job(&mut self, job: Job, if_revision: Option<u64>) -> Result<(), Refusal> {
        let key = JobKey::of(&job);
        let old = self.state.job(&key).cloned();
        let current = old.as_ref().map(|old| self.state.revision(old.revision).clone());
        let found = current.as_ref().map_or(0, |current| current.index);
        if let Some(expected) = if_revision.filter(|expected| *expected != found) {
            return conflict(format!("job {key} has the modify index {found}, not {expected}"));
        }
        if old.as_ref().is_some_and(|old| old.desired != DesiredState::Stop)
            && current.as_ref().is_some_and(|current| current.job == job)
        {
            self.edit_job(&key, |job| job.desired = DesiredState::Run);
            return Ok(());
        }
        // A launch that is due under the old schedule is not lost.
        self.launch_if_due(&key);
        self.register(job);
        Ok(())
    }

    fn stop_job(&mut self, key: &JobKey, purge: bool) -> Result<(), Refusal> {
        self.state.job(key).ok_or_else(|| Refusal::NotFound(format!("job {key}")))?;
        self.edit_job(key, |job| {
            job.desired = if purge { DesiredState::Purge } else { DesiredState::Stop }
        });
        Ok(())
    }

    fn find_run(&self, id: &RunId) -> Result<(RunKey, RunState), Refusal> {
        let found = self.state.find_run(id).map(|(key, run)| (key, run.state));
        match found.ok_or_else(|| Refusal::NotFound(format!("run {id}")))? {
            (_, RunState::Stopping | RunState::Lingering { .. }) => {
                conflict(format!("run {id} is stopping"))
            }
            found => Ok(found),
        }
    }

    fn release(&mut self, id: &RunId) -> Result<(), Refusal> {
        let (key, state) = self.find_run(id)?;
        if self.state.run(&key).is_some_and(|run| run.main.is_none()) {
            return conflict(format!("run {id} has not started yet"));
        }
        if state != RunState::Released {
            self.edit_run(&key, |tasks, task, _| {
                tasks.set_state(task, id, RunState::Released);
                tasks.order(task, id, Order::Leave);
                tasks.note(task, EventKind::Released, format!("Run {id} goes on unsupervised"));
            });
        }
        Ok(())
    }

    fn adopt(&mut self, id: &RunId, replace: bool) -> Result<(), Refusal> {
        let (key, state) = self.find_run(id)?;
        if matches!(state, RunState::Supervised | RunState::Returning) {
            return Ok(());
        }
        let home = self.state.allocations[&key.alloc].clone();
        if home.tasks[&key.task].run().is_some_and(|current| current.id == *id) {
            self.edit_run(&key, |tasks, task, _| {
                tasks.set_state(task, id, RunState::Supervised);
                tasks.order(task, id, Order::Adopt);
            });
            return Ok(());
        }
        let rivals = self.rivals(&key, &home, replace)?;
        for rival in rivals.iter().filter(|rival| rival.id != home.id) {
            self.dismiss(rival, StopReason::Replaced);
        }
        let rank = self.state.index + 1;
        self.edit_run(&key, |tasks, task, _| tasks.take_back(task, id, rank));
        Ok(())
    }

    /// The unfinished allocations in an abandoned run's slot, provided that the run can return.
    fn rivals(
        &self,
        key: &RunKey,
        home: &Allocation,
        replace: bool,
    ) -> Result<Vec<Arc<Allocation>>, Refusal> {
        let id = &key.id;
        if let Some(reason) = home.stop.filter(|reason| *reason != StopReason::Replaced) {
            return conflict(format!("run {id} has no slot to return to: {}", reason.describe()));
        }
        if home.finished.is_none() && (home.stop.is_some() || home.has_failed()) {
            return conflict(format!("the allocation of run {id} is stopping; try again shortly"));
        }
        let in_slot = self.state.allocations.values().filter(|other| other.slot == home.slot);
        let rivals: Vec<_> = in_slot.filter(|other| other.finished.is_none()).cloned().collect();
        for task in rivals.iter().filter_map(|rival| rival.tasks.get(&key.task)) {
            let returning = task.abandoned.iter().find(|run| run.state == RunState::Returning);
            let released = task.run().filter(|run| run.state == RunState::Released);
            if let Some(other) = returning.or(released).map(|run| &run.id) {
                return conflict(format!(
                    "an operator has given the slot of run {id} to run {other}"
                ));
            }
            if let Some(other) = task.run().filter(|_| !replace).map(|run| &run.id) {
                return conflict(format!(
                    "run {other} fills the slot of run {id}; ask to replace it"
                ));
            }
        }
        Ok(rivals)
    }
}

impl<'t> Tasks<'t, '_> {
    fn chosen(&self, name: Option<&str>) -> Result<Vec<&'t Task>, Refusal> {
        let Some(name) = name else { return Ok(self.group.tasks.iter().collect()) };
        let task =
            self.group.task(name).ok_or_else(|| Refusal::NotFound(format!("task {name:?}")))?;
        Ok(vec![task])
    }

    fn restart_on_request(&mut self, name: Option<String>, hooks: bool) -> Result<(), Refusal> {
        let mut chosen = self.chosen(name.as_deref())?;
        chosen.retain(|task| {
            self.stop_cause(task).is_none()
                && match (&self.of(task).phase, task.lifecycle) {
                    (Phase::Live(run), _) => run.state != RunState::Released,
                    (Phase::Delayed { .. }, _) => true,
                    (Phase::Dead(_), Some(lifecycle)) => hooks && lifecycle.hook != Hook::Poststop,
                    (Phase::Dead(_), None) | (Phase::Ready | Phase::Preparing { .. }, _) => false,
                }
        });
        if chosen.is_empty() || self.allocation.finished.is_some() {
            return conflict("no such task is running, so none was restarted".to_owned());
        }
        for task in chosen {
            self.note(task, EventKind::RestartRequested, "An operator asked for a restart");
            match self.of(task).run().map(|run| run.id.clone()) {
                Some(id) => self.end_run(task, &id),
                None => self.of_mut(task).phase = Phase::Ready,
            }
        }
        Ok(())
    }

    fn signal(&mut self, name: Option<String>, signal: Signal) -> Result<(), Refusal> {
        let with_executor = |task: &'t Task| {
            let run = self.of(task).run().filter(|run| run.executor.is_some())?;
            (run.state != RunState::Released).then(|| (task, run.id.clone()))
        };
        let chosen: Vec<_> =
            self.chosen(name.as_deref())?.into_iter().filter_map(with_executor).collect();
        if chosen.is_empty() {
            return conflict("no such task is running under an executor".to_owned());
        }
        for (task, id) in chosen {
            self.note(task, EventKind::Signalled, format!("An operator sent {signal}"));
            self.order(task, &id, Order::Signal(signal));
        }
        Ok(())
    }

    /// Makes room for an abandoned run. If its allocation has failed meanwhile, that is undone.
    fn take_back(&mut self, task: &Task, id: &RunId, rank: u64) {
        self.set_state(task, id, RunState::Returning);
        if let Some(rival) = self.of(task).run().map(|rival| rival.id.clone()) {
            self.note(task, EventKind::Killing, format!("Run {rival} gives way to run {id}"));
            return self.end_run(task, &rival);
        }
        self.of_mut(task).phase = Phase::Ready;
        if self.allocation.finished.take().is_some() {
            (self.allocation.stop, self.allocation.next, self.allocation.rank) = (None, None, rank);
            for other in &self.group.tasks {
                let poststop = other.lifecycle.is_some_and(|it| it.hook == Hook::Poststop);
                let state = self.of_mut(other);
                if poststop || state.verdict() != Some(Verdict::Succeeded) {
                    (state.phase, state.finished, state.attempts) = (Phase::Ready, None, None);
                }
            }
        }
    }
}
