//! `opsctl stand-in` and `opsctl tap`, which only the jobs of `adopt` run. Registered jobs outlive
//! an upgrade of opsctl, so their arguments must keep working.

use std::ffi::OsString;
use std::path::PathBuf;

use opsctl::executor::stand_in::StandIn;
use opsctl::model::Identity;
use opsctl::os;

use super::guard::Stopping;
use super::{CommandResult, Exit, Failure};

/// Live as long as an adopted process does
#[derive(clap::Args)]
pub(super) struct Args {
    #[command(flatten)]
    stop: Stopping,

    /// Collect their output in SPOOL.stdout and SPOOL.stderr once nobody else reads it
    #[arg(long)]
    spool: Option<PathBuf>,

    /// Move them out of their cgroups
    #[arg(long)]
    leave_cgroups: bool,

    /// The main process first
    #[arg(required = true)]
    processes: Vec<Identity>,

    /// Run this instead if the main process has ended
    #[arg(last = true)]
    command: Vec<OsString>,
}

/// Hold the output of adopted processes open
#[derive(clap::Args)]
pub(super) struct TapArgs {
    #[arg(required = true)]
    processes: Vec<Identity>,
}

pub(super) fn run(Args { stop, spool, leave_cgroups, processes, command }: Args) -> CommandResult {
    let failed =
        |message: String| Failure::failed(message, "`opsctl job stop --purge` removes this job");
    let stand_in = StandIn { processes, stop: stop.into(), spool, leave_cgroups };
    match (stand_in.run(), command.split_first()) {
        (Ok(Some(exit)), _) => os::exit_like(exit),
        (Ok(None), None) => Err(failed("the adopted process has ended".to_owned())),
        (Ok(None), Some((program, arguments))) => {
            let error = os::become_command(program, arguments);
            Err(failed(format!("cannot run {}: {error}", program.display())))
        }
        (Err(error), _) => Err(failed(format!("cannot supervise the adopted process: {error}"))),
    }
}

pub(super) fn run_tap(TapArgs { processes }: TapArgs) -> CommandResult {
    os::run_tap(&processes).map(|()| Exit::Ok).map_err(|error| {
        let hint = "restart the stand-in's executor";
        Failure::failed(format!("cannot hold the output open: {error}"), hint)
    })
}
