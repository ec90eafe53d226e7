//! `opsctl guard`

use std::env;
use std::ffi::{OsStr, OsString};
use std::io::ErrorKind;
use std::time::Duration;

use clap::builder::TypedValueParser;
use clap::parser::ValueSource;
use clap::{Arg, Command};
use opsctl::executor::{Guard, GuardError, GuardedTask};
use opsctl::model::{Signal, StopPolicy, duration};
use opsctl::os::{self, Exit};

use super::Context;

/// Run a Nomad raw_exec task so that it cannot be orphaned or run twice
///
/// In the task's config: command = "opsctl", args = ["guard", "--", "/bin/server", ...]. Signals,
/// stdio and the exit status pass through. When Nomad's executor dies or the command exits, its whole
/// tree ends, and a new run of the task starts only once the old one is gone.
///
/// Exits as the command did; 127 if that is not found, 126 if it cannot be run, 125 if guard fails.
#[derive(clap::Args)]
pub(super) struct Args {
    #[command(flatten)]
    stop: Stopping,

    /// The task's program and its arguments, after --
    #[arg(required = true, trailing_var_arg = true)]
    command: Vec<OsString>,
}

#[derive(clap::Args)]
pub(super) struct Stopping {
    /// The signal that asks the remaining processes to stop
    #[arg(long, value_name = "SIGNAL", default_value = "SIGTERM")]
    kill_signal: Signal,

    /// How long each process gets before SIGKILL
    #[arg(long, value_name = "DURATION", default_value = "5s", value_parser = TimeoutParser)]
    kill_timeout: Timeout,
}

/// Records whether the flag was given: only then is it taken to be the task's own kill timeout.
#[derive(Clone, Copy)]
struct Timeout {
    value: Duration,
    is_stated: bool,
}

#[derive(Clone)]
struct TimeoutParser;

impl TypedValueParser for TimeoutParser {
    type Value = Timeout;

    fn parse_ref(
        &self,
        command: &Command,
        arg: Option<&Arg>,
        text: &OsStr,
    ) -> Result<Timeout, clap::Error> {
        self.parse_ref_(command, arg, text, ValueSource::CommandLine)
    }

    fn parse_ref_(
        &self,
        command: &Command,
        arg: Option<&Arg>,
        text: &OsStr,
        source: ValueSource,
    ) -> Result<Timeout, clap::Error> {
        let value = duration::parse.parse_ref(command, arg, text)?;
        Ok(Timeout { value, is_stated: source != ValueSource::DefaultValue })
    }
}

impl From<Stopping> for StopPolicy {
    fn from(Stopping { kill_signal, kill_timeout }: Stopping) -> Self {
        Self { signal: kill_signal, timeout: kill_timeout.value }
    }
}

fn task() -> Option<GuardedTask> {
    let (alloc, task) = (env::var("NOMAD_ALLOC_ID").ok()?, env::var("NOMAD_TASK_NAME").ok()?);
    Some(GuardedTask {
        folder: env::var_os("NOMAD_TASK_DIR")?.into(),
        name: format!("{alloc}/{task}"),
    })
}

pub(super) fn run(Args { stop, command }: Args, context: &Context) -> ! {
    let say = |line: &str| context.console.note(format!("opsctl guard: {line}"));
    let mut words = command.into_iter();
    let guard = Guard {
        program: words.next().unwrap_or_default(),
        arguments: words.collect(),
        killed_after: stop.kill_timeout.is_stated.then_some(stop.kill_timeout.value),
        stop: stop.into(),
        task: task(),
    };
    os::exit_like(guard.run(say).unwrap_or_else(|error| {
        say(&format!("{}: {error}", guard.program.display()));
        Exit::Code(match error {
            GuardError::Command(cause) if cause.kind() == ErrorKind::NotFound => 127,
            GuardError::Command(_) => 126,
            GuardError::Lock(..) | GuardError::System(_) => 125,
        })
    }))
}

#[cfg(test)]
mod tests {
    use clap::{Args, FromArgMatches};

    use super::*;

    #[test]
    fn a_stated_timeout_is_told_from_the_default() {
        for (words, is_stated) in [(&["guard"][..], false), (&["guard", "--kill-timeout=5s"], true)]
        {
            let matches = Stopping::augment_args(Command::new("guard")).get_matches_from(words);
            let timeout = Stopping::from_arg_matches(&matches).unwrap().kill_timeout;
            assert_eq!((timeout.value, timeout.is_stated), (Duration::from_secs(5), is_stated));
        }
    }
}
