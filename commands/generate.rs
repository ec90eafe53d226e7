//! `opsctl generate`

use std::fs;
use std::path::PathBuf;

use clap::CommandFactory;
use clap_complete::Shell;
use serde_json::json;

use super::document::Document;
use super::{Cli, CommandResult, Context, Failure, Text};

#[derive(clap::Subcommand)]
pub(super) enum Command {
    /// Print the script that completes opsctl's commands in a shell
    Completions {
        /// The shell
        shell: Shell,
    },
    /// Write a manual page for each command
    Man {
        /// The folder, such as /usr/local/share/man/man1
        #[arg(value_name = "DIR")]
        folder: PathBuf,
    },
}

pub(super) fn run(command: Command, context: &Context) -> CommandResult {
    let (key, result, text) = match command {
        Command::Completions { shell } => {
            let mut script = Vec::new();
            clap_complete::generate(shell, &mut Cli::command(), "opsctl", &mut script);
            let script = String::from_utf8_lossy(&script).trim_end().to_owned();
            let text = Text::preformatted(&script);
            ("script", script, text)
        }
        Command::Man { folder } => {
            let written = fs::create_dir_all(&folder)
                .and_then(|()| clap_mangen::generate_to(Cli::command(), &folder));
            written.map_err(|error| {
                let message = format!("cannot write to {}: {error}", folder.display());
                Failure::failed(message, "choose a writable folder")
            })?;
            ("folder", folder.display().to_string(), folder.to_string_lossy().into())
        }
    };
    context.console.finish(Document::about(None, json!({key: result})), Ok(text))
}
