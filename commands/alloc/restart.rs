use opsctl::remedy::Action;

use super::choose;
use crate::commands::action::{self, Consent};
use crate::commands::session::Waiting;
use crate::commands::{Context, Outcome};

/// Restart the running tasks of an allocation in place, and wait until they have started again
#[derive(clap::Args)]
pub struct Args {
    /// The start of its id, or its name on this node: JOB, JOB.GROUP or JOB.GROUP[INDEX]
    #[arg(value_name = "ALLOC")]
    allocation: String,

    /// Only this task
    #[arg(long)]
    task: Option<String>,

    #[command(flatten)]
    waiting: Waiting,

    #[command(flatten)]
    consent: Consent,
}

pub fn run(Args { allocation, task, waiting, consent }: Args, context: &Context) -> Outcome {
    let subject = choose::subject(context, &allocation, &waiting)?;
    if let Some(name) = &task {
        choose::task(&subject.allocation, name)?;
    }
    action::perform(Action::Restart(subject, task), consent, context)
}
