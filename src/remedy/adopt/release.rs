//! Ending the supervision of a process, and not the process.

use super::PATIENCE;
use crate::attribute::{Analysis, Supervision, TaskRef};
use crate::client::JobRef;
use crate::diagnose::Report;
use crate::executor::stand_in;
use crate::model::{Allocation, Identity, Observation, Problem, Process, RunId};
use crate::os::Pinned;
use crate::remedy::is_alive;
use crate::remedy::plan::Work;
use crate::remedy::{Acting, Plan, Refusal, Stop, Target, Touched};

#[derive(Clone, Debug)]
pub struct Release {
    process: Identity,
    /// The stand-in or the executor, whose end completes it.
    keeper: Identity,
    by: Means,
}

#[derive(Clone, Debug)]
enum Means {
    Job { namespace: String, id: String },
    Run(RunId),
}

/// The allocation of the job that has adopted this process.
pub fn adoption_of<'a>(observation: &'a Observation, process: &Process) -> Option<&'a Allocation> {
    observation.listed().iter().find(|it| it.is_wanted() && it.has_adopted(&process.identity))
}

pub fn plan_release(
    target: &Target,
    analysis: &Analysis,
    report: &Report,
) -> Result<Plan, Refusal> {
    let process = target.resolve(analysis, report)?;
    let pid = process.pid();
    let mut plan = Plan::new(format!("Release pid {pid}"), target.words("release"), report);
    let identity = |pid| Some(analysis.process(pid?)?.identity);
    let run =
        analysis.attribution.run_of(pid).filter(|run| run.supervision == Supervision::Supervised);
    let (keeper, by) = match (adoption_of(&analysis.observation, process), run) {
        (Some(allocation), _) => {
            let stand_in = allocation.tasks.iter().find_map(|task| {
                analysis.attribution.current(&TaskRef::of(allocation, task))?.main
            });
            plan.steps.push(format!(
                "tell the stand-in to let go, then stop and purge the job {}",
                allocation.job
            ));
            plan.follows.push("its output keeps working. If it was an orphan, it is one again, to `reap --all` too".to_owned());
            (
                identity(stand_in),
                Means::Job { namespace: allocation.namespace.clone(), id: allocation.job.clone() },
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
            (identity(run.executor), Means::Run(run.id.clone()))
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
    // A stand-in that started after the word to let go would take the stop for an order to kill.
    let keeper = keeper.ok_or_else(|| {
        Refusal::forbidden("its stand-in is not running just now", "try again in a moment")
    })?;
    plan.processes.push(Touched::of(&analysis.observation, process));
    plan.work = Work::Release(Release { process: process.identity, keeper, by });
    Ok(plan)
}

impl Release {
    pub(in crate::remedy) async fn apply(&self, acting: &mut Acting<'_>) -> Result<(), Stop> {
        let client = acting.surveyor.client()?;
        match &self.by {
            Means::Run(run) => client.release_run(run).await?,
            Means::Job { namespace, id } => {
                let told = Pinned::open(&self.keeper).and_then(|pinned| {
                    let pinned = pinned.filter(|it| !it.has_exited().unwrap_or(true));
                    pinned.ok_or(std::io::ErrorKind::NotFound)?.signal(stand_in::RELEASE)
                });
                told.map_err(|error| {
                    Problem::new(
                        format!("cannot reach the stand-in, pid {}: {error}", self.keeper.pid),
                        format!("try again, as {}", crate::os::PLATFORM.superuser()),
                    )
                })?;
                // From here on a stop leaves the process alone, so the job must go: rerun on failure.
                acting.outcome.changed = true;
                client.stop_job(JobRef { namespace, id }, true).await?;
            }
        }
        acting.outcome.changed = true;
        let waits_for = async |_: &mut Acting| {
            Ok(is_alive(&self.keeper)
                .then(|| format!("waiting for pid {} to leave", self.keeper.pid)))
        };
        acting.until(PATIENCE, waits_for).await?;
        if !is_alive(&self.process) {
            return Err(Problem::new(
                format!("pid {} has ended", self.process.pid),
                "see its task's events and logs",
            )
            .into());
        }
        acting.outcome.notes.push(format!("pid {} runs on, unsupervised", self.process.pid));
        Ok(())
    }
}
