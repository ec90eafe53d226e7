//! `opsctl adopt`

use clap::ArgGroup;
use opsctl::model::{FindingId, Pid};
use opsctl::remedy::{Action, Adopt, Name, ProcessTarget};

use super::action::{self, Consent};
use super::{CommandResult, Context};

/// Keep a process, with its PID, and bring it under supervision
///
/// The embedded agent takes its own orphan back into its slot. Any other process, and every orphan
/// on Nomad, gets a small job on this node that lives as long as it does. `release` undoes either.
#[derive(clap::Args)]
#[command(group = ArgGroup::new("target").required(true).args(["orphan", "pid"]))]
pub(super) struct Args {
    /// An id from `opsctl doctor`, such as orphan-4f2a9c1e; or a JOB, TASK or JOB/TASK with one orphan
    ///
    /// If a name fits several orphans, they are listed and nothing is done.
    #[arg(value_name = "FINDING|NAME")]
    orphan: Option<String>,

    /// An orphan's process, or any process that belongs to no task
    #[arg(long, value_name = "N")]
    pid: Option<Pid>,

    /// Embedded agent: first stop the copy that has taken the orphan's slot
    #[arg(long)]
    replace: bool,

    #[command(flatten)]
    consent: Consent,

    /// For a process that belongs to no task: what to run, as its user, once it has ended
    #[arg(last = true)]
    command: Vec<String>,
}

pub(super) async fn run(args: Args, context: &Context) -> CommandResult {
    let Args { orphan, pid, replace, consent, command } = args;
    let orphan = orphan.unwrap_or_default();
    let target = match (pid, Name::new(&orphan, context.connection.namespace())) {
        (Some(pid), _) => ProcessTarget::Pid(pid),
        (None, Some(name)) => ProcessTarget::Name(name),
        (None, None) => ProcessTarget::Finding(FindingId(orphan)),
    };
    action::perform(Action::Adopt(Adopt { target, replace, command }), consent, context).await
}
