//! `opsctl fleet`

pub(super) mod doctor;
mod text;

#[derive(clap::Subcommand)]
pub(super) enum Command {
    Doctor(doctor::Args),
}
