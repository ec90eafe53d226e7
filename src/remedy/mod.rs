//! Every action that changes something. Each goes the same way: plan, confirm, record, act, verify.
//!
//! Planning changes nothing, and the caller asks for confirmation. [`Plan::apply`] does the rest.

mod adopt;
mod allocation;
mod at_risk;
mod audit;
mod audit_events;
mod drain;
mod driver;
mod execution;
mod fleet;
#[cfg(test)]
mod foreign_tests;
mod job;
mod leftovers;
mod name;
#[cfg(test)]
mod name_tests;
mod plan;
mod reap;
mod target;

pub use self::adopt::Adopt;
pub use self::allocation::{AllocationExec, AllocationTarget, DEFAULT_WAIT, ExecResult};
pub use self::audit::AuditLog;
pub use self::drain::DrainRequest;
pub use self::driver::{DriverPaths, DriverSite, DriverStatus};
use self::execution::{Abort, Execution, OnProgress, PollError};
pub use self::execution::{Measure, Progress};
pub use self::fleet::FleetDoctor;
pub use self::job::{
    CheckError, JobFile, JobRestart, JobRun, JobStop, RunResult, Submission, Wait,
};
pub use self::name::Name;
use self::plan::Work;
pub use self::plan::{Details, Ending, Outcome, Plan, ProcessSummary, Refusal, RefusalKind};
pub(crate) use self::reap::Decision;
pub use self::reap::{Heal, Jobs, Reap, Selection, names_stray};
pub use self::target::ProcessTarget;

use crate::diagnose::Report;
use crate::model::{Identity, Problem, Signal, Subject};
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
    Exec(AllocationExec),
    RunJob(JobRun),
    RestartJob(JobRestart),
    StopJob(JobStop),
    FleetDoctor(FleetDoctor),
    InstallDriver(Box<DriverSite>),
    UninstallDriver(Box<DriverSite>),
}

impl Action {
    /// The job's or task's name that it was given as its target.
    fn name(&self) -> Option<&Name> {
        match self {
            Self::Reap(Reap { selection: Selection::Named { name, .. }, .. })
            | Self::Adopt(Adopt { target: ProcessTarget::Name(name), .. }) => Some(name),
            _ => None,
        }
    }

    /// Whether the plan depends on more of the cluster than the report covers.
    pub fn needs_cluster(&self, report: &Report) -> bool {
        matches!(self, Self::Drain(_)) && report.agent.kind.is_some_and(|it| it.has_servers())
    }

    /// Reads what the plan needs from the cluster. What is not read, it reports as unknown.
    pub async fn read_cluster(&mut self, surveyor: &mut Surveyor, report: &Report) {
        if self.needs_cluster(report)
            && let (Self::Drain(drain), Ok(client)) = (self, surveyor.client())
        {
            drain.read_cluster(&client, report.observation()).await;
        }
    }

    pub fn plan(&self, report: &Report) -> Result<Plan, Refusal> {
        let mut plan = self.plan_steps(report)?;
        plan.about.extend(self.subject(&plan, report));
        Ok(plan)
    }

    /// `None` for `reap`, whose plan names each victim, and for an action on the whole node.
    fn subject(&self, plan: &Plan, report: &Report) -> Option<Subject> {
        match self {
            Self::Restart(target, task) | Self::Signal(target, task, _) => {
                Some(Subject::of(&target.allocation, task.as_deref()))
            }
            Self::StopAllocation(target) => Some(Subject::of(&target.allocation, None)),
            Self::Exec(exec) => Some(Subject::of(&exec.target.allocation, Some(&exec.task))),
            Self::RunJob(JobRun { submission, .. }) => {
                Some(Subject::of_job(submission.job().namespace, submission.job().id))
            }
            Self::RestartJob(restart) => Some(restart.subject()),
            Self::StopJob(stop) => Some(stop.subject()),
            Self::Adopt(_) | Self::Release(_) => {
                let run = report.analysis.attribution.run_of(plan.processes.first()?.pid)?;
                Some(report.analysis.subject(run))
            }
            Self::Reap(_) | Self::Drain(_) | Self::UndoDrain | Self::FleetDoctor(_) => None,
            Self::InstallDriver(_) | Self::UninstallDriver(_) => None,
        }
    }

    fn plan_steps(&self, report: &Report) -> Result<Plan, Refusal> {
        match self {
            Self::Reap(reap) => reap.plan(report),
            Self::Adopt(adopt) => adopt.plan(report),
            Self::Release(target) => adopt::plan_release(target, report),
            Self::Drain(drain) => drain.plan(report),
            Self::UndoDrain => drain::plan_undo(report),
            Self::Restart(target, task) => target.plan_restart(task.as_deref(), report),
            Self::StopAllocation(target) => Ok(target.plan_stop(report)),
            Self::Signal(target, task, signal) => {
                target.plan_signal(task.as_deref(), *signal, report)
            }
            Self::Exec(exec) => exec.plan(report),
            Self::RunJob(run) => run.plan(report),
            Self::RestartJob(restart) => restart.plan(report),
            Self::FleetDoctor(doctor) => Ok(doctor.plan(report)),
            Self::StopJob(stop) => Ok(stop.plan(report)),
            Self::InstallDriver(site) => site.plan_install(report),
            Self::UninstallDriver(site) => site.plan_uninstall(report),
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
            let settled = match self.plan(report) {
                Err(Refusal { kind: RefusalKind::Unknown(target), .. })
                    if audit.has_settled(&self, &target).map_err(unreadable)? =>
                {
                    target
                }
                planned => return planned.map(Some),
            };
            let Self::Reap(Reap { selection: Selection::Findings(ids), .. }) = &mut self else {
                return Ok(None);
            };
            ids.retain(|id| id.as_str() != settled);
            if ids.is_empty() {
                return Ok(None);
            }
        }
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
        let (mut entry, mut outcome) = (audit.entry(self), Outcome::default());
        if self.is_empty() {
            return Ok(outcome);
        }
        match entry.begin(self, progress).await {
            Err(problem) if entry.may_be_skipped(self) => {
                outcome.warnings.push(format!("this is not on record: {problem}"));
            }
            other => other?,
        }
        let mut execution = Execution { plan: self, surveyor, entry, progress, outcome };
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
        let is_job_run = matches!(self.work, Work::RunJob(_));
        let error = outcome.problem.as_ref().map(|it| if is_job_run { &withheld } else { it });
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
            Work::Restart(target, task) => target.restart(task.as_deref(), execution).await,
            Work::StopAllocation(target) => target.stop(execution).await,
            Work::Signal(target, task, signal) => {
                target.signal(task.as_deref(), *signal, execution).await
            }
            Work::Exec(exec) => exec.apply(execution).await,
            Work::RunJob(run) => run.apply(execution).await,
            Work::RestartJob(_) => job::restart::apply(execution).await,
            Work::FleetDoctor(doctor) => doctor.apply(execution).await,
            Work::StopJob(stop) => stop.apply(execution).await,
            Work::InstallDriver { site, agent, user } => site.install(*agent, *user, execution),
            Work::UninstallDriver(site) => site.uninstall(execution).await,
        }
    }
}

/// A process that cannot be read is not known to have ended.
fn is_alive(process: &Identity) -> bool {
    let has_ended = Pinned::open(process).and_then(|it| it.map_or(Ok(true), |it| it.has_exited()));
    !has_ended.unwrap_or(false)
}
