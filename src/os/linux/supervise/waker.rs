//! What an executor waits on between events.

use std::fs::File;
use std::io::{self, Read};
use std::mem::MaybeUninit;
use std::os::fd::{AsFd, AsRawFd, FromRawFd};
use std::path::Path;
use std::time::Duration;

use rustix::event::{PollFd, PollFlags, Timespec, poll};

use crate::model::Signal;
use crate::os::Pinned;

const DN_MODIFY: libc::c_int = 2;

/// Wakes when a child ends, when the agent calls [`wake`], and when a file in the run's folder
/// grows.
pub struct Waker {
    signals: File,
    folder: File,
}

/// Wakes an executor. The signal is one that does nothing to a process that is not yet listening.
pub fn wake(executor: &Pinned) -> io::Result<()> {
    executor.signal(Signal::Urg)
}

impl Waker {
    /// For a process with a single thread: it blocks the signals that it listens to.
    pub fn new(folder: &Path) -> io::Result<Self> {
        let mut set = MaybeUninit::uninit();
        // SAFETY: `sigemptyset` initialises the set before the other calls read it. A new
        // descriptor has no other owner.
        let signals = unsafe {
            libc::sigemptyset(set.as_mut_ptr());
            for signal in [libc::SIGCHLD, libc::SIGURG, libc::SIGIO] {
                libc::sigaddset(set.as_mut_ptr(), signal);
            }
            libc::sigprocmask(libc::SIG_SETMASK, set.as_ptr(), std::ptr::null_mut());
            match libc::signalfd(-1, set.as_ptr(), libc::SFD_CLOEXEC | libc::SFD_NONBLOCK) {
                -1 => return Err(io::Error::last_os_error()),
                descriptor => File::from_raw_fd(descriptor),
            }
        };
        Ok(Self { signals, folder: File::open(folder)? })
    }

    /// Asks to be woken once, at the next write in the folder. `false`: this kernel cannot do that.
    ///
    /// This is dnotify, because a user gets only 128 inotify instances.
    pub fn watch_folder(&self) -> bool {
        // SAFETY: the descriptor is open, and the command takes an integer.
        unsafe { libc::fcntl(self.folder.as_raw_fd(), libc::F_NOTIFY, DN_MODIFY) == 0 }
    }

    /// Sleeps until it is woken, `process` ends or the time is up.
    pub fn wait(&mut self, process: Option<&Pinned>, timeout: Option<Duration>) {
        let sources = [Some(self.signals.as_fd()), process.map(AsFd::as_fd)];
        let mut sources: Vec<_> =
            sources.iter().flatten().map(|source| PollFd::new(source, PollFlags::IN)).collect();
        let timeout = timeout.and_then(|timeout| Timespec::try_from(timeout).ok());
        // The caller checks everything again, whatever ended the sleep.
        let _ = poll(&mut sources, timeout.as_ref());
        let _ = self.signals.read(&mut [0; 4 * size_of::<libc::signalfd_siginfo>()]);
    }
}
