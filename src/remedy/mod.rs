//! Repairs. Every one goes the same way: plan, confirm, record, act, verify.
//!
//! Planning changes nothing, and confirming is the caller's. [`Plan::apply`] does the rest.

mod acting;
mod adopt;
mod allocation;
mod at_risk;
mod audit;
mod drain;
#[cfg(test)]
mod foreign_tests;
mod job;
mod leftovers;
mod plan;
mod reap;
mod target;

use self::acting::{Acting, Stop};
pub use self::adopt::Adopt;
use self::allocation::AllocationStop;
pub use self::allocation::Subject;
pub use self::audit::AuditLog;
pub use self::drain::Drain;
pub use self::job::JobStop;
use self::plan::Work;
pub use self::plan::{Ending, Outcome, Plan, Refusal, RefusalKind, Touched};
pub use self::reap::{Reap, Selection};
pub use self::target::Target;

use crate::diagnose::Report;
use crate::model::{AgentKind, Identity, Problem};
use crate::os::Pinned;
use crate::survey::Surveyor;

/// What the operator asks for.
#[derive(Clone, Debug)]
pub enum Action {
    Reap(Reap),
    Adopt(Adopt),
    Release(Target),
    Drain(Drain),
    UndoDrain,
    /// One task, or all that run.
    Restart(Subject, Option<String>),
    Stop(Subject),
    StopJob(JobStop),
}

/// Told what an action is doing or waiting for now. The same line may come many times; what
/// follows a semicolon in it is a clock.
pub type Progress<'a> = &'a dyn Fn(&str);

impl Action {
    /// Whether the plan depends on more of the cluster than the report covers.
    pub fn needs_cluster(&self, report: &Report) -> bool {
        matches!(self, Self::Drain(_)) && report.agent.kind == Some(AgentKind::Nomad)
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
            Self::Stop(subject) => Ok(AllocationStop::plan(subject, report)),
            Self::StopJob(stop) => Ok(stop.plan(report)),
        }
    }

    /// The same action for its other targets, if it has any.
    pub fn without(mut self, target: &str) -> Option<Self> {
        let Self::Reap(Reap { selection: Selection::Findings(ids), .. }) = &mut self else {
            return None;
        };
        ids.retain(|id| id.as_str() != target);
        (!ids.is_empty()).then_some(self)
    }
}

impl Plan {
    /// Nothing happens unless it is on record first. The world may have changed since the plan
    /// was shown, so each action checks it again, and may do less, but never more.
    pub async fn apply(
        &self,
        surveyor: &mut Surveyor,
        audit: &AuditLog,
        progress: Progress<'_>,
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
        let mut acting = Acting { surveyor, entry, progress, outcome };
        let ended = self.act(&mut acting).await;
        let Acting { mut entry, mut outcome, .. } = acting;
        if let Err(Stop(ending, problem)) = ended {
            // A refusal promises that nothing has changed.
            outcome.ending =
                if ending == Ending::Refused && outcome.changed { Ending::Failed } else { ending };
            outcome.problem = Some(problem);
        }
        if let Err(problem) = entry.end(&outcome) {
            outcome.warnings.push(problem.message);
        }
        Ok(outcome)
    }

    async fn act(&self, acting: &mut Acting<'_>) -> Result<(), Stop> {
        match &self.work {
            Work::Nothing => Ok(()),
            Work::Reap(victims) => reap::apply(victims, acting).await,
            Work::Return { run, main, replace } => {
                adopt::take_back(run, main, *replace, acting).await
            }
            Work::Adopt(adoption) => adoption.apply(acting).await,
            Work::Release(release) => release.apply(acting).await,
            Work::Drain(drain) => drain::apply(drain, acting).await,
            Work::UndoDrain(node) => drain::undo(node, acting).await,
            Work::Restart { target, task, strays } => {
                target.restart(task.as_deref(), strays, &self.processes, acting).await
            }
            Work::Stop(stop) => stop.apply(&self.processes, acting).await,
            Work::StopJob { stop, strays, node } => stop.apply(strays, node.as_ref(), acting).await,
        }
    }
}

/// A process that cannot be read is not known to have ended.
fn is_alive(process: &Identity) -> bool {
    let has_ended = Pinned::open(process).and_then(|it| it.map_or(Ok(true), |it| it.has_exited()));
    !has_ended.unwrap_or(false)
}
