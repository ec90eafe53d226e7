use opsctl::remedy::{Action, JobRun};
use serde_json::{Value, json};

use super::describe;
use super::file::{FileArgs, explain, show_warnings};
use crate::commands::action::{Attempt, unsurveyed};
use crate::commands::document::Document;
use crate::commands::waiting::WaitArgs;
use crate::commands::{CommandResult, Context};

/// Start a job or update it, and wait until it runs or has failed
///
/// It does not ask. A job that is unchanged changes nothing. Exits 7 if an allocation fails, 6 if
/// the job does not fit or the time is up, and 64 if the file is not valid.
#[derive(clap::Args)]
pub(crate) struct Args {
    #[command(flatten)]
    file: FileArgs,

    #[command(flatten)]
    waiting: WaitArgs,

    /// Has no effect: this command never asks
    #[arg(long, short)]
    yes: bool,
}

pub(super) async fn run(args: Args, context: &Context) -> CommandResult {
    context.may_act()?;
    let (file, console) = (args.file.read()?, context.console);
    let session = context.session().await?;
    let (report, mut attempt) = (unsurveyed(&session), Attempt::default());
    let (mut diagnostics, checked) = match file.check(&session).await.map_err(explain) {
        Ok(job) => (job.warnings.clone(), Ok(job)),
        Err((diagnostics, failure)) => (diagnostics, Err(failure)),
    };
    show_warnings(console, &diagnostics);
    let result = async {
        let run = JobRun { job: checked?, agent: session.agent.kind, wait: args.waiting.limit() };
        attempt.run(Action::RunJob(run).plan(&report)?, &session, context).await
    };
    let result = result.await;
    let run = attempt.outcome.as_ref().and_then(|outcome| outcome.details.job_run.as_ref());
    let lost_keys = run.map_or(&[][..], |run| &run.warnings);
    show_warnings(console, lost_keys);
    diagnostics.extend_from_slice(lost_keys);
    let body = json!({
        "changed": attempt.changed,
        "outcome": run.map(|run| run.state),
        "job": run.map(|run| &run.rollout.job),
        "allocations": run.iter().flat_map(|run| run.rollout.current()).map(describe).collect::<Value>(),
        "diagnostics": diagnostics,
    });
    console.finish(Document::about(Some(&session), body), result)
}
