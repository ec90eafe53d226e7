//! `opsctl guard`

use std::env;
use std::ffi::OsString;
use std::io::ErrorKind;
use std::time::Duration;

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
pub struct Stopping {
    /// The signal that asks the remaining processes to stop
    #[arg(long, value_name = "SIGNAL", default_value = "SIGTERM")]
    kill_signal: Signal,

    /// How long each process gets before SIGKILL [default: 5s]
    #[arg(long, value_name = "DURATION", value_parser = duration::parse)]
    kill_timeout: Option<Duration>,
}

impl From<Stopping> for StopPolicy {
    fn from(Stopping { kill_signal, kill_timeout }: Stopping) -> Self {
        Self { signal: kill_signal, timeout: kill_timeout.unwrap_or(Self::default().timeout) }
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
        killed_after: stop.kill_timeout,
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
