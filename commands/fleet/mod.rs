//! `opsctl fleet`

mod doctor;
mod text;

use super::{CommandResult, Context};

#[derive(clap::Subcommand)]
pub enum Command {
    Doctor(doctor::Args),
}

pub fn run(command: Command, context: &Context) -> CommandResult {
    match command {
        Command::Doctor(args) => doctor::run(args, context),
    }
}
