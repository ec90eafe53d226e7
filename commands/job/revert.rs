use opsctl::model::text::list;
use opsctl::remedy::Submission;

use super::rollout::{self, RolloutArgs};
use crate::commands::{CommandResult, Context, Failure};

/// Make an earlier version of a job its next one, and wait as `job run` does
#[derive(clap::Args)]
pub(crate) struct Args {
    /// The job's id
    job: String,

    /// A version that `job history` lists
    #[arg(value_name = "VERSION")]
    to: u64,

    #[command(flatten)]
    rollout: RolloutArgs,
}

pub(super) async fn run(args: Args, context: &Context) -> CommandResult {
    context.may_act()?;
    let session = context.session().await?;
    let job = session.find_job(&args.job).await?;
    let kept = session.client.job_versions((&job).into()).await?;
    let submission = match kept.iter().any(|it| it.version == args.to) {
        true => Ok(Submission::Revert(job, args.to)),
        false => Err(Failure::usage(
            format!("job {} has no version {}", job.id, args.to),
            format!("the agent still has {}", list(kept.iter().map(|it| it.version))),
        )),
    };
    rollout::perform(submission, Vec::new(), args.rollout.wait(), &session, context).await
}
