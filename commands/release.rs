//! `opsctl release`

use opsctl::model::Pid;
use opsctl::remedy::{Action, ProcessTarget};

use super::action::{self, Consent};
use super::{CommandResult, Context};

/// Undo an adoption, and leave the process running
#[derive(clap::Args)]
pub(super) struct Args {
    /// The adopted process
    #[arg(long, value_name = "N")]
    pid: Pid,

    #[command(flatten)]
    consent: Consent,
}

pub(super) async fn run(Args { pid, consent }: Args, context: &Context) -> CommandResult {
    action::perform(Action::Release(ProcessTarget::Pid(pid)), consent, context).await
}
