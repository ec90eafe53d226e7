//! `opsctl alloc`

mod logs;
mod restart;
mod signal;
mod status;
mod stop;
mod target;

use clap::Subcommand;

use super::{CommandResult, Context};

#[derive(Subcommand)]
pub(super) enum Command {
    Status(status::Args),
    Logs(logs::Args),
    Restart(restart::Args),
    Signal(signal::Args),
    Stop(stop::Args),
}

pub(super) fn run(command: Command, context: &Context) -> CommandResult {
    match command {
        Command::Status(args) => status::run(args, context),
        Command::Logs(args) => logs::run(args, context),
        Command::Restart(args) => restart::run(args, context),
        Command::Signal(args) => signal::run(args, context),
        Command::Stop(args) => stop::run(args, context),
    }
}
