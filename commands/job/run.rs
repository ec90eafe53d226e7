use std::time::{Duration, Instant};

use opsctl::client::{ClientError, Log};
use opsctl::jobspec;
use opsctl::model::text::{count, shell_words};
use opsctl::model::{AgentKind, JobStatus, Reason, Rollout, Stage, Steadiness};
use opsctl::wire::job::Level;
use serde_json::{Value, json};

use super::file::{Checked, Files, JobFile, show_warnings};
use super::reference;
use crate::commands::session::{Look, Session, Waiting, describe, not_done};
use crate::commands::{Context, Exit, Failure, Outcome};

/// Start a job or update it, and wait until it runs or has failed
///
/// It does not ask, and keeps no audit record. A job that is unchanged changes nothing. Exits 7 if
/// an allocation fails, 6 if the job does not fit or the time is up, and 64 if the file is not
/// valid.
#[derive(clap::Args)]
pub struct Args {
    #[command(flatten)]
    file: JobFile,

    #[command(flatten)]
    waiting: Waiting,

    /// Has no effect: this command never asks
    #[arg(long, short)]
    yes: bool,
}

pub async fn run(args: Args, context: &Context) -> Outcome {
    context.may_act()?;
    let files = args.file.read()?;
    let session = Session::open(context).await?;
    let mut details = json!({
        "changed": false, "outcome": null, "job": null, "allocations": [], "diagnostics": [],
    });
    let result = submit(&session, &files, &args.waiting, &mut details).await;
    session.conclude(details, result)
}

/// Fills in `details` as it goes, so that a failure still reports what was done before it.
async fn submit(
    session: &Session,
    files: &Files,
    waiting: &Waiting,
    details: &mut Value,
) -> Result<String, Failure> {
    let Session { client, console, .. } = session;
    let mut checked = files.check(session).await.map_err(|unfit| {
        let (diagnostics, failure) = unfit.into_parts();
        show_warnings(*console, &diagnostics);
        details["diagnostics"] = json!(diagnostics);
        failure
    })?;
    let before = client.job(checked.reference()).await?;
    let receipt = client.register_job(&checked.namespace, &checked.json).await.map_err(not_done)?;
    details["changed"] = true.into();
    let job = client.job(checked.reference()).await?.ok_or_else(|| {
        Failure::new(
            Exit::Failed,
            "the job was purged as soon as it was registered",
            "run it again",
        )
    })?;
    let changed = before.is_none_or(|before| before.stopped || before.version != job.version);
    warn_of_lost_keys(session, files, &mut checked).await?;
    show_warnings(*console, &checked.warnings);
    details["changed"] = changed.into();
    details["diagnostics"] = json!(checked.warnings);
    details["job"] = json!(job);

    let subject = format!("job {} version {}", job.id, job.version);
    if waiting.detach {
        details["outcome"] = "registered".into();
        return Ok(format!("{subject} is {}", if changed { "registered" } else { "unchanged" }));
    }
    let mut rollout = Rollout { version: job.version, job, ..Rollout::default() };
    let watched = watch(session, waiting, &receipt.eval_id, changed, &mut rollout).await;
    details["job"] = json!(rollout.job);
    details["allocations"] = rollout.current().into_iter().map(describe).collect();

    let allocations = count(rollout.tally().0, "allocation");
    let is = if changed { "is" } else { "is unchanged, and" };
    let (outcome, result) = match (watched, rollout.stage()) {
        (Err(failure), Stage::UnderWay(reason)) => {
            ("waiting", Err(with_stderr(session, failure, &reason).await))
        }
        (Err(failure), _) => ("waiting", Err(failure)),
        (Ok(()), Stage::Failed(reason)) => {
            let message = format!("{subject} has failed: {}", reason.text);
            let failure = Failure::new(Exit::Failed, message, status_hint(&rollout.job));
            ("failed", Err(with_stderr(session, failure, &reason).await))
        }
        (Ok(()), Stage::Unplaced(reason) | Stage::UnderWay(reason)) => {
            let message = format!("{subject} cannot be placed now: {}", reason.text);
            let hint = "it stays registered and starts once it fits; or change it, or stop it";
            ("unplaced", Err(Failure::new(Exit::GaveUp, message, hint)))
        }
        (Ok(()), Stage::Registered) => ("registered", Ok(format!("{subject} {is} registered"))),
        (Ok(()), Stage::Running) => {
            ("running", Ok(format!("{subject} {is} running: {allocations}")))
        }
        (Ok(()), Stage::Complete) => {
            ("complete", Ok(format!("{subject} {is} complete: {allocations}")))
        }
        (Ok(()), Stage::AwaitsPromotion) => {
            ("awaits_promotion", Ok(format!("the canaries of {subject} run, and await promotion")))
        }
    };
    details["outcome"] = outcome.into();
    result
}

async fn warn_of_lost_keys(
    session: &Session,
    files: &Files,
    job: &mut Checked,
) -> Result<(), Failure> {
    if job.may_lose_keys
        && let Some(stored) = session.client.job_json(job.reference()).await?
    {
        for path in jobspec::ignored_keys(&job.json, &stored) {
            let words =
                format!("Nomad does not know {path}, and has registered the job without it");
            job.warnings.push(files.said(Level::Warning, &words));
        }
    }
    Ok(())
}

/// Keeps `rollout` up to date until it has come to an end.
async fn watch(
    session: &Session,
    waiting: &Waiting,
    evaluation: &str,
    changed: bool,
    rollout: &mut Rollout,
) -> Result<(), Failure> {
    // A task that exits at once is reported as running first. Nomad's servers hear of it later.
    let settling = match session.agent.kind {
        _ if !changed => Duration::ZERO,
        AgentKind::Embedded => Duration::from_secs(1),
        AgentKind::Nomad => Duration::from_secs(2),
    };
    let (start, mut steadiness) = (Instant::now(), Steadiness::default());
    let look = async || {
        refresh(session, evaluation, rollout).await?;
        let (ready, wanted) = rollout.tally();
        let progress = format!("job {}: {ready} of {wanted} running", rollout.job.id);
        let steady_for = steadiness.observe(rollout, start.elapsed());
        Ok(match rollout.stage() {
            Stage::UnderWay(reason) => Look::Waiting(format!("{progress}; {}", reason.text)),
            Stage::Running if steady_for < settling => Look::Waiting(progress),
            _ => Look::Done(()),
        })
    };
    waiting.until(session.console, look).await
}

async fn refresh(
    session: &Session,
    evaluation: &str,
    rollout: &mut Rollout,
) -> Result<(), ClientError> {
    let client = &session.client;
    // The evaluation comes first: once it is over, the allocations that it placed are listed.
    if !evaluation.is_empty() {
        rollout.evaluation = client.evaluation(evaluation).await?.unwrap_or_default();
    }
    // So does the deployment: once it has failed, the allocation that says why is listed too.
    rollout.deployment = client.deployment(reference(&rollout.job)).await?;
    rollout.allocations = client.job_allocations(reference(&rollout.job)).await?;
    match client.job(reference(&rollout.job)).await? {
        Some(job) => rollout.job = job,
        None => rollout.job.stopped = true,
    }
    Ok(())
}

fn status_hint(job: &JobStatus) -> String {
    let words = ["opsctl", "job", "status", "--namespace", &job.namespace, &job.id];
    format!("see `{}`", shell_words(&words))
}

/// Adds the last words of the task that went wrong: they usually say why.
async fn with_stderr(session: &Session, mut failure: Failure, reason: &Reason) -> Failure {
    let Some((allocation, task)) = &reason.culprit else { return failure };
    let log = Log { allocation, task, stderr: true };
    let tail = session.client.log_tail(log, 5, 2000).await.unwrap_or_default();
    for line in String::from_utf8_lossy(&tail).lines() {
        failure.problem.message += &format!("\n  stderr: {line}");
    }
    let words = ["opsctl", "alloc", "logs", "--stderr", "--task", task, allocation.short()];
    failure.problem.hint = format!("the job stays registered; see `{}`", shell_words(&words));
    failure
}
