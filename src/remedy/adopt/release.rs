//! Ending the supervision of a process while leaving it running.

use super::TIMEOUT;
use crate::attribute::{Analysis, Supervision};
use crate::client::JobRef;
use crate::diagnose::Report;
use crate::executor::stand_in;
use crate::model::{Allocation, Identity, Problem, Process, RunId, TaskRef};
use crate::os::{self, Pinned};
use crate::remedy::plan::Work;
use crate::remedy::{Abort, Execution, Plan, ProcessSummary, ProcessTarget, Refusal, is_alive};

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
pub(in crate::remedy) fn adoption_of<'a>(
    analysis: &'a Analysis,
    process: &Process,
) -> Option<&'a Allocation> {
    let mut allocations = analysis.observation.listed().iter();
    allocations.find(|it| it.is_wanted() && it.has_adopted(&process.identity))
}

pub(in crate::remedy) fn plan_release(
    target: &ProcessTarget,
    report: &Report,
) -> Result<Plan, Refusal> {
    let (analysis, (process, words)) = (&report.analysis, target.resolve(report)?);
    let pid = process.pid();
    let words = ["release".to_owned()].into_iter().chain(words);
    let mut plan = Plan::new(format!("Release pid {pid}"), words, report);
    let run =
        analysis.attribution.run_of(pid).filter(|run| run.supervision == Supervision::Supervised);
    let (supervisor, by) = match (adoption_of(analysis, process), run) {
        (Some(allocation), _) => {
            let stand_in = allocation.tasks.iter().find_map(|task| {
                analysis.attribution.current(&TaskRef::of(allocation, task))?.main
            });
            let (namespace, id) = (allocation.namespace.clone(), allocation.job.clone());
            plan.steps
                .push(format!("tell the stand-in to let go, then stop and purge the job {id}"));
            plan.follows.push("its output keeps working. If it was an orphan, it is one again, and `reap --all` may end it".to_owned());
            (stand_in, Holder::Job { namespace, id })
        }
        (None, Some(run)) if run.standing.is_some() => {
            let name = analysis.name(run);
            plan.steps.push(format!("have the executor of run {} of {name} leave", run.id));
            plan.follows.push("its output keeps working. It shows as an orphan, and its slot stays blocked until it is adopted or ends".to_owned());
            if !analysis.observation.host.platform.is_linux() {
                plan.follows
                    .push("until it is adopted again, it ends if the agent stops".to_owned());
            }
            (run.executor, Holder::Run(run.id.clone()))
        }
        (None, Some(run)) => {
            return Err(Refusal::forbidden(
                format!("pid {pid} is part of {}, which was not adopted", analysis.name(run)),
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
    let supervisor =
        supervisor.and_then(|pid| Some(analysis.process(pid)?.identity)).ok_or_else(|| {
            Refusal::forbidden("its stand-in is not running just now", "try again in a moment")
        })?;
    plan.processes = ProcessSummary::of(analysis, [process]);
    plan.work = Work::Release(Release { process: process.identity, supervisor, by });
    Ok(plan)
}

impl Release {
    pub(in crate::remedy) async fn apply(
        &self,
        execution: &mut Execution<'_>,
    ) -> Result<(), Abort> {
        let client = execution.surveyor.client()?;
        let (pid, supervisor) = (self.process.pid, self.supervisor.pid);
        match &self.by {
            Holder::Run(run) => client.release_run(run).await?,
            Holder::Job { namespace, id } => {
                let told = Pinned::open(&self.supervisor).and_then(|pinned| {
                    let pinned = pinned.filter(|it| !it.has_exited().unwrap_or(true));
                    pinned.ok_or(std::io::ErrorKind::NotFound)?.signal(stand_in::RELEASE)
                });
                told.map_err(|error| {
                    let message = format!("cannot reach the stand-in, pid {supervisor}: {error}");
                    Problem::new(message, format!("try again, as {}", os::PLATFORM.superuser()))
                })?;
                // The stand-in has let go, which is a change even if the job cannot be stopped.
                execution.outcome.changed = true;
                client.stop_job(JobRef { namespace, id }, true).await?;
            }
        }
        execution.outcome.changed = true;
        let waits_for = async |_: &mut Execution| {
            Ok(is_alive(&self.supervisor).then(|| format!("waiting for pid {supervisor} to leave")))
        };
        execution.poll(TIMEOUT, waits_for).await?;
        if !is_alive(&self.process) {
            let hint = "see its task's events and logs";
            return Err(Problem::new(format!("pid {pid} has ended"), hint).into());
        }
        execution.note(format!("pid {pid} runs on, unsupervised"));
        Ok(())
    }
}
