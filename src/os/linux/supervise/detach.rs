//! Making a process independent of the one that started it.

use std::marker::PhantomData;
use std::os::unix::fs::MetadataExt;
use std::{fs, io};

use crate::model::Identity;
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

    /// Returns `true` in the new process.
    pub(super) fn fork(self) -> io::Result<bool> {
        // SAFETY: no other thread holds a lock, so the child may do whatever the parent may.
        match unsafe { libc::fork() } {
            -1 => Err(io::Error::last_os_error()),
            pid => Ok(pid == 0),
        }
    }
}

/// Leaves the caller's session, and adopts every descendant that loses its parent.
pub fn become_executor() -> io::Result<Identity> {
    leave_session()?;
    rustix::process::set_child_subreaper(Some(rustix::process::getpid()))?;
    // SAFETY: neither disposition runs code. Children of a process that ignores SIGCHLD leave
    // no status, and a log that outgrows a size limit must not kill the executor.
    unsafe {
        libc::signal(libc::SIGCHLD, libc::SIG_DFL);
        libc::signal(libc::SIGXFSZ, libc::SIG_IGN);
    }
    own_identity()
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
        assert!(std::thread::spawn(|| SingleThreaded::check().is_err()).join().unwrap());
    }
}
