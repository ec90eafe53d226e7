//! Every action that changes something. Each goes the same way: plan, confirm, record, act, verify.
//!
//! Planning changes nothing, and the caller asks for confirmation. [`Plan::apply`] does the rest.

mod adopt;
mod allocation;
mod at_risk;
mod audit;
mod drain;
mod execution;
mod fleet;
#[cfg(test)]
mod foreign_tests;
mod job;
mod leftovers;
mod plan;
mod reap;
mod target;

pub use self::adopt::Adopt;
use self::allocation::AllocationStop;
pub use self::allocation::AllocationTarget;
pub use self::audit::AuditLog;
pub use self::drain::DrainRequest;
use self::execution::{Abort, Execution, OnProgress, PollError};
pub use self::execution::{Measure, Progress};
pub use self::fleet::FleetDoctor;
pub use self::job::{CheckError, CheckedJob, JobFile, JobRun, JobStop, RunResult};
use self::plan::Work;
pub use self::plan::{Details, Ending, Outcome, Plan, ProcessSummary, Refusal, RefusalKind};
pub use self::reap::{Reap, Selection};
pub use self::target::ProcessTarget;

use crate::diagnose::Report;
use crate::model::{Identity, Problem, Signal};
use crate::os::Pinned;
use crate::survey::Surveyor;

/// What the operator asks for.
#[derive(Clone, Debug)]
pub enum Action {
    Reap(Reap),
    Adopt(Adopt),
    Release(ProcessTarget),
    Drain(DrainRequest),
    UndoDrain,
    /// One task, or all that run.
    Restart(AllocationTarget, Option<String>),
    StopAllocation(AllocationTarget),
    /// One task, or all that run.
    Signal(AllocationTarget, Option<String>, Signal),
    RunJob(JobRun),
    StopJob(JobStop),
    FleetDoctor(FleetDoctor),
}

impl Action {
    /// Whether the plan depends on more of the cluster than the report covers.
    pub fn needs_cluster(&self, report: &Report) -> bool {
        matches!(self, Self::Drain(_)) && report.agent.kind.is_some_and(|it| it.has_servers())
    }

    /// Reads that. What is not read, the plan calls unknown.
    pub async fn read_cluster(&mut self, surveyor: &mut Surveyor, report: &Report) {
        if self.needs_cluster(report)
            && let (Self::Drain(drain), Ok(client)) = (self, surveyor.client())
        {
            drain.read_cluster(&client, report.observation()).await;
        }
    }

    pub fn plan(&self, report: &Report) -> Result<Plan, Refusal> {
        let analysis = &report.analysis;
        match self {
            Self::Reap(reap) => reap.plan(analysis, report),
            Self::Adopt(adopt) => adopt.plan(analysis, report),
            Self::Release(target) => adopt::plan_release(target, analysis, report),
            Self::Drain(drain) => drain.plan(analysis, report),
            Self::UndoDrain => drain::plan_undo(analysis, report),
            Self::Restart(subject, task) => subject.plan_restart(task.as_deref(), report),
            Self::StopAllocation(subject) => Ok(AllocationStop::plan(subject, report)),
            Self::Signal(target, task, signal) => {
                target.plan_signal(task.as_deref(), *signal, report)
            }
            Self::RunJob(run) => Ok(run.plan(report)),
            Self::FleetDoctor(doctor) => Ok(doctor.plan(report)),
            Self::StopJob(stop) => Ok(stop.plan(report)),
        }
    }

    /// As [`Self::plan`], but skips the targets that an earlier run of the same action has dealt
    /// with. `None`: that leaves nothing.
    pub fn plan_remaining(
        mut self,
        report: &Report,
        audit: &AuditLog,
    ) -> Result<Option<Plan>, Refusal> {
        let unreadable = |problem| Refusal { kind: RefusalKind::Blind, problem };
        loop {
            match self.plan(report) {
                Err(Refusal { kind: RefusalKind::Unknown(target), .. })
                    if audit.has_settled(&self, &target).map_err(unreadable)? =>
                {
                    let Some(rest) = self.without(&target) else { return Ok(None) };
                    self = rest;
                }
                planned => return planned.map(Some),
            }
        }
    }

    /// The same action for its other targets, if it has any.
    fn without(mut self, target: &str) -> Option<Self> {
        let Self::Reap(Reap { selection: Selection::Findings(ids), .. }) = &mut self else {
            return None;
        };
        ids.retain(|id| id.as_str() != target);
        (!ids.is_empty()).then_some(self)
    }
}

impl Plan {
    /// A repair starts only once it is in the audit log. The node may have changed since the plan
    /// was shown, so each action checks it again, and may do less than planned but never more.
    pub async fn apply(
        &self,
        surveyor: &mut Surveyor,
        audit: &AuditLog,
        progress: OnProgress<'_>,
    ) -> Result<Outcome, Problem> {
        if self.is_empty() {
            return Ok(Outcome::default());
        }
        let mut outcome = Outcome::default();
        let entry = match audit.begin(self, progress).await {
            Err(problem) if self.is_routine() => {
                outcome.warnings.push(format!("this is not on record: {problem}"));
                audit.unrecorded()
            }
            other => other?,
        };
        let mut execution = Execution { surveyor, entry, progress, outcome };
        let ended = self.act(&mut execution).await;
        let Execution { mut entry, mut outcome, .. } = execution;
        if let Err(Abort(ending, problem)) = ended {
            outcome.ending = match ending {
                // A refusal promises that nothing has changed.
                Ending::Refused if outcome.changed => Ending::Failed,
                // Scripts rely on exit 3 from job commands here, and on exit 7 from repairs.
                Ending::Unanswered if self.is_routine() => Ending::Unverified,
                Ending::Unanswered => Ending::Failed,
                other => other,
            };
            outcome.problem = Some(problem);
        }
        // Nomad's messages and the task's stderr can quote the job's variables.
        let withheld = Problem::new("the job is not running as asked", "see `opsctl job status`");
        let error = outcome
            .problem
            .as_ref()
            .map(|it| if matches!(self.work, Work::RunJob(_)) { &withheld } else { it });
        if let Err(problem) = entry.end(&outcome, error) {
            outcome.warnings.push(problem.message);
        }
        Ok(outcome)
    }

    async fn act(&self, execution: &mut Execution<'_>) -> Result<(), Abort> {
        match &self.work {
            Work::Nothing => Ok(()),
            Work::Reap(victims) => reap::apply(victims, execution).await,
            Work::Return { run, main, replace } => {
                adopt::take_back(run, main, *replace, execution).await
            }
            Work::Adopt(adoption) => adoption.apply(execution).await,
            Work::Release(release) => release.apply(execution).await,
            Work::Drain(drain) => drain::apply(drain, execution).await,
            Work::UndoDrain(node) => drain::undo(node, execution).await,
            Work::Restart { target, task, strays } => {
                target.restart(task.as_deref(), strays, &self.processes, execution).await
            }
            Work::StopAllocation(stop) => stop.apply(&self.processes, execution).await,
            Work::Signal { allocation, tasks, signal } => {
                allocation::signal(allocation, tasks, *signal, execution).await
            }
            Work::RunJob(run) => run.apply(execution).await,
            Work::FleetDoctor(doctor) => doctor.apply(execution).await,
            Work::StopJob { stop, strays, node } => {
                stop.apply(strays, node.as_ref(), execution).await
            }
        }
    }
}

/// A process that cannot be read is not known to have ended.
fn is_alive(process: &Identity) -> bool {
    let has_ended = Pinned::open(process).and_then(|it| it.map_or(Ok(true), |it| it.has_exited()));
    !has_ended.unwrap_or(false)
}
