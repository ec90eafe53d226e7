//! `opsctl fleet`

mod doctor;
mod text;

use super::{CommandResult, Context};

#[derive(clap::Subcommand)]
pub(super) enum Command {
    Doctor(doctor::Args),
}

pub(super) fn run(command: Command, context: &Context) -> CommandResult {
    match command {
        Command::Doctor(args) => doctor::run(args, context),
    }
}
