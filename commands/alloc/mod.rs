//! `opsctl alloc`

mod exec;
mod logs;
mod restart;
mod signal;
mod status;
mod stop;

use clap::Subcommand;
use opsctl::client::Session;
use opsctl::remedy::AllocationTarget;

use super::context::block_on;
use super::{CommandResult, Context, Failure};

#[derive(Subcommand)]
pub(super) enum Command {
    Status(status::Args),
    Logs(logs::Args),
    Exec(exec::Args),
    Restart(restart::Args),
    Signal(signal::Args),
    Stop(stop::Args),
}

pub(super) fn run(command: Command, context: &Context) -> CommandResult {
    match command {
        Command::Status(args) => status::run(args, context),
        Command::Logs(args) => block_on(logs::run(args, context)),
        Command::Exec(args) => block_on(exec::run(args, context)),
        Command::Restart(args) => block_on(restart::run(args, context)),
        Command::Signal(args) => block_on(signal::run(args, context)),
        Command::Stop(args) => block_on(stop::run(args, context)),
    }
}

/// Finds the allocation that an action is for, and checks that it has the task, if one is named.
async fn target(
    session: &Session,
    query: &str,
    task: Option<&str>,
) -> Result<AllocationTarget, Failure> {
    let allocation = session.find_allocation(query).await?;
    if task.is_some() {
        allocation.choose_task(task).map_err(Failure::bad_input)?;
    }
    Ok(AllocationTarget::new(allocation))
}
