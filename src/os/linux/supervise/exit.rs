//! Learning that a process has ended, and how.

use std::io;
use std::os::fd::{AsFd, AsRawFd};

use rustix::io::Errno;
use rustix::process::{WaitId, WaitIdOptions, WaitOptions, wait, waitid};
use tokio::io::Interest;
use tokio::io::unix::AsyncFd;

use crate::model::Pid;
use crate::os::linux::member::Stat;
use crate::os::linux::procfs::Folder;
use crate::os::{Exit, Pinned, Reaped};

impl Exit {
    pub(super) fn from_status(status: i32) -> Self {
        match libc::WIFSIGNALED(status) {
            true => Self::Signal(libc::WTERMSIG(status)),
            false => Self::Code(libc::WEXITSTATUS(status)),
        }
    }
}

/// Collects every child that has ended, without waiting.
pub(crate) fn reap_children(main: Option<&Pinned>) -> Reaped {
    let (main, mut exit) = (main.map(|main| main.identity().pid), None);
    loop {
        match wait(WaitOptions::NOHANG) {
            Ok(Some((pid, status))) if main == Some(Pid(pid.as_raw_pid().unsigned_abs())) => {
                exit = Some(Exit::from_status(status.as_raw()));
            }
            Ok(Some(_)) => {}
            end => return Reaped { exit, has_children: !matches!(end, Err(Errno::CHILD)) },
        }
    }
}

/// Collects an executor that has ended, if it is the caller's child.
pub(crate) fn collect_executor(executor: &Pinned) {
    let _ = waitid(WaitId::PidFd(executor.as_fd()), WaitIdOptions::EXITED | WaitIdOptions::NOHANG);
}

/// Completes when the process has ended, or fails if it cannot be watched.
pub(crate) async fn watch_exit(process: &Pinned) -> io::Result<()> {
    // SAFETY: the borrow keeps the descriptor open, and the same, for as long as it is registered.
    let watched = unsafe { AsyncFd::register_with_interest(process.as_fd(), Interest::READABLE) }?;
    watched.readable().await.map(drop)
}

/// How a process that is not the caller's child has ended.
///
/// A zombie shows its status. Once it is collected, only Linux 6.15 and later still know.
pub(crate) fn exit_of(process: &Pinned) -> Exit {
    let status = status_of_zombie(process).or_else(|| status_kept_by_pidfd(process));
    status.map_or(Exit::Unknown, Exit::from_status)
}

fn status_of_zombie(process: &Pinned) -> Option<i32> {
    let folder = Folder::of(process.identity().pid).ok()?;
    let stat = Stat::read(&folder)?;
    let status = stat.field(52)?.parse().ok()?;
    // A reader who may not trace the process is shown a status of 0. Field 35 and the file `io`
    // are withheld under the same rule.
    let shown = status != 0 || stat.field(35)? != "0" || folder.text("io").is_ok();
    let same = Pinned::open(&process.identity()).ok()?.is_some();
    (shown && same).then_some(status)
}

fn status_kept_by_pidfd(process: &Pinned) -> Option<i32> {
    const EXIT: u64 = libc::PIDFD_INFO_EXIT as u64;
    // SAFETY: the structure is all integers, and the request's number encodes its size.
    let (result, info) = unsafe {
        let mut info: libc::pidfd_info = std::mem::zeroed();
        info.mask = EXIT;
        (libc::ioctl(process.as_fd().as_raw_fd(), libc::PIDFD_GET_INFO, &mut info), info)
    };
    (result == 0 && info.mask & EXIT != 0).then_some(info.exit_code)
}

/// Ends the calling process as SIGKILL does: at once, and with no core dump.
pub(crate) fn die() -> ! {
    let _ = rustix::process::kill_process(rustix::process::getpid(), rustix::process::Signal::KILL);
    std::process::abort()
}
