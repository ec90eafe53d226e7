//! What an executor waits on between events.

use std::fs::File;
use std::io::{self, Read};
use std::os::fd::{AsFd, AsRawFd};
use std::path::Path;
use std::time::Duration;

use crate::model::Signal;
use crate::os::Pinned;
use crate::os::linux::wait::{poll, signal_file};

const DN_MODIFY: libc::c_int = 2;

/// Wakes when a child ends, when the agent calls [`wake`], and when a file in the run's folder
/// grows.
pub(crate) struct Waker {
    signals: File,
    folder: File,
}

/// Wakes an executor. The signal is one that does nothing to a process that is not yet listening.
pub(crate) fn wake(executor: &Pinned) -> io::Result<()> {
    executor.signal(Signal::Urg)
}

impl Waker {
    /// For a process with a single thread: it blocks the signals that it listens to.
    pub(crate) fn new(folder: &Path) -> io::Result<Self> {
        let signals = signal_file([libc::SIGCHLD, libc::SIGURG, libc::SIGIO])?;
        Ok(Self { signals, folder: File::open(folder)? })
    }

    /// Asks to be woken once, at the next write in the folder. `false`: this kernel cannot do that.
    ///
    /// This is dnotify, because a user gets only 128 inotify instances.
    pub(crate) fn watch_folder(&self) -> bool {
        // SAFETY: the descriptor is open, and the command takes an integer.
        unsafe { libc::fcntl(self.folder.as_raw_fd(), libc::F_NOTIFY, DN_MODIFY) == 0 }
    }

    /// Sleeps until it is woken, `process` ends or the time is up.
    pub(crate) fn wait(&mut self, process: Option<&Pinned>, timeout: Option<Duration>) {
        // The caller checks everything again, whatever ended the sleep.
        let _ = poll(process.map(AsFd::as_fd).into_iter().chain([self.signals.as_fd()]), timeout);
        let _ = self.signals.read(&mut [0; 4 * size_of::<libc::signalfd_siginfo>()]);
    }
}
