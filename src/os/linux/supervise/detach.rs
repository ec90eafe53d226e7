//! Making a process independent of the one that started it.

use std::marker::PhantomData;
use std::os::unix::fs::MetadataExt;
use std::{fs, io};

use crate::model::{Identity, Pid};
use crate::os::own_identity;

/// Proof that this process has one thread. It cannot be copied or sent to another thread, and each
/// use consumes it.
pub(super) struct SingleThreaded(PhantomData<*const ()>);

impl SingleThreaded {
    pub(super) fn check() -> io::Result<Self> {
        // The folder has one link for each thread, and two of its own.
        match fs::metadata("/proc/self/task")?.nlink() {
            3 => Ok(Self(PhantomData)),
            _ => Err(io::Error::other("this process has more than one thread")),
        }
    }

    /// Returns the child's PID, or `None` in the child.
    pub(super) fn fork(self) -> io::Result<Option<Pid>> {
        // SAFETY: no other thread holds a lock, so the child may do whatever the parent may.
        forked(unsafe { libc::fork() })
    }
}

/// Interprets what `fork` or `clone3` has just returned.
pub(super) fn forked(result: libc::pid_t) -> io::Result<Option<Pid>> {
    let pid = u32::try_from(result).map_err(|_| io::Error::last_os_error())?;
    Ok((pid != 0).then_some(Pid(pid)))
}

/// Leaves the caller's session, and adopts every descendant that loses its parent.
pub(crate) fn become_executor() -> io::Result<Identity> {
    leave_session()?;
    become_subreaper()?;
    // SAFETY: ignoring a signal runs no code. A log that outgrows a size limit must not kill us.
    unsafe { libc::signal(libc::SIGXFSZ, libc::SIG_IGN) };
    own_identity()
}

/// Adopts every descendant that loses its parent.
pub(in crate::os) fn become_subreaper() -> io::Result<()> {
    // SAFETY: the default runs no code. A process that ignores SIGCHLD gets no exit statuses.
    unsafe { libc::signal(libc::SIGCHLD, libc::SIG_DFL) };
    Ok(rustix::process::set_child_subreaper(Some(rustix::process::getpid()))?)
}

pub(super) fn leave_session() -> io::Result<()> {
    // Fails only for a process that already leads a group, as when a shell starts it.
    let _ = rustix::process::setsid();
    Ok(rustix::thread::set_name(c"opsctl")?)
}

/// Keeps descriptors that this process has inherited, a pipe for example, from its children.
pub(in crate::os) fn close_inherited_on_exec() -> io::Result<()> {
    for entry in fs::read_dir("/proc/self/fd")? {
        if let Some(descriptor @ 3..) = entry?.file_name().to_str().and_then(|it| it.parse().ok()) {
            // SAFETY: the flag leaves the descriptor open for whoever owns it in this process.
            unsafe { libc::fcntl(descriptor, libc::F_SETFD, libc::FD_CLOEXEC) };
        }
    }
    Ok(())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn there_is_no_proof_beside_a_second_thread() {
        assert!(std::thread::scope(|it| it
            .spawn(|| SingleThreaded::check().is_err())
            .join()
            .unwrap()));
    }
}
