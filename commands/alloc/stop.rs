use opsctl::remedy::Action;

use super::choose;
use crate::commands::action::{self, Consent};
use crate::commands::session::Waiting;
use crate::commands::{Context, Outcome};

/// Stop an allocation and wait until it has ended. Its job then replaces it
///
/// Exits 5 if processes of it are still alive on this host then.
#[derive(clap::Args)]
pub struct Args {
    /// The start of its id, or its name on this node: JOB, JOB.GROUP or JOB.GROUP[INDEX]
    #[arg(value_name = "ALLOC")]
    allocation: String,

    #[command(flatten)]
    waiting: Waiting,

    #[command(flatten)]
    consent: Consent,
}

pub fn run(Args { allocation, waiting, consent }: Args, context: &Context) -> Outcome {
    action::perform(
        Action::Stop(choose::subject(context, &allocation, &waiting)?),
        consent,
        context,
    )
}
