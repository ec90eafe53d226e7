//! `opsctl fleet`

mod doctor;
mod text;

use super::{Context, Outcome};

#[derive(clap::Subcommand)]
pub enum Command {
    Doctor(doctor::Args),
}

pub fn run(command: Command, context: &Context) -> Outcome {
    match command {
        Command::Doctor(args) => doctor::run(args, context),
    }
}
