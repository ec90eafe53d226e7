//! Support for a process that stands between a supervisor and a task. That process receives every
//! signal as an event, and exits with the task's status.

use std::ffi::OsString;
use std::fs::File;
use std::io::{self, Read};
use std::mem::offset_of;
use std::os::fd::AsFd;
use std::os::unix::process::CommandExt;
use std::process::Command;
use std::time::Duration;

use rustix::process::{Resource, Rlimit, setrlimit};

use super::pinned::{Pinned, raw_signal};
use super::supervise::become_subreaper;
use super::wait::{block_only, poll, signal_file};
use crate::model::{Pid, Process, Signal};
use crate::os::{Containment, Exit};

pub struct Relay {
    signals: File,
}

/// A signal that has arrived, of any number.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Received(i32);

impl Received {
    pub fn is(self, signal: Signal) -> bool {
        self.0 == raw_signal(signal).as_raw()
    }

    pub(crate) fn forward(self, to: &Pinned) {
        // SAFETY: the number came from a signalfd, which never delivers libc's reserved signals.
        let signal = unsafe { rustix::process::Signal::from_raw_unchecked(self.0) };
        // This fails only if the process has ended, which the caller sees next.
        let _ = rustix::process::pidfd_send_signal(to, signal);
    }
}

impl Relay {
    /// Blocks every signal, and adopts every descendant that loses its parent. The calling process
    /// must have a single thread.
    pub fn start() -> io::Result<Self> {
        become_subreaper()?;
        Ok(Self { signals: signal_file(1..=libc::SIGRTMAX())? })
    }

    /// Starts a command with the run tag of `containment` and this process's stdio.
    /// The command dies if this process does.
    pub(crate) fn spawn(
        &self,
        program: &OsString,
        arguments: &[OsString],
        containment: &Containment,
    ) -> io::Result<Pinned> {
        let (tag, parent) = (containment.tagger(), rustix::process::getpid());
        let prepare = move || {
            tag();
            rustix::process::set_parent_process_death_signal(Some(rustix::process::Signal::KILL))?;
            block_only([]);
            let has_parent = rustix::process::getppid() == Some(parent);
            if has_parent { Ok(()) } else { Err(io::ErrorKind::Interrupted.into()) }
        };
        let mut command = Command::new(program);
        // SAFETY: `prepare` only makes system calls.
        let child = unsafe { command.args(arguments).pre_exec(prepare) }.spawn()?;
        Pinned::open_own(child.id())
    }

    /// Sleeps until a signal arrives, one of `processes` ends or the time is up. Returns the
    /// signals for the task: not SIGCHLD, nor those that a terminal sent to the whole group.
    pub fn wait(&mut self, processes: &[&Pinned], timeout: Option<Duration>) -> Vec<Received> {
        let sources = processes.iter().map(|process| process.as_fd()).chain([self.signals.as_fd()]);
        // The caller checks everything again, whatever ended the sleep.
        let _ = poll(sources, timeout);

        let mut received = Vec::new();
        let mut info = [0; size_of::<libc::signalfd_siginfo>()];
        while self.signals.read_exact(&mut info).is_ok() {
            let field = |at: usize| i32::from_ne_bytes(std::array::from_fn(|byte| info[at + byte]));
            let number = field(offset_of!(libc::signalfd_siginfo, ssi_signo));
            let origin = field(offset_of!(libc::signalfd_siginfo, ssi_code));
            if number != libc::SIGCHLD && origin != libc::SI_KERNEL {
                received.push(Received(number));
            }
        }
        received
    }
}

/// The executor above `process`, which is its session leader. A shell may be in between.
pub(crate) fn executor_above(process: &Process) -> Option<Pid> {
    (!process.leads_session()).then_some(process.session)
}

/// Ends this process with the same code, or by the same signal.
pub fn exit_like(exit: Exit) -> ! {
    let code = match exit {
        Exit::Code(code) => code,
        Exit::Unknown => 1,
        Exit::Signal(signal) => {
            // Dump no core, because it would overwrite the task's core file.
            let _ = setrlimit(Resource::Core, Rlimit { current: Some(0), maximum: Some(0) });
            // The other signals stay blocked, so that a pending one cannot end the process first.
            block_only((1..=libc::SIGRTMAX()).filter(|other| *other != signal));
            // SAFETY: the default disposition runs no code.
            unsafe {
                libc::signal(signal, libc::SIG_DFL);
                libc::raise(signal);
            }
            // The first process of a PID namespace cannot be killed from inside.
            128 + signal
        }
    };
    std::process::exit(code)
}

/// Replaces this process with the command. Returns only if that fails.
pub fn become_command(program: &OsString, arguments: &[OsString]) -> io::Error {
    Command::new(program).args(arguments).exec()
}
