//! What an executor waits on between events.

use std::fs::File;
use std::io::{self, Read};
use std::os::fd::{AsFd, AsRawFd};
use std::os::unix::fs::OpenOptionsExt;
use std::path::Path;
use std::time::Duration;

use crate::model::Signal;
use crate::os::linux::wait::{poll, signal_file};
use crate::os::{Pinned, Pipe};

const DN_MODIFY: libc::c_int = 0x02;
const DN_DELETE: libc::c_int = 0x08;
const DN_RENAME: libc::c_int = 0x10;

/// Wakes when a child ends, when the agent calls [`wake`], and when a watched folder changes.
pub(crate) struct Waker {
    signals: File,
    /// Each is watched for as long as it is open.
    folders: Vec<File>,
}

/// Wakes an executor. The signal is one that does nothing to a process that is not yet listening.
pub(crate) fn wake(executor: &Pinned) -> io::Result<()> {
    executor.signal(Signal::Urg)
}

impl Waker {
    /// For a process with a single thread: it blocks the signals that it listens to.
    pub(crate) fn new() -> io::Result<Self> {
        let signals = signal_file([libc::SIGCHLD, libc::SIGURG, libc::SIGIO])?;
        Ok(Self { signals, folders: Vec::new() })
    }

    /// Asks to be woken once, when a file grows in `spools` or goes from `logs`. `false`: this kernel
    /// cannot do that.
    ///
    /// This is dnotify, because a user gets only 128 inotify instances.
    pub(crate) fn watch(&mut self, spools: Option<&Path>, logs: &Path) -> bool {
        self.folders.clear();
        // Without this watch, a deleted log is replaced at the task's next write.
        self.notify(logs, DN_DELETE | DN_RENAME);
        spools.is_none_or(|folder| self.notify(folder, DN_MODIFY))
    }

    fn notify(&mut self, path: &Path, events: libc::c_int) -> bool {
        let folder = File::options().read(true).custom_flags(libc::O_DIRECTORY).open(path);
        folder.is_ok_and(|folder| {
            // SAFETY: the descriptor is open, and the command takes an integer.
            let status = unsafe { libc::fcntl(folder.as_raw_fd(), libc::F_NOTIFY, events) };
            self.folders.push(folder);
            status == 0
        })
    }

    /// Sleeps until it is woken, `process` ends, a pipe has output or the time is up.
    pub(crate) fn wait(
        &mut self,
        process: Option<&Pinned>,
        pipes: &[&Pipe],
        timeout: Option<Duration>,
    ) {
        let sources = pipes.iter().map(|pipe| pipe.as_fd()).chain(process.map(AsFd::as_fd));
        // The caller checks everything again, whatever ended the sleep.
        let _ = poll(sources.chain([self.signals.as_fd()]), timeout);
        let _ = self.signals.read(&mut [0; 4 * size_of::<libc::signalfd_siginfo>()]);
    }
}
