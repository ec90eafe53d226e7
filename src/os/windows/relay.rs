//! Support for a process that stands between a supervisor and a task. That process handles console
//! events instead of being killed by them, and exits with the task's status.

use std::ffi::OsString;
use std::io;
use std::os::windows::io::AsHandle;
use std::sync::OnceLock;
use std::time::Duration;

use windows_sys::Win32::System::Console::SetConsoleCtrlHandler;

use super::event::Event;
use super::job::Job;
use super::pinned::Pinned;
use super::raw::{check, wait_for_any};
use super::spawn::Spawn;
use super::supervise::remember_child;
use crate::model::{Pid, Process, Signal};
use crate::os::{Containment, Exit, describe};

static INTERRUPTED: OnceLock<Event> = OnceLock::new();

pub struct Relay {
    woken: Event,
    interrupted: &'static Event,
}

/// SIGTERM for any console event, or SIGURG.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Received(Signal);

impl Received {
    pub fn is(self, signal: Signal) -> bool {
        self.0 == signal
    }

    /// Does nothing: a task on the same console has already received the event.
    pub(crate) fn forward(self, _to: &Pinned) {}
}

impl Relay {
    pub fn start() -> io::Result<Self> {
        unsafe extern "system" fn note(_: u32) -> i32 {
            INTERRUPTED.get().is_some_and(|event| event.set().is_ok()).into()
        }
        let event = Event::unnamed()?;
        let interrupted = INTERRUPTED.get_or_init(|| event);
        // SAFETY: the handler lasts as long as the program.
        check(unsafe { SetConsoleCtrlHandler(Some(note), 1) })?;
        Ok(Self { woken: Event::listen()?, interrupted })
    }

    /// Starts a command inside `containment`, which the caller holds, with this process's stdio.
    /// The command dies if this process does.
    pub(crate) fn spawn(
        &self,
        program: &OsString,
        arguments: &[OsString],
        containment: &Containment,
    ) -> io::Result<Pinned> {
        let child = spawn_in(&containment.hold()?.0, program, arguments)?;
        remember_child(child.try_clone()?);
        Ok(child)
    }

    /// Sleeps until an event arrives, one of `processes` ends or the time is up.
    pub fn wait(&mut self, processes: &[&Pinned], timeout: Option<Duration>) -> Vec<Received> {
        let children = super::supervise::children();
        let others = processes.iter().copied().chain(children.iter()).map(Pinned::raw);
        // The release request comes first, because it changes what a later interruption means.
        let mut sources = vec![self.woken.raw(), self.interrupted.raw()];
        sources.extend(others);
        let woken_by = wait_for_any(&sources, timeout).ok().flatten();
        let meaning = woken_by.and_then(|index| [Signal::Urg, Signal::Term].get(index).copied());
        meaning.map(Received).into_iter().collect()
    }
}

fn spawn_in(job: &Job, program: &OsString, arguments: &[OsString]) -> io::Result<Pinned> {
    let (input, output, error) = (io::stdin(), io::stdout(), io::stderr());
    let stdio = [input.as_handle(), output.as_handle(), error.as_handle()].map(Some);
    let (program, arguments) = (program.into(), arguments.to_vec());
    Spawn { program, arguments, stdio, job: Some(job), ..Spawn::default() }.start()
}

/// The executor that this process runs under, perhaps with a shell in between.
pub(crate) fn executor_above(process: &Process) -> Option<Pid> {
    let parent = |child: &Process| {
        let mut parent = crate::os::process(child.parent).ok()??;
        describe(&mut parent).ok()?;
        (parent.started() <= child.started()).then_some(parent)
    };
    // Limit the depth, because reused PIDs can make parent links loop.
    let mut ancestors = std::iter::successors(parent(process), parent).take(64);
    ancestors.find(|it| it.subcommand() == Some("executor")).map(|it| it.pid())
}

/// Ends this process with the same code.
pub fn exit_like(exit: Exit) -> ! {
    std::process::exit(match exit {
        Exit::Code(code) => code,
        Exit::Signal(signal) => 128 + signal,
        Exit::Unknown => 1,
    })
}

/// Runs the command, and exits with its status. Returns only if it cannot be started.
pub fn become_command(program: &OsString, arguments: &[OsString]) -> io::Error {
    let run = || {
        let (_relay, job) = (Relay::start()?, Job::unnamed()?);
        let child = spawn_in(&job, program, arguments)?;
        while !child.wait(Duration::MAX)? {}
        Ok(child.exit())
    };
    run().map_or_else(|error| error, |exit| exit_like(exit))
}
