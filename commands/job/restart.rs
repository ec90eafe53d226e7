use std::time::Duration;

use opsctl::remedy::{Action, JobRestart, JobRun, Submission, Wait};

use super::rollout::OutcomeArgs;
use crate::commands::action::{self, Consent};
use crate::commands::{CommandResult, Context};

/// This stands for no limit. A request needs one.
const LONGEST_WAIT: Duration = Duration::from_hours(24 * 365);

/// Restart a job's allocations in place, one at a time; or run finished batch work again
///
/// It asks before it restarts anything that runs. It goes on to the next allocation once the last
/// has started again and passes its checks.
#[derive(clap::Args)]
pub(crate) struct Args {
    /// The job's id
    job: String,

    #[command(flatten)]
    outcome: OutcomeArgs,

    #[command(flatten)]
    consent: Consent,
}

pub(super) async fn run(args: Args, context: &Context) -> CommandResult {
    let session = context.session().await?;
    let job = session.find_job(&args.job).await?;
    if job.has_ended() {
        let (submission, agent) = (Submission::Again(job), session.agent.kind);
        let again = Action::RunJob(JobRun { submission, agent, wait: args.outcome.wait() });
        return action::perform(again, Consent { yes: true, ..args.consent }, context).await;
    }
    let limit = match args.outcome.wait() {
        Wait::No => None,
        Wait::Running(limit) => Some(limit),
        Wait::Outcome(limit) => Some(limit.unwrap_or(LONGEST_WAIT)),
    };
    let restart = JobRestart::read(&session.client, job, limit).await?;
    action::perform(Action::RestartJob(restart), args.consent, context).await
}
