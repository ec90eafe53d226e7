//! `opsctl tui`

use std::env;
use std::ffi::OsString;
use std::io::{self, IsTerminal};
use std::time::Duration;

use jiff::Timestamp;
use opsctl::history::Query;
use opsctl::model::{Event, EventKind, duration};
use opsctl::os;

use super::source::Source;
use super::{CommandResult, Context, Exit, Failure, history};
use crate::ui::{self, Live, OwnCommand, Setup, Subject, Theme};

const FASTEST_REFRESH: Duration = Duration::from_millis(100);

/// Watch a node: its allocations beside its processes, and what is wrong between them
///
/// Repairs go through the same plans as the commands, and each is shown before it is carried out.
/// Pointed at a Nomad server, it opens on the cluster's nodes. Press ? for the keys.
#[derive(clap::Args)]
pub(super) struct Args {
    #[command(flatten)]
    source: Source,

    #[command(flatten)]
    screen: Screen,
}

#[derive(clap::Args)]
pub(super) struct Screen {
    /// The pause between two refreshes
    #[arg(long, value_name = "DURATION", default_value = "1s", value_parser = refresh)]
    pub refresh: Duration,

    /// Draw with ASCII only, as is done when the locale is not UTF-8
    #[arg(long)]
    ascii: bool,

    /// Leave the mouse to the terminal
    #[arg(long)]
    no_mouse: bool,
}

fn refresh(text: &str) -> Result<Duration, String> {
    match duration::parse(text).map_err(|error| error.to_string())? {
        pause if pause < FASTEST_REFRESH => Err(format!("the least is {FASTEST_REFRESH:?}")),
        pause => Ok(pause),
    }
}

pub(super) fn run(Args { source, screen }: Args, context: &Context) -> CommandResult {
    if context.console.json || !has_terminal() {
        let hint = "`opsctl doctor` and `opsctl alloc status` print the same, also with --json";
        return Err(Failure::usage("the TUI needs a terminal, and has no JSON", hint));
    }
    let subject = match source.saved()? {
        Some(snapshot) => Subject::Saved(snapshot.into()),
        None => Subject::Live(Box::new(Live {
            surveyor: source.surveyor(context)?,
            target: context.connection.target()?,
            refresh: screen.refresh,
            audit: (!context.read_only).then(|| context.audit.clone()),
            own_command: (!context.read_only).then(|| own_command(context, &[])),
            connection: context.connection.flags(),
            history: recent_history(context),
        })),
    };
    show(Setup { options: source.options(), ..screen.setup(subject) })
}

/// This program with the context's connection and audit log, and without the variables in `unset`.
pub(super) fn own_command(context: &Context, unset: &[OsString]) -> OwnCommand {
    let (connection, audit) = (context.connection.variables(), context.audit.path().to_owned());
    let unset = unset.to_vec();
    Box::new(move || {
        let mut command = os::own_command()?;
        unset.iter().for_each(|name| _ = command.env_remove(name));
        command.envs(connection.clone()).env("OPSCTL_AUDIT_LOG", &audit);
        Ok(command)
    })
}

/// What cannot be read of it takes the place of its events.
fn recent_history(context: &Context) -> Vec<Event> {
    let now = Timestamp::now();
    let since = Some(duration::before(now, Duration::from_hours(24)));
    let timeline = history::read(context, &Query { since, ..Query::default() });
    let gaps = timeline.unchecked.iter().filter(|it| it.in_scope);
    let gaps = gaps.map(|it| {
        Event::new(now, EventKind::Gap, format!("cannot read {}: {}", it.what, it.reason))
    });
    timeline.events.iter().cloned().chain(gaps).collect()
}

impl Screen {
    pub(super) fn setup(&self, subject: Subject) -> Setup {
        let theme = Theme {
            colour: env::var_os("NO_COLOR").is_none_or(|value| value.is_empty()),
            unicode: !self.ascii && os::terminal_takes_utf8(),
        };
        Setup { subject, options: Default::default(), theme, mouse: !self.no_mouse, welcome: None }
    }
}

pub(super) fn has_terminal() -> bool {
    let is_dumb = env::var_os("TERM").is_some_and(|term| term == "dumb");
    io::stdin().is_terminal() && io::stdout().is_terminal() && !is_dumb
}

pub(super) fn show(setup: Setup) -> CommandResult {
    ui::run(setup).map(|()| Exit::Ok).map_err(|error| {
        let hint = "`opsctl doctor` and `opsctl reap` need no terminal and no thread, and fewer open files";
        Failure::failed(format!("cannot run the TUI: {error}"), hint)
    })
}
