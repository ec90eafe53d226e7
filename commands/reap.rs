//! `opsctl reap`

use clap::ArgGroup;
use opsctl::client::Address;
use opsctl::model::{FindingId, Pid};
use opsctl::remedy::{Action, Name, Reap, Selection};

use super::action::{self, Consent};
use super::{CommandResult, Context};

/// End strays: orphans, duplicates, frozen executors and leaked helpers
///
/// Each process gets its task's kill signal, parents first, and then the kill timeout before
/// SIGKILL. A whole tree takes at most three kill timeouts.
/// Healthy runs and processes that are not the agent's are refused, whatever the flags.
#[derive(clap::Args)]
#[command(group = ArgGroup::new("target").required(true).args(["targets", "pid", "all"]))]
pub(super) struct Args {
    /// Ids from `opsctl doctor`, such as orphan-4f2a9c1e; or one JOB, TASK or JOB/TASK
    ///
    /// A name means what --all would end within that job or task. If it fits several jobs, they are
    /// listed and nothing is done; --namespace narrows it.
    #[arg(value_name = "FINDING|NAME")]
    targets: Vec<String>,

    /// The whole stray run that this process is part of
    #[arg(long, value_name = "N")]
    pid: Option<Pid>,

    /// Every proven stray that the agent is replacing or no longer wants
    #[arg(long)]
    all: bool,

    /// Refuse --all or a name if it would end more runs and helpers than this
    #[arg(long, value_name = "N", default_value_t = Selection::DEFAULT_LIMIT)]
    max_victims: usize,

    /// Go straight to SIGKILL. No check is skipped
    #[arg(long)]
    force: bool,

    /// If the node's agent is down or cut off, ask this Nomad server whether a run is unwanted
    #[arg(long, value_name = "ADDRESS")]
    server: Option<Address>,

    #[command(flatten)]
    consent: Consent,
}

pub(super) async fn run(args: Args, context: &Context) -> CommandResult {
    let name = match &args.targets[..] {
        [only] => Name::new(only, context.connection.namespace()),
        _ => None,
    };
    let selection = match (args.pid, name) {
        (Some(pid), _) => Selection::Pid(pid),
        (None, Some(name)) => Selection::Named { name, limit: args.max_victims },
        (None, None) if args.all => Selection::All { limit: args.max_victims },
        (None, None) => Selection::Findings(args.targets.into_iter().map(FindingId).collect()),
    };
    action::perform(
        Action::Reap(Reap { selection, force: args.force, server: args.server }),
        args.consent,
        context,
    )
    .await
}
