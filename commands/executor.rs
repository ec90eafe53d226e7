//! `opsctl executor`, which only the embedded agent runs.

use std::path::PathBuf;

use opsctl::executor::{self, RunFolder};

use super::{CommandResult, Exit, Failure};

/// Supervise one run of a task for the embedded agent
#[derive(clap::Args)]
pub(super) struct Args {
    /// The run's folder
    folder: PathBuf,
}

impl Args {
    /// Parses the arguments that the agent passes without clap, which would use most of an
    /// executor's memory.
    pub(super) fn from_agent() -> Option<Self> {
        let words: Vec<_> = std::env::args_os().collect();
        let [_, command, folder] = &words[..] else { return None };
        let folder = PathBuf::from(folder);
        (command == "executor" && folder.is_absolute()).then_some(Self { folder })
    }
}

pub(super) fn run(Args { folder }: Args) -> CommandResult {
    let folder = RunFolder(folder);
    executor::run(&folder).map(|()| Exit::Ok).map_err(|error| {
        let message = format!("cannot supervise the run in {}: {error}", folder.path().display());
        Failure::failed(message, "check the folder's permissions and free space")
    })
}
