//! `opsctl alloc`

mod choose;
mod logs;
mod restart;
mod signal;
mod status;
mod stop;

use clap::Subcommand;

use super::{Context, Outcome};

#[derive(Subcommand)]
pub enum Command {
    Status(status::Args),
    Logs(logs::Args),
    Restart(restart::Args),
    Signal(signal::Args),
    Stop(stop::Args),
}

pub fn run(command: Command, context: &Context) -> Outcome {
    match command {
        Command::Status(args) => status::run(args, context),
        Command::Logs(args) => logs::run(args, context),
        Command::Restart(args) => restart::run(args, context),
        Command::Signal(args) => signal::run(args, context),
        Command::Stop(args) => stop::run(args, context),
    }
}
