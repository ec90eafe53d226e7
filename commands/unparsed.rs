//! A command line that clap did not turn into a command: help, the version, or wrong usage.

use std::ffi::OsString;

use clap::CommandFactory;
use clap::error::ErrorKind;
use opsctl::model::Problem;

use super::doctor::nagios;
use super::{Cli, CommandResult, Console, Exit, Failure};

/// clap would exit 2 for wrong usage, which here means critical.
pub(super) fn answer(error: &clap::Error) -> (Console, CommandResult) {
    let words: Vec<_> = std::env::args_os().skip(1).take_while(|word| word != "--").collect();
    let console = Console::new(words.iter().any(|word| word == "--json"));
    let command = command_among(&words);
    // clap's message for a missing command lists the hidden ones too.
    let is_bare = error.kind() == ErrorKind::MissingSubcommand && command.is_none();
    let is_plugin = asks_for_nagios(&words) && command.is_none_or(|name| name == "doctor");
    if !(error.use_stderr() && (console.json || is_plugin)) {
        // If the terminal is gone, the error cannot be reported anywhere.
        let _ = match is_bare {
            true => Cli::command().write_help(&mut std::io::stderr()),
            false => error.print(),
        };
        return (console, Ok(if error.use_stderr() { Exit::Usage } else { Exit::Ok }));
    }
    let message = if is_bare { "a command is required".to_owned() } else { one_line(error) };
    let problem = Problem::new(message, "see --help");
    let result = match (is_plugin, console.json) {
        (true, false) => Ok(nagios::refuse(console, problem)),
        (true, true) => Err(Failure::blind(problem)),
        (false, _) => Err(Failure::bad_input(problem)),
    };
    (console, result)
}

/// The first word that names a command, and is not the value of a global flag.
fn command_among(words: &[OsString]) -> Option<&OsString> {
    let cli = Cli::command();
    let takes_value = |word: &OsString| {
        let flags = cli.get_arguments().filter(|flag| flag.get_action().takes_values());
        flags.filter_map(|flag| flag.get_long()).any(|long| *word == *format!("--{long}"))
    };
    let mut words = words.iter();
    while let Some(word) = words.next() {
        if cli.find_subcommand(word).is_some() {
            return Some(word);
        }
        if takes_value(word) {
            words.next();
        }
    }
    None
}

fn asks_for_nagios(words: &[OsString]) -> bool {
    words.iter().any(|word| word == "--format=nagios")
        || words.windows(2).any(|pair| pair == ["--format", "nagios"])
}

/// clap's message without its usage and tips.
fn one_line(error: &clap::Error) -> String {
    let rendered = error.to_string();
    let first = rendered.split("\n\n").next().unwrap_or_default();
    first.trim_start_matches("error: ").split_whitespace().collect::<Vec<_>>().join(" ")
}
