//! Setting a job going, and waiting to see what becomes of it.

use std::time::{Duration, Instant};

use super::Submission;
use crate::client::{Client, ClientError, JobRef, Log};
use crate::diagnose::Report;
use crate::jobspec::Diagnostic;
use crate::model::job::DEFAULT_NAMESPACE;
use crate::model::text::{count, shell_words};
use crate::model::{
    AgentKind, Allocation, CheckResult, CheckStatus, Problem, Reason, Rollout, RolloutState,
    UptimeTracker,
};
use crate::remedy::plan::Work;
use crate::remedy::{Abort, Ending, Execution, Plan, Refusal};

#[derive(Clone, Debug)]
pub struct JobRun {
    pub submission: Submission,
    pub agent: AgentKind,
    pub wait: Wait,
}

/// What to wait for, and for how long at most.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Wait {
    No,
    Running(Duration),
    /// A deployment's verdict, or the end of batch work.
    Outcome(Option<Duration>),
}

impl Wait {
    fn judge(self, rollout: &Rollout) -> RolloutState {
        if matches!(self, Self::Outcome(_)) { rollout.outcome() } else { rollout.state() }
    }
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
    pub(in crate::remedy) fn plan(&self, report: &Report) -> Result<Plan, Refusal> {
        let mut plan = self.submission.plan(self.agent, report)?;
        plan.steps.extend(match self.wait {
            Wait::No => None,
            Wait::Running(_) => Some("wait until it runs or has failed".to_owned()),
            Wait::Outcome(_) => {
                Some("wait until it is healthy, has finished or has failed".to_owned())
            }
        });
        plan.work = Work::RunJob(self.clone());
        Ok(plan)
    }

    pub(in crate::remedy) async fn apply(
        &self,
        execution: &mut Execution<'_>,
    ) -> Result<(), Abort> {
        let (client, name) = (execution.surveyor.client()?, self.submission.job());
        let before = client.job(name).await.map_err(Abort::unverified)?;
        let submitted = self.submission.submit(&client, execution).await?;
        let job =
            client.job(JobRef { id: &submitted.id, ..name }).await.map_err(Abort::unverified)?;
        let purged = "the job was purged as soon as it was registered";
        let job = job.ok_or_else(|| Problem::new(purged, "run it again"))?;
        let before = before.filter(|before| before.id == job.id);
        let changed = before.as_ref().is_none_or(|it| it.stopped || it.version != job.version);
        let warnings = self.submission.lost_keys(&client).await.map_err(Abort::unverified)?;
        execution.outcome.changed = changed;

        let mut rollout = Rollout { version: job.version, job, ..Rollout::default() };
        // A version that fails at once can have been reverted already.
        if let Some(next) = before.map(|it| it.version + 1).filter(|it| *it < rollout.version)
            && let Ok(Some(first)) = client.deployment_of((&rollout.job).into(), next).await
            && first.status == "failed"
        {
            rollout.version = next;
        }
        let (state, result) = match self.wait {
            Wait::No => {
                let state = if changed { "registered" } else { "unchanged" };
                let note = format!("job {} version {} is {state}", submitted.id, rollout.version);
                ("registered", Ok(note))
            }
            _ => {
                let watched = self.watch(&submitted.evaluation, &mut rollout, execution).await;
                conclude(&client, &rollout, self.wait, changed, watched).await
            }
        };
        execution.outcome.details.job_run = Some(RunResult { state, rollout, warnings });
        result.map(|note| execution.note(note))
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
            let client = execution.surveyor.client()?;
            refresh(&client, evaluation, rollout).await?;
            let has_succeeded = rollout.is_healthy() == Some(true);
            if has_succeeded {
                rollout.failing_checks.clear();
            }
            if has_succeeded
                || matches!(self.wait, Wait::Outcome(_)) && rollout.own_deployment().is_some()
            {
                note_failing_checks(&client, rollout).await;
            }
            let (ready, wanted) = rollout.tally();
            let tally = format!("job {}: {ready} of {wanted} running", rollout.job.id);
            let steady_for = uptime.observe(rollout, start.elapsed());
            let is_settled = steady_for >= settling;
            Ok(match self.wait.judge(rollout) {
                RolloutState::UnderWay(reason) => Some(format!("{tally}; {}", reason.text)),
                RolloutState::Running if !is_settled => Some(tally),
                _ => None,
            })
        };
        let limit = match self.wait {
            Wait::No => Some(Duration::ZERO),
            Wait::Running(limit) => Some(limit),
            Wait::Outcome(limit) => limit,
        };
        execution.poll(limit, waits_for).await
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
    let now = client.job(job).await?;
    // The job may have a later version because this one has failed and been reverted.
    if now.as_ref().is_some_and(|now| now.version != rollout.version && !now.stopped) {
        rollout.deployment = client.deployment_of(job, rollout.version).await.ok().flatten();
        rollout.allocations = client.job_allocations(job).await?;
    }
    match now {
        Some(job) => rollout.job = job,
        None => rollout.job.stopped = true,
    }
    Ok(())
}

/// The state for [`RunResult`], and the sentence or the failure that reports it.
async fn conclude(
    client: &Client,
    rollout: &Rollout,
    wait: Wait,
    changed: bool,
    watched: Result<(), Abort>,
) -> (&'static str, Result<String, Abort>) {
    let Rollout { job, version, .. } = rollout;
    let subject = format!("job {} version {version}", job.id);
    let allocations = count(rollout.tally().0, "allocation");
    let is = if changed { "is" } else { "is unchanged, and" };
    let command = |verb| match &*job.namespace {
        DEFAULT_NAMESPACE => shell_words(&["opsctl", "job", verb, &job.id]),
        namespace => shell_words(&["opsctl", "job", verb, "--namespace", namespace, &job.id]),
    };
    let again =
        (!changed && job.has_ended()).then(|| format!("; `{}` runs it again", command("restart")));
    let again = again.unwrap_or_default();
    if let Err(abort) = watched {
        return match wait.judge(rollout) {
            RolloutState::UnderWay(why) => ("waiting", Err(with_stderr(client, abort, &why).await)),
            _ => ("waiting", Err(abort)),
        };
    }
    // Only the outcome says that a failed version has been rolled back.
    match if rollout.is_healthy() == Some(false) { rollout.outcome() } else { wait.judge(rollout) }
    {
        RolloutState::Failed(reason) => {
            let is_unsaid =
                |check: &&CheckResult| !reason.text.contains(&format!("{:?}", check.name));
            let checks = rollout.failing_checks.iter().filter(is_unsaid);
            let checks: String = checks.map(|check| format!("\n  check {check}")).collect();
            let message = format!("{subject} has failed: {}{checks}", reason.text);
            let abort = Abort::new(Ending::Failed, message, format!("see `{}`", command("status")));
            let Abort(ending, mut problem) = with_stderr(client, abort, &reason).await;
            problem.hint += &again;
            ("failed", Err(Abort(ending, problem)))
        }
        RolloutState::Unplaced(reason) | RolloutState::UnderWay(reason) => {
            let message = format!("{subject} cannot be placed now: {}", reason.text);
            let hint = "it starts once it fits, unless `auto_revert` takes it back first; or change it, or stop it";
            ("unplaced", Err(Abort::new(Ending::GaveUp, message, hint)))
        }
        RolloutState::Registered => {
            let next = Some(&job.description).filter(|it| job.is_periodic && !it.is_empty());
            let next = next.map(|it| format!("; {it}")).unwrap_or_default();
            ("registered", Ok(format!("{subject} {is} registered{next}")))
        }
        RolloutState::Running => {
            let health = match (rollout.own_deployment(), rollout.is_healthy()) {
                (Some(_), None) => " (not yet healthy; --wait waits for that)",
                (_, Some(true)) => ", and its deployment has succeeded",
                _ => "",
            };
            let failing = rollout
                .failing_checks
                .first()
                .map(|it| format!(", but now it fails the check {it}"));
            let health = health.to_owned() + &failing.unwrap_or_default();
            ("running", Ok(format!("{subject} {is} running: {allocations}{health}")))
        }
        RolloutState::Complete => {
            ("complete", Ok(format!("{subject} {is} complete: {allocations}{again}")))
        }
        RolloutState::AwaitsPromotion => {
            ("awaits_promotion", Ok(format!("the canaries of {subject} run, and await promotion")))
        }
    }
}

/// Of the first allocation that has any. They only add to a message, so an error is left out.
async fn note_failing_checks(client: &Client, rollout: &mut Rollout) {
    let is_own = |it: &&Allocation| it.job_version == rollout.version && it.is_wanted();
    for allocation in rollout.allocations.iter().filter(is_own).take(10) {
        let mut checks = client.checks(&allocation.id).await.unwrap_or_default();
        checks.retain(|it| it.status == CheckStatus::Failure && !it.is_optional);
        if !checks.is_empty() {
            rollout.failing_checks = checks;
            return;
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
