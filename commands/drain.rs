//! `opsctl drain`

use std::time::Duration;

use opsctl::model::{DrainDeadline, DrainSpec, duration};
use opsctl::remedy::{Action, DrainRequest};

use super::action::{self, Consent};
use super::{CommandResult, Context};

/// Empty this node, and return only when its processes are really gone
///
/// Run again, it attaches to the drain under way and keeps that one's deadline. Interrupting it
/// does not stop the drain. Orphans that Nomad would kill are stopped in good order first. Exits 5
/// if other strays are left, and 6 if it gave up waiting.
#[derive(clap::Args)]
pub(super) struct Args {
    /// Stop whatever is left after this long [default: 1h]
    #[arg(long, value_name = "DURATION", value_parser = duration::parse, group = "timing")]
    deadline: Option<Duration>,

    /// Let the work take as long as it needs to move
    #[arg(long, group = "timing")]
    no_deadline: bool,

    /// Stop everything at once. Each task still gets its kill timeout
    #[arg(long, group = "timing")]
    force: bool,

    /// Leave system jobs running
    #[arg(long)]
    ignore_system: bool,

    /// A reason, kept with the node
    #[arg(long, short)]
    message: Option<String>,

    /// Stop waiting after this long [default: five minutes past the deadline]
    #[arg(long, value_name = "DURATION", value_parser = duration::parse)]
    timeout: Option<Duration>,

    /// Also end the strays that the agent cannot end
    #[arg(long)]
    reap: bool,

    /// Cancel the drain, and restore the node's eligibility from before it
    #[arg(long, conflicts_with_all = ["timing", "ignore_system", "message", "timeout", "reap"])]
    undo: bool,

    #[command(flatten)]
    consent: Consent,
}

pub(super) async fn run(args: Args, context: &Context) -> CommandResult {
    let deadline = match args.deadline {
        Some(time) => DrainDeadline::After(time),
        None if args.force => DrainDeadline::Now,
        None if args.no_deadline => DrainDeadline::Never,
        None => DrainDeadline::default(),
    };
    let spec =
        DrainSpec { deadline, ignore_system_jobs: args.ignore_system, message: args.message };
    let drain = DrainRequest { spec, timeout: args.timeout, reap: args.reap, ..Default::default() };
    let action = if args.undo { Action::UndoDrain } else { Action::Drain(drain) };
    action::perform(action, args.consent, context).await
}
