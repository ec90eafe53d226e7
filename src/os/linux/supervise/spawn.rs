//! Starting a task.
//!
//! The task is created inside its cgroup, because moving it there takes the kernel milliseconds.
//! Only `clone3` can do that, and it leaves the parent's thread id in libc's copy of the thread's
//! state. So everything is prepared beforehand, and until `exec` the child only makes system calls,
//! as it does in `posix_spawn`. None of them reads that id.

use std::convert::Infallible;
use std::fs::File;
use std::io::{self, Read, Write};
use std::os::fd::AsRawFd;
use std::os::unix::net::UnixStream;

use rustix::io::{FdFlags, fcntl_setfd};
use rustix::process::{WaitOptions, waitpid};

use super::Containment;
use super::detach::{SingleThreaded, forked};
use super::output::spare_reader;
use crate::model::{Identity, Pid};
use crate::os::{Launch, Pinned};

impl Launch {
    /// Starts the command inside `containment`.
    ///
    /// The command runs only after `announce` has succeeded. So whenever the caller dies, no command
    /// is running that was not announced.
    pub(crate) fn spawn(
        &self,
        containment: &Containment,
        outputs: [Option<File>; 2],
        announce: impl FnOnce(Identity) -> io::Result<()>,
    ) -> io::Result<()> {
        let exec = self.prepare(containment, outputs)?;
        let own = containment.cgroup().filter(|cgroup| cgroup.is_v2());
        // `clone3` fails before Linux 5.7 and in many containers, and some kernels kill its child.
        let cgroup = own.and_then(|cgroup| File::open(cgroup.path()).ok());
        // SAFETY: `exec` only makes system calls.
        let create = |cgroup| unsafe { Child::create(SingleThreaded::check()?, cgroup, &exec) };
        let inside = cgroup.as_ref().and_then(|cgroup| create(Some(cgroup)).ok());
        let outside = own.filter(|_| inside.is_none());
        let mut child = inside.map_or_else(|| create(None), Ok)?;
        let started = (|| {
            outside.map_or(Ok(()), |cgroup| cgroup.add(child.pid))?;
            announce(Pinned::open_own(child.pid.0)?.identity())?;
            child.release()
        })();
        started.inspect_err(|_| child.discard())
    }

    /// Returns a function that turns the calling process into the task, and allocates nothing.
    fn prepare(
        &self,
        containment: &Containment,
        outputs: [Option<File>; 2],
    ) -> io::Result<impl Fn() -> io::Result<Infallible>> {
        let run = self.replacement(self.program.as_os_str(), &self.args)?;
        let null = || File::options().read(true).write(true).open("/dev/null");
        let [stdout, stderr] = outputs.map(|file| file.map_or_else(null, Ok));
        let (stdin, stdout, stderr) = (null()?, stdout?, stderr?);
        let readers = [spare_reader(&stdout)?, spare_reader(&stderr)?];
        // `spawn` itself puts the process in a cgroup v2 of its own.
        let inherit =
            self.inheritance(containment, containment.cgroup().filter(|it| !it.is_v2()))?;
        Ok(move || {
            rustix::stdio::dup2_stdin(&stdin)?;
            rustix::stdio::dup2_stdout(&stdout)?;
            rustix::stdio::dup2_stderr(&stderr)?;
            readers.iter().flatten().try_for_each(|it| fcntl_setfd(it, FdFlags::empty()))?;
            rustix::process::setpgid(None, None)?;
            inherit()?;
            Err(run())
        })
    }
}

/// A new process that waits for permission to run its command, and exits if its parent dies first.
struct Child {
    pid: Pid,
    channel: UnixStream,
}

impl Child {
    /// # Safety
    ///
    /// `exec` runs in the new process. It must not allocate, lock, panic or call `raise`.
    unsafe fn create(
        proof: SingleThreaded,
        cgroup: Option<&File>,
        exec: &impl Fn() -> io::Result<Infallible>,
    ) -> io::Result<Self> {
        let (channel, mut theirs) = UnixStream::pair()?;
        let pid = match cgroup {
            // SAFETY: the child only runs `exec` and makes system calls, and never returns.
            Some(cgroup) => unsafe { clone_into(proof, cgroup) }?,
            None => proof.fork()?,
        };
        let Some(pid) = pid else {
            drop(channel);
            if theirs.write_all(&[0]).and_then(|()| theirs.read_exact(&mut [0])).is_ok() {
                let Err(error) = exec();
                let _ = theirs.write_all(&error.raw_os_error().unwrap_or(libc::EIO).to_ne_bytes());
            }
            // SAFETY: the call takes no pointer.
            unsafe { libc::_exit(1) }
        };
        drop(theirs);
        let mut child = Self { pid, channel };
        if child.channel.read_exact(&mut [0]).is_err() {
            child.discard();
            return Err(io::Error::other("its process was killed as soon as it was created"));
        }
        Ok(child)
    }

    /// Lets it run the command, and waits until it does or has reported why it cannot.
    fn release(&mut self) -> io::Result<()> {
        let mut errno = [0; 4];
        match self.channel.write_all(&[0]).and_then(|()| self.channel.read_exact(&mut errno)) {
            Ok(()) => Err(io::Error::from_raw_os_error(i32::from_ne_bytes(errno))),
            // `exec` closes the channel. So does a kill, which the caller sees as the task's exit.
            Err(_) => Ok(()),
        }
    }

    fn discard(self) {
        drop(self.channel);
        let _ =
            waitpid(rustix::process::Pid::from_raw(self.pid.0.cast_signed()), WaitOptions::empty());
    }
}

/// As [`SingleThreaded::fork`], but the new process starts inside `cgroup`.
///
/// # Safety
///
/// The new process must use nothing that relies on libc's thread state.
unsafe fn clone_into(_: SingleThreaded, cgroup: &File) -> io::Result<Option<Pid>> {
    const CLONE_INTO_CGROUP: u64 = 1 << 33;
    // A `struct clone_args`, which libc lacks on some architectures.
    let (exit_signal, cgroup) = (libc::SIGCHLD as u64, cgroup.as_raw_fd() as u64);
    let arguments = [CLONE_INTO_CGROUP, 0, 0, 0, exit_signal, 0, 0, 0, 0, 0, cgroup];
    // SAFETY: the structure has the stated size and holds no pointer.
    forked(unsafe { libc::syscall(libc::SYS_clone3, &arguments, size_of_val(&arguments)) } as _)
}
