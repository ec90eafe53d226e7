//! A handle on one process. A signal sent through it cannot reach another with the same PID.

use std::io;
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::time::{Duration, Instant};

use rustix::io::{Errno, retry_on_intr};
use rustix::process::{self as raw, PidfdFlags};

use super::table;
use super::wait::poll;
use crate::model::{Identity, Pid, Signal};

const PIDFS_MAGIC: u32 = 0x5049_4446;

/// A pidfd, and the identity of the process behind it.
#[derive(Debug)]
pub struct Pinned {
    identity: Identity,
    fd: OwnedFd,
}

impl Pinned {
    /// Pins exactly this process. `None`: it is gone, whoever has its PID now.
    pub fn open(identity: &Identity) -> io::Result<Option<Self>> {
        let Some((fd, inode)) = open_pidfd(identity.pid)? else { return Ok(None) };
        let found = match table::process(identity.pid)? {
            Some(process) => Identity { inode, ..process.identity },
            // `hidepid` hides a process that has changed its user, but the inode still names it.
            None if inode.is_some() && inode == identity.inode => {
                Identity { boot: crate::os::boot_id()?, ..*identity }
            }
            None => return Ok(None),
        };
        Ok(found.is(identity).then_some(Self { identity: found, fd }))
    }

    /// Pins whichever process has this PID now, a zombie too.
    pub fn open_pid(pid: Pid) -> io::Result<Option<Self>> {
        let Some((fd, inode)) = open_pidfd(pid)? else { return Ok(None) };
        // Read after pinning. Should the PID change hands in between, the pidfd is that of a dead
        // process, and signals through it reach nobody.
        let Some(process) = table::process(pid)? else { return Ok(None) };
        Ok(Some(Self { identity: Identity { inode, ..process.identity }, fd }))
    }

    pub fn identity(&self) -> Identity {
        self.identity
    }

    /// Sends a signal. A process that has ended meanwhile is no error.
    pub fn signal(&self, signal: Signal) -> io::Result<()> {
        match raw::pidfd_send_signal(&self.fd, raw_signal(signal)) {
            Ok(()) | Err(Errno::SRCH) => Ok(()),
            Err(error) => Err(error.into()),
        }
    }

    /// Blocks until it has ended (`true`) or the time is up (`false`).
    pub(in crate::os) fn wait(&self, timeout: Duration) -> io::Result<bool> {
        let start = Instant::now();
        Ok(retry_on_intr(|| poll([self.as_fd()], Some(timeout.saturating_sub(start.elapsed()))))?)
    }
}

/// A pidfd, and its inode on kernels where that is unique. `None`: no process has this PID.
fn open_pidfd(pid: Pid) -> io::Result<Option<(OwnedFd, Option<u64>)>> {
    let Some(pid) = i32::try_from(pid.0).ok().and_then(raw::Pid::from_raw) else {
        return Ok(None);
    };
    let fd = match raw::pidfd_open(pid, PidfdFlags::empty()) {
        Ok(fd) => fd,
        // The last two mean that the number now belongs to a thread.
        Err(Errno::SRCH | Errno::INVAL | Errno::NOENT) => return Ok(None),
        Err(error) => return Err(error.into()),
    };
    // Before pidfs, all pidfds share one inode.
    let unique = rustix::fs::fstatfs(&fd)?.f_type as u32 == PIDFS_MAGIC;
    let inode = if unique { Some(rustix::fs::fstat(&fd)?.st_ino) } else { None };
    Ok(Some((fd, inode)))
}

/// Readable once the process has ended.
impl AsFd for Pinned {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.fd.as_fd()
    }
}

/// Sends `signal` and then SIGCONT to each of `targets`. Returns the refusals.
///
/// `allowed` is for Windows, where a request also reaches other processes on the same console.
pub(crate) fn ask_to_stop(
    targets: &[Identity],
    signal: Signal,
    _allowed: &[Identity],
) -> Vec<(Pid, io::Error)> {
    let ask = |target: &Identity| match Pinned::open(target)? {
        Some(pinned) => pinned.signal(signal).and_then(|()| pinned.signal(Signal::Cont)),
        None => Ok(()),
    };
    targets.iter().filter_map(|target| Some((target.pid, ask(target).err()?))).collect()
}

/// Whether this system has the signal, or something that means the same.
pub(crate) fn can_send(_: Signal) -> bool {
    true
}

pub(super) fn raw_signal(signal: Signal) -> raw::Signal {
    use raw::Signal as Raw;
    match signal {
        Signal::Abrt => Raw::ABORT,
        Signal::Alrm => Raw::ALARM,
        Signal::Bus => Raw::BUS,
        Signal::Chld => Raw::CHILD,
        Signal::Cont => Raw::CONT,
        Signal::Fpe => Raw::FPE,
        Signal::Hup => Raw::HUP,
        Signal::Ill => Raw::ILL,
        Signal::Int => Raw::INT,
        Signal::Io => Raw::IO,
        Signal::Kill => Raw::KILL,
        Signal::Pipe => Raw::PIPE,
        Signal::Prof => Raw::PROF,
        Signal::Quit => Raw::QUIT,
        Signal::Segv => Raw::SEGV,
        Signal::Stop => Raw::STOP,
        Signal::Sys => Raw::SYS,
        Signal::Term => Raw::TERM,
        Signal::Trap => Raw::TRAP,
        Signal::Tstp => Raw::TSTP,
        Signal::Ttin => Raw::TTIN,
        Signal::Ttou => Raw::TTOU,
        Signal::Urg => Raw::URG,
        Signal::Usr1 => Raw::USR1,
        Signal::Usr2 => Raw::USR2,
        Signal::Winch => Raw::WINCH,
        Signal::Xcpu => Raw::XCPU,
        Signal::Xfsz => Raw::XFSZ,
    }
}

#[cfg(test)]
mod tests {
    use std::process::{Command, Stdio};

    use super::*;
    use crate::model::Ticks;
    use crate::os::wait_for_exits;

    #[test]
    fn the_models_numbers_of_signals_are_the_kernels() {
        for &signal in Signal::ALL {
            assert_eq!(Signal::numbered(raw_signal(signal).as_raw()), Some(signal));
        }
    }

    #[test]
    fn only_the_very_process_can_be_pinned_and_ended() {
        // `cat` ends with this test, whatever happens, because its input closes.
        let mut child = Command::new("cat").stdin(Stdio::piped()).spawn().unwrap();
        let identity = Pinned::open_pid(Pid(child.id())).unwrap().unwrap().identity();

        let earlier = Identity { started: Ticks(identity.started.0 - 1), ..identity };
        assert!(Pinned::open(&earlier).unwrap().is_none());

        let pinned = Pinned::open(&identity).unwrap().unwrap();
        assert!(!pinned.has_exited().unwrap());
        pinned.signal(Signal::Kill).unwrap();
        assert!(wait_for_exits([&pinned], Duration::from_secs(60)).unwrap());
        child.wait().unwrap();
        assert!(Pinned::open(&identity).unwrap().is_none());
    }
}
