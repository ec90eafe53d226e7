use opsctl::remedy::Action;

use crate::commands::action::{self, Consent};
use crate::commands::waiting::WaitArgs;
use crate::commands::{CommandResult, Context};

/// Restart the running tasks of an allocation in place, and wait until they have started again
#[derive(clap::Args)]
pub(crate) struct Args {
    /// The start of its id, or its name on this node: JOB, JOB.GROUP or JOB.GROUP[INDEX]
    #[arg(value_name = "ALLOC")]
    allocation: String,

    /// Only this task
    #[arg(long)]
    task: Option<String>,

    #[command(flatten)]
    waiting: WaitArgs,

    #[command(flatten)]
    consent: Consent,
}

pub(super) async fn run(args: Args, context: &Context) -> CommandResult {
    let session = context.session().await?;
    let mut target = super::target(&session, &args.allocation, args.task.as_deref()).await?;
    target.wait = args.waiting.limit();
    action::perform(Action::Restart(target, args.task), args.consent, context).await
}
