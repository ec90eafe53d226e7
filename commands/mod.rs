//! The command line. Each command is one file: its arguments, its call into the library, and its
//! output.

mod action;
mod adopt;
mod agent;
mod alloc;
mod connection;
mod console;
mod context;
mod demo;
mod doctor;
mod document;
mod drain;
mod driver;
mod executor;
mod explain;
mod failure;
mod findings;
mod fleet;
mod generate;
mod guard;
mod history;
mod job;
mod plugin;
mod processes;
mod reap;
mod release;
mod render;
mod source;
mod spinner;
mod stand_in;
mod text;
mod tui;
mod unparsed;
mod waiting;
mod watch;

use std::path::PathBuf;
use std::process::ExitCode;

use clap::{Parser, Subcommand};
use opsctl::history::History;
use opsctl::remedy::AuditLog;

use self::connection::Connection;
use self::console::Console;
use self::context::{Context, block_on};
use self::failure::{CommandResult, Exit, Failure};
use self::spinner::Spinner;
use self::text::Text;

/// See where a node's scheduler and kernel disagree, and repair it.
///
/// Works on Nomad and on its own embedded agent. New here? Run `opsctl demo`.
#[derive(Parser)]
#[command(name = "opsctl", version, max_term_width = 100)]
struct Cli {
    #[command(subcommand)]
    command: Command,

    /// Print one JSON document, also on failure
    #[arg(long, global = true, help_heading = "Global options")]
    json: bool,

    /// Refuse every action
    #[arg(long, global = true, help_heading = "Global options", env = "OPSCTL_READ_ONLY")]
    #[arg(value_parser = connection::switch, hide_env_values = true)]
    read_only: bool,

    /// Record actions here [default: /var/log/opsctl/audit.jsonl, or in ~/.local/state/opsctl]
    #[arg(long, global = true, help_heading = "Global options", env = "OPSCTL_AUDIT_LOG")]
    #[arg(value_name = "FILE", hide_short_help = true)]
    audit_log: Option<PathBuf>,

    /// Where `watch` keeps the history [default: /var/lib/opsctl-history, or in ~/.local/state]
    #[arg(long, global = true, help_heading = "Global options", env = "OPSCTL_HISTORY_DIR")]
    #[arg(value_name = "DIR", hide_short_help = true)]
    history_dir: Option<PathBuf>,

    #[command(flatten)]
    connection: Connection,
}

#[derive(Subcommand)]
enum Command {
    Demo(demo::Args),
    Tui(tui::Args),
    Doctor(doctor::Args),
    Explain(explain::Args),
    History(history::Args),
    Watch(watch::Args),
    Reap(reap::Args),
    Adopt(adopt::Args),
    Release(release::Args),
    Drain(drain::Args),
    Guard(guard::Args),
    /// Run Nomad's tasks on opsctl's executor, so that none can be orphaned
    #[command(subcommand)]
    Driver(driver::Command),
    /// Look at allocations, read their logs, and act on one
    #[command(subcommand)]
    Alloc(alloc::Command),
    /// Run, check, list, revert and stop jobs
    #[command(subcommand)]
    Job(job::Command),
    /// Check many nodes at once
    #[command(subcommand)]
    Fleet(fleet::Command),
    Agent(agent::Args),
    /// Make man pages and shell completions
    #[command(subcommand)]
    Generate(generate::Command),
    #[command(hide = true)]
    Executor(executor::Args),
    /// Render one template for the embedded agent
    #[command(hide = true)]
    Render,
    #[command(hide = true)]
    StandIn(stand_in::Args),
    #[command(hide = true)]
    Tap(stand_in::TapArgs),
    /// Keep the agent and the folder of `opsctl demo` until standard input closes
    #[command(hide = true)]
    DemoSandbox,
    #[command(hide = true)]
    DemoTask(demo::task::Args),
}

/// Parses the value of a flag such as `--var` or `--meta`.
fn assignment(text: &str) -> Result<(String, String), &'static str> {
    let (name, value) = text.split_once('=').ok_or("write NAME=VALUE")?;
    Ok((name.to_owned(), value.to_owned()))
}

fn run(command: Command, context: &Context) -> CommandResult {
    match command {
        Command::Demo(args) => demo::run(args, context),
        Command::Tui(args) => tui::run(args, context),
        Command::Doctor(args) => doctor::run(args, context),
        Command::Explain(args) => explain::run(args, context),
        Command::History(args) => history::run(args, context),
        Command::Watch(args) => watch::run(args, context),
        Command::Reap(args) => block_on(reap::run(args, context)),
        Command::Adopt(args) => block_on(adopt::run(args, context)),
        Command::Release(args) => block_on(release::run(args, context)),
        Command::Drain(args) => block_on(drain::run(args, context)),
        Command::Guard(args) => guard::run(args, context),
        Command::Driver(command) => block_on(driver::run(command, context)),
        Command::StandIn(args) => stand_in::run(args),
        Command::Tap(args) => stand_in::run_tap(args),
        Command::Alloc(command) => alloc::run(command, context),
        Command::Job(command) => block_on(job::run(command, context)),
        Command::Fleet(fleet::Command::Doctor(args)) => fleet::doctor::run(args, context),
        Command::Generate(command) => generate::run(command, context),
        Command::Agent(args) => agent::run(args, context),
        Command::Executor(args) => executor::run(args),
        Command::Render => render::run(),
        Command::DemoSandbox => demo::sandbox::run(),
        Command::DemoTask(args) => demo::task::run(args),
    }
}

pub(crate) fn main() -> ExitCode {
    let (console, outcome) = match executor::Args::from_agent() {
        Some(args) => (Console::new(false), executor::run(args)),
        None if opsctl::driver::is_launched_by_nomad() => (Console::new(false), plugin::run()),
        None => parse_and_run(),
    };
    ExitCode::from(outcome.unwrap_or_else(|failure| console.failure(failure)) as u8)
}

fn parse_and_run() -> (Console, CommandResult) {
    match Cli::try_parse_from(job::respell(std::env::args_os())) {
        Ok(Cli { command, json, read_only, audit_log, history_dir, connection }) => {
            let (console, audit) = (Console::new(json), AuditLog::new(audit_log));
            let history = History::new(history_dir);
            (console, run(command, &Context { console, read_only, audit, history, connection }))
        }
        Err(error) => unparsed::answer(&error),
    }
}
