use opsctl::remedy::Action;

use super::target;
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

pub(super) fn run(
    Args { allocation, task, waiting, consent }: Args,
    context: &Context,
) -> CommandResult {
    let subject = target::awaited(context, &allocation, task.as_deref(), &waiting)?;
    action::perform(Action::Restart(subject, task), consent, context)
}
