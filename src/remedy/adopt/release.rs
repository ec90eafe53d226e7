//! Ending the supervision of a process while leaving it running.

use super::TIMEOUT;
use crate::attribute::{Analysis, Supervision, TaskRef};
use crate::client::JobRef;
use crate::diagnose::Report;
use crate::executor::stand_in;
use crate::model::{Allocation, Identity, Observation, Problem, Process, RunId};
use crate::os::Pinned;
use crate::remedy::is_alive;
use crate::remedy::plan::Work;
use crate::remedy::{Abort, Execution, Plan, ProcessSummary, ProcessTarget, Refusal};

#[derive(Clone, Debug)]
pub(in crate::remedy) struct Release {
    process: Identity,
    /// The stand-in or the executor, whose exit completes the release.
    supervisor: Identity,
    by: Holder,
}

#[derive(Clone, Debug)]
enum Holder {
    Job { namespace: String, id: String },
    Run(RunId),
}

/// The allocation of the job that has adopted this process.
pub(super) fn adoption_of<'a>(
    observation: &'a Observation,
    process: &Process,
) -> Option<&'a Allocation> {
    observation.listed().iter().find(|it| it.is_wanted() && it.has_adopted(&process.identity))
}

pub(in crate::remedy) fn plan_release(
    target: &ProcessTarget,
    analysis: &Analysis,
    report: &Report,
) -> Result<Plan, Refusal> {
    let process = target.resolve(analysis, report)?;
    let pid = process.pid();
    let mut plan = Plan::new(format!("Release pid {pid}"), target.words("release"), report);
    let identity = |pid| Some(analysis.process(pid?)?.identity);
    let run =
        analysis.attribution.run_of(pid).filter(|run| run.supervision == Supervision::Supervised);
    let (supervisor, by) = match (adoption_of(&analysis.observation, process), run) {
        (Some(allocation), _) => {
            let stand_in = allocation.tasks.iter().find_map(|task| {
                analysis.attribution.current(&TaskRef::of(allocation, task))?.main
            });
            plan.steps.push(format!(
                "tell the stand-in to let go, then stop and purge the job {}",
                allocation.job
            ));
            plan.follows.push("its output keeps working. If it was an orphan, it is one again, and `reap --all` may end it".to_owned());
            (
                identity(stand_in),
                Holder::Job { namespace: allocation.namespace.clone(), id: allocation.job.clone() },
            )
        }
        (None, Some(run)) if run.standing.is_some() => {
            plan.steps.push(format!(
                "have the executor of run {} of {} leave",
                run.id,
                analysis.name(run)
            ));
            plan.follows.push("its output keeps working. It shows as an orphan, and its slot stays blocked until it is adopted or ends".to_owned());
            if !analysis.observation.host.platform.is_linux() {
                plan.follows
                    .push("until it is adopted again, it ends if the agent stops".to_owned());
            }
            (identity(run.executor), Holder::Run(run.id.clone()))
        }
        (None, Some(run)) => {
            let message =
                format!("pid {pid} is part of {}, which was not adopted", analysis.name(run));
            return Err(Refusal::forbidden(
                message,
                "Nomad cannot let go of a task that it started",
            ));
        }
        (None, None) if !report.is_complete() => return Err(Refusal::blind(report)),
        (None, None) => {
            plan.left_alone.push(format!("pid {pid} is not supervised"));
            return Ok(plan);
        }
    };
    // A stand-in that starts later misses the release signal, and would kill the process on stop.
    let supervisor = supervisor.ok_or_else(|| {
        Refusal::forbidden("its stand-in is not running just now", "try again in a moment")
    })?;
    plan.processes.push(ProcessSummary::of(&analysis.observation, process));
    plan.work = Work::Release(Release { process: process.identity, supervisor, by });
    Ok(plan)
}

impl Release {
    pub(in crate::remedy) async fn apply(
        &self,
        execution: &mut Execution<'_>,
    ) -> Result<(), Abort> {
        let client = execution.surveyor.client()?;
        match &self.by {
            Holder::Run(run) => client.release_run(run).await?,
            Holder::Job { namespace, id } => {
                let told = Pinned::open(&self.supervisor).and_then(|pinned| {
                    let pinned = pinned.filter(|it| !it.has_exited().unwrap_or(true));
                    pinned.ok_or(std::io::ErrorKind::NotFound)?.signal(stand_in::RELEASE)
                });
                told.map_err(|error| {
                    Problem::new(
                        format!("cannot reach the stand-in, pid {}: {error}", self.supervisor.pid),
                        format!("try again, as {}", crate::os::PLATFORM.superuser()),
                    )
                })?;
                // From here on a stop leaves the process alone, so the job must go: rerun on failure.
                execution.outcome.changed = true;
                client.stop_job(JobRef { namespace, id }, true).await?;
            }
        }
        execution.outcome.changed = true;
        let waits_for = async |_: &mut Execution| {
            Ok(is_alive(&self.supervisor)
                .then(|| format!("waiting for pid {} to leave", self.supervisor.pid)))
        };
        execution.poll(TIMEOUT, waits_for).await?;
        if !is_alive(&self.process) {
            return Err(Problem::new(
                format!("pid {} has ended", self.process.pid),
                "see its task's events and logs",
            )
            .into());
        }
        execution.outcome.notes.push(format!("pid {} runs on, unsupervised", self.process.pid));
        Ok(())
    }
}
