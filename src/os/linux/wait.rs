//! Waiting for descriptors and signals.

use std::fs::File;
use std::os::fd::{BorrowedFd, FromRawFd};
use std::time::Duration;
use std::{io, mem, ptr};

use rustix::event::{PollFd, PollFlags, Timespec};

/// Sleeps until one of `sources` is readable (`true`) or the time is up (`false`).
pub(super) fn poll<'a>(
    sources: impl IntoIterator<Item = BorrowedFd<'a>>,
    timeout: Option<Duration>,
) -> rustix::io::Result<bool> {
    let mut sources: Vec<_> =
        sources.into_iter().map(|it| PollFd::from_borrowed_fd(it, PollFlags::IN)).collect();
    let timeout = timeout.and_then(|timeout| Timespec::try_from(timeout).ok());
    Ok(rustix::event::poll(&mut sources, timeout.as_ref())? > 0)
}

/// Blocks exactly these signals in the calling thread. It allocates nothing.
pub(super) fn block_only(signals: impl IntoIterator<Item = libc::c_int>) -> libc::sigset_t {
    // SAFETY: all zeros is the empty set. libc refuses to add the signals that it reserves.
    unsafe {
        let mut set = mem::zeroed();
        signals.into_iter().for_each(|signal| _ = libc::sigaddset(&mut set, signal));
        libc::sigprocmask(libc::SIG_SETMASK, &set, ptr::null_mut());
        set
    }
}

/// Makes these signals arrive as records in a file. The process must have a single thread.
pub(super) fn signal_file(signals: impl IntoIterator<Item = libc::c_int>) -> io::Result<File> {
    // SAFETY: the set is valid, and a new descriptor has no other owner.
    unsafe {
        match libc::signalfd(-1, &block_only(signals), libc::SFD_CLOEXEC | libc::SFD_NONBLOCK) {
            -1 => Err(io::Error::last_os_error()),
            descriptor => Ok(File::from_raw_fd(descriptor)),
        }
    }
}
