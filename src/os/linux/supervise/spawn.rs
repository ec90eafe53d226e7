//! Becoming an executor, and starting a task.

use std::convert::Infallible;
use std::fs::{self, File};
use std::io::{self, Write};
use std::os::fd::AsRawFd;
use std::os::unix::process::CommandExt;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::process::{Command, Stdio};

use rustix::process::{Pid, Resource, Rlimit, WaitOptions, getrlimit, setrlimit, waitpid};

use super::{Account, Containment};
use crate::model::Identity;
use crate::os::{Launch, own_identity};

/// Detaches the calling process from whoever started it, and makes it the parent of every
/// descendant that loses its own. Call it before opening anything.
pub fn become_executor() -> io::Result<Identity> {
    detach()?;
    rustix::process::set_child_subreaper(Some(rustix::process::getpid()))?;
    // SAFETY: neither disposition runs code. Children of a process that ignores SIGCHLD leave
    // no status, and a log that outgrows a size limit must not kill its keeper.
    unsafe {
        libc::signal(libc::SIGCHLD, libc::SIG_DFL);
        libc::signal(libc::SIGXFSZ, libc::SIG_IGN);
    }
    own_identity()
}

/// Leaves the session and the descriptors of whoever started this process.
pub(super) fn detach() -> io::Result<()> {
    // Fails only for a process that already leads a group, as when a shell starts it.
    let _ = rustix::process::setsid();
    rustix::thread::set_name(c"opsctl")?;
    // The agent may have been given descriptors, a pipe for example, that it passed on unawares.
    // SAFETY: nothing in this process owns a descriptor yet.
    if unsafe { libc::syscall(libc::SYS_close_range, 3, libc::c_uint::MAX, 0) } == 0 {
        return Ok(());
    }
    // Before Linux 5.9.
    let open: Vec<i32> = fs::read_dir("/proc/self/fd")?
        .filter_map(|entry| entry.ok()?.file_name().to_str()?.parse().ok())
        .collect();
    for descriptor in open.into_iter().filter(|&descriptor| descriptor > 2) {
        // SAFETY: as above.
        unsafe { libc::close(descriptor) };
    }
    Ok(())
}

impl Launch {
    /// Starts the command inside `containment`. For a process with a single thread.
    ///
    /// `announce` runs in the new process before anything else does, and the command runs only if
    /// it succeeds: whenever the caller dies, no command is running that was not announced.
    pub fn spawn(
        &self,
        containment: &Containment,
        mut outputs: [Option<File>; 2],
        mut announce: impl FnMut(Identity) -> io::Result<()>,
    ) -> io::Result<()> {
        let mut begin = |is_inside: bool| {
            announce(own_identity()?)?;
            if !is_inside {
                containment.enter()?;
            }
            Err(self.exec(std::mem::take(&mut outputs)))
        };
        // Moving a process into a cgroup takes the kernel many milliseconds.
        if let Containment::Cgroup(cgroup) = containment
            && let Ok(cgroup) = File::open(cgroup.path())
            && let Ok(Some(result)) = fork(Some(&cgroup), || begin(true))
        {
            return result;
        }
        // The caller learns of a stillbirth by the lack of an announcement.
        fork(None, || begin(false))?.unwrap_or(Ok(()))
    }

    fn exec(&self, [stdout, stderr]: [Option<File>; 2]) -> io::Error {
        let mut command = Command::new(&self.program);
        command
            .args(&self.args)
            .env_clear()
            .envs(&self.env)
            .current_dir(&self.directory)
            .process_group(0)
            .stdin(Stdio::null())
            .stdout(stdout.map_or_else(Stdio::null, Stdio::from))
            .stderr(stderr.map_or_else(Stdio::null, Stdio::from));
        let (account, open_files) = (self.account.clone(), self.open_files);
        let prepare = move || {
            shed_inheritance(open_files);
            account.as_ref().map_or(Ok(()), Account::assume)
        };
        // SAFETY: `exec` does not fork, so this is an ordinary call.
        unsafe { command.pre_exec(prepare) }.exec()
    }
}

/// Has a new process, born in `cgroup`, do `begin`, and waits until it has run a program or failed.
///
/// `begin` has not been called after an outer error or `None`, which is a death at birth.
fn fork(
    cgroup: Option<&File>,
    begin: impl FnOnce() -> io::Result<Infallible>,
) -> io::Result<Option<io::Result<()>>> {
    const BORN: &str = "+";
    let (reader, mut writer) = io::pipe()?;
    // SAFETY: the caller has one thread, so the child's copy of every lock is free and it may
    // allocate.
    let pid = unsafe { cgroup.map_or_else(|| libc::fork(), |_| bare_fork(cgroup)) };
    if pid == -1 {
        return Err(io::Error::last_os_error());
    }
    if pid == 0 {
        // Not even a panic may take the child back into the executor's code.
        let _ = catch_unwind(AssertUnwindSafe(|| {
            writer.write_all(BORN.as_bytes())?;
            let Err(error) = begin();
            write!(writer, "{error}")
        }));
        // SAFETY: the call takes no pointer.
        unsafe { libc::_exit(1) }
    }
    drop(writer);
    let result = match io::read_to_string(reader).as_deref() {
        // After a failed read the command may be running, so it must not be tried again.
        Ok(BORN) | Err(_) => return Ok(Some(Ok(()))),
        Ok(report) => report.strip_prefix(BORN).map(|why| Err(io::Error::other(why))),
    };
    let _ = waitpid(Pid::from_raw(pid), WaitOptions::empty());
    Ok(result)
}

/// As `fork`, and as unsafe, but without libc's bookkeeping for threads, which copies pages.
/// It fails in many containers, and with a `cgroup` before Linux 5.7.
pub(super) unsafe fn bare_fork(cgroup: Option<&File>) -> libc::pid_t {
    const CLONE_INTO_CGROUP: u64 = 1 << 33;
    let (flags, cgroup) = cgroup.map_or((0, 0), |it| (CLONE_INTO_CGROUP, it.as_raw_fd() as u64));
    // A `struct clone_args`, which libc lacks on some architectures.
    let arguments = [flags, 0, 0, 0, libc::SIGCHLD as u64, 0, 0, 0, 0, 0, cgroup];
    // SAFETY: the structure has the stated size, and holds no pointer.
    unsafe { libc::syscall(libc::SYS_clone3, &raw const arguments, size_of_val(&arguments)) as _ }
}

/// Undoes what would otherwise pass from the agent to a task across `exec`.
fn shed_inheritance(open_files: Option<u64>) {
    // SAFETY: all zeros are the default disposition, which runs no code, and the empty set.
    unsafe {
        // Not through libc, which leaves two signals of its own ignored and refuses to reset them.
        let (default, set_bytes) = ([0u64; 8], size_of::<u64>());
        for signal in 1..=libc::SIGRTMAX() {
            libc::syscall(libc::SYS_rt_sigaction, signal, default.as_ptr(), 0usize, set_bytes);
        }
        libc::sigprocmask(libc::SIG_SETMASK, &std::mem::zeroed(), std::ptr::null_mut());
    }
    // Refused only where it would lower the score, and so grant what the agent lacks.
    let _ = fs::write("/proc/self/oom_score_adj", "0");
    if open_files.is_some() {
        let limit = Rlimit { current: open_files, ..getrlimit(Resource::Nofile) };
        let _ = setrlimit(Resource::Nofile, limit);
    }
}
