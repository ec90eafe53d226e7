use opsctl::remedy::Submission;

use super::rollout::{self, RolloutArgs};
use crate::commands::{CommandResult, Context};

#[derive(clap::Subcommand)]
pub(crate) enum Command {
    /// Launch a periodic job now, and wait as `job run` does
    ///
    /// As in Nomad, this ignores prohibit_overlap. The schedule goes on as it was.
    Force {
        /// The job's id
        job: String,

        #[command(flatten)]
        rollout: RolloutArgs,
    },
}

pub(super) async fn run(
    Command::Force { job, rollout }: Command,
    context: &Context,
) -> CommandResult {
    context.may_act()?;
    let session = context.session().await?;
    let launch = Submission::Launch(session.find_job(&job).await?);
    rollout::perform(Ok(launch), Vec::new(), rollout.wait(), &session, context).await
}
