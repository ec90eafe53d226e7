//! Registering a job, and waiting until it runs or has failed.

use std::time::{Duration, Instant};

use super::CheckedJob;
use super::file::from_nomad;
use crate::client::{Client, ClientError, JobRef, Log};
use crate::diagnose::Report;
use crate::jobspec::{self, Diagnostic};
use crate::model::text::{count, shell_words};
use crate::model::{AgentKind, Problem, Reason, Rollout, RolloutState, UptimeTracker};
use crate::remedy::plan::Work;
use crate::remedy::{Abort, Ending, Execution, Plan};
use crate::wire::job::Level;

#[derive(Clone, Debug)]
pub struct JobRun {
    pub job: CheckedJob,
    pub agent: AgentKind,
    /// How long to wait for the job to run. `None`: not at all.
    pub wait: Option<Duration>,
}

/// What became of a job that was registered.
#[derive(Clone, Debug)]
pub struct RunResult {
    /// Public format: `outcome` in the JSON document of `job run`.
    pub state: &'static str,
    pub rollout: Rollout,
    /// The keys of the job file that Nomad has dropped.
    pub warnings: Vec<Diagnostic>,
}

impl JobRun {
    /// The plan goes into the audit log, so it has nothing of the job's content or variables.
    pub(in crate::remedy) fn plan(&self, report: &Report) -> Plan {
        let CheckedJob { file, namespace, id, .. } = &self.job;
        let words = ["job", "run", "--namespace", namespace, file];
        let mut plan = Plan::new(format!("Run job {id} in {namespace}"), words, report);
        plan.steps.push(format!("register job {id} from {file}"));
        plan.steps.extend(self.wait.map(|_| "wait until it runs or has failed".to_owned()));
        plan.work = Work::RunJob(self.clone());
        plan
    }

    pub(in crate::remedy) async fn apply(
        &self,
        execution: &mut Execution<'_>,
    ) -> Result<(), Abort> {
        let (client, name) = (execution.surveyor.client()?, self.job.reference());
        let before = client.job(name).await.map_err(Abort::unverified)?;
        let receipt = client.register_job(name.namespace, &self.job.json).await?;
        execution.outcome.changed = true;
        let job = client.job(name).await.map_err(Abort::unverified)?;
        let purged = "the job was purged as soon as it was registered";
        let job = job.ok_or_else(|| Problem::new(purged, "run it again"))?;
        let changed = before.is_none_or(|before| before.stopped || before.version != job.version);
        let warnings = self.lost_keys(&client).await.map_err(Abort::unverified)?;
        execution.outcome.changed = changed;

        let mut rollout = Rollout { version: job.version, job, ..Rollout::default() };
        let (state, result) = match self.wait {
            None => {
                let state = if changed { "registered" } else { "unchanged" };
                let note = format!("job {} version {} is {state}", name.id, rollout.version);
                ("registered", Ok(note))
            }
            Some(_) => {
                let watched = self.watch(&receipt.eval_id, &mut rollout, execution).await;
                conclude(&client, &rollout, changed, watched).await
            }
        };
        execution.outcome.details.job_run = Some(RunResult { state, rollout, warnings });
        result.map(|note| execution.note(note))
    }

    async fn lost_keys(&self, client: &Client) -> Result<Vec<Diagnostic>, ClientError> {
        let CheckedJob { json, file, may_lose_keys, .. } = &self.job;
        let stored =
            if *may_lose_keys { client.job_json(self.job.reference()).await? } else { None };
        let paths = stored.iter().flat_map(|stored| jobspec::ignored_keys(json, stored));
        let message =
            |path| format!("Nomad does not know {path}, and has registered the job without it");
        Ok(paths.map(|path| from_nomad(file, Level::Warning, &message(path))).collect())
    }

    /// Keeps `rollout` up to date until it has ended.
    async fn watch(
        &self,
        evaluation: &str,
        rollout: &mut Rollout,
        execution: &mut Execution<'_>,
    ) -> Result<(), Abort> {
        // A task that exits at once is reported as running first. Nomad's servers hear of it later.
        let settling = match self.agent {
            _ if !execution.outcome.changed => Duration::ZERO,
            AgentKind::Embedded => Duration::from_secs(1),
            AgentKind::Nomad => Duration::from_secs(2),
        };
        let (start, mut uptime) = (Instant::now(), UptimeTracker::default());
        let waits_for = async |execution: &mut Execution| {
            refresh(&execution.surveyor.client()?, evaluation, rollout).await?;
            let (ready, wanted) = rollout.tally();
            let tally = format!("job {}: {ready} of {wanted} running", rollout.job.id);
            let steady_for = uptime.observe(rollout, start.elapsed());
            Ok(match rollout.state() {
                RolloutState::UnderWay(reason) => Some(format!("{tally}; {}", reason.text)),
                RolloutState::Running if steady_for < settling => Some(tally),
                _ => None,
            })
        };
        execution.poll(self.wait, waits_for).await
    }
}

async fn refresh(
    client: &Client,
    evaluation: &str,
    rollout: &mut Rollout,
) -> Result<(), ClientError> {
    let job = JobRef::from(&rollout.job);
    // The evaluation is read first: once it is over, the allocations that it placed are listed.
    // One that Nomad has collected is over too.
    if !evaluation.is_empty() {
        rollout.evaluation = client.evaluation(evaluation).await?.unwrap_or_default();
    }
    // Likewise, once the deployment has failed, the allocation that says why is listed.
    rollout.deployment = client.deployment(job).await?;
    rollout.allocations = client.job_allocations(job).await?;
    match client.job(job).await? {
        Some(job) => rollout.job = job,
        None => rollout.job.stopped = true,
    }
    Ok(())
}

/// The state for [`RunResult`], and the sentence or the failure that reports it.
async fn conclude(
    client: &Client,
    rollout: &Rollout,
    changed: bool,
    watched: Result<(), Abort>,
) -> (&'static str, Result<String, Abort>) {
    let Rollout { job, version, .. } = rollout;
    let subject = format!("job {} version {version}", job.id);
    let allocations = count(rollout.tally().0, "allocation");
    let is = if changed { "is" } else { "is unchanged, and" };
    if let Err(abort) = watched {
        return match rollout.state() {
            RolloutState::UnderWay(why) => ("waiting", Err(with_stderr(client, abort, &why).await)),
            _ => ("waiting", Err(abort)),
        };
    }
    match rollout.state() {
        RolloutState::Failed(reason) => {
            let status = ["opsctl", "job", "status", "--namespace", &job.namespace, &job.id];
            let message = format!("{subject} has failed: {}", reason.text);
            let abort =
                Abort::new(Ending::Failed, message, format!("see `{}`", shell_words(&status)));
            ("failed", Err(with_stderr(client, abort, &reason).await))
        }
        RolloutState::Unplaced(reason) | RolloutState::UnderWay(reason) => {
            let message = format!("{subject} cannot be placed now: {}", reason.text);
            let hint = "it stays registered and starts once it fits; or change it, or stop it";
            ("unplaced", Err(Abort::new(Ending::GaveUp, message, hint)))
        }
        RolloutState::Registered => ("registered", Ok(format!("{subject} {is} registered"))),
        RolloutState::Running => ("running", Ok(format!("{subject} {is} running: {allocations}"))),
        RolloutState::Complete => {
            ("complete", Ok(format!("{subject} {is} complete: {allocations}")))
        }
        RolloutState::AwaitsPromotion => {
            ("awaits_promotion", Ok(format!("the canaries of {subject} run, and await promotion")))
        }
    }
}

/// Adds the end of the failed task's stderr, if it can be read: that usually says why it failed.
async fn with_stderr(client: &Client, Abort(ending, mut problem): Abort, reason: &Reason) -> Abort {
    if let Some((allocation, task)) = &reason.culprit {
        let tail = client.log_tail(Log { allocation, task, stderr: true }, 5, 2000).await;
        for line in String::from_utf8_lossy(&tail.unwrap_or_default()).lines() {
            problem.message += &format!("\n  stderr: {line}");
        }
        let words = ["opsctl", "alloc", "logs", "--stderr", "--task", task, allocation.short()];
        problem.hint = format!("the job stays registered; see `{}`", shell_words(&words));
    }
    Abort(ending, problem)
}
