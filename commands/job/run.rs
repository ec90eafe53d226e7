use super::file::{FileArgs, explain, show_warnings};
use super::rollout::{self, RolloutArgs};
use crate::commands::{CommandResult, Context};
use opsctl::remedy::Submission;

/// Start a job or update it, and wait until it runs or has failed
///
/// It does not ask. A job that is unchanged changes nothing. Exits 7 if an allocation fails, 6 if
/// the job does not fit or the time is up, and 64 if the file is not valid.
#[derive(clap::Args)]
pub(crate) struct Args {
    #[command(flatten)]
    file: FileArgs,

    #[command(flatten)]
    rollout: RolloutArgs,
}

pub(super) async fn run(args: Args, context: &Context) -> CommandResult {
    context.may_act()?;
    let file = args.file.read()?;
    let session = context.session().await?;
    let (diagnostics, checked) = match file.check(&session).await.map_err(explain) {
        Ok(job) => (job.warnings.clone(), Ok(Submission::File(job))),
        Err((diagnostics, failure)) => (diagnostics, Err(failure)),
    };
    show_warnings(context.console, &diagnostics);
    rollout::perform(checked, diagnostics, args.rollout.wait(), &session, context).await
}
