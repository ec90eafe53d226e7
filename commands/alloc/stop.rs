use opsctl::remedy::Action;

use crate::commands::action::{self, Consent};
use crate::commands::waiting::WaitArgs;
use crate::commands::{CommandResult, Context};

/// Stop an allocation and wait until it has ended. Its job then replaces it
///
/// A sysbatch job does not. Orphans on this host that Nomad would kill are stopped in good order
/// first. Exits 5 if processes of the allocation are still alive on this host afterwards.
#[derive(clap::Args)]
pub(crate) struct Args {
    /// The start of its id, or its name on this node: JOB, JOB.GROUP or JOB.GROUP[INDEX]
    #[arg(value_name = "ALLOC")]
    allocation: String,

    #[command(flatten)]
    waiting: WaitArgs,

    #[command(flatten)]
    consent: Consent,
}

pub(super) async fn run(args: Args, context: &Context) -> CommandResult {
    let mut target = super::target(&context.session().await?, &args.allocation, None).await?;
    target.wait = args.waiting.limit();
    action::perform(Action::StopAllocation(target), args.consent, context).await
}
