//! Starting executors and tasks.

use std::fs::{self, File};
use std::io;
use std::os::unix::process::CommandExt;
use std::path::Path;
use std::process::{Command, Stdio};

use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};

use super::{Account, Bounds};
use crate::model::{Identity, Pid};
use crate::os::{Launch, Pinned, own_identity};

/// Starts `<this program> executor <folder>`, with nothing of the caller's but `variables`.
pub fn spawn_executor(folder: &Path, variables: &[(&str, String)]) -> io::Result<Pinned> {
    // The link still leads to this very program after an upgrade has replaced the file.
    let mut child = Command::new("/proc/self/exe")
        .arg0(std::env::args_os().next().unwrap_or_default())
        .arg("executor")
        .arg(folder)
        .env_clear()
        .envs(variables.iter().cloned())
        .current_dir("/")
        .stdin(Stdio::null())
        .stdout(Stdio::null())
        .stderr(Stdio::null())
        .spawn()?;
    let pinned = Pinned::open_pid(Pid(child.id()));
    pinned.and_then(|pinned| pinned.ok_or(io::ErrorKind::NotFound.into())).inspect_err(|_| {
        // Unwatched, it would end as a zombie. Whatever it has begun, its successor finds.
        let _ = child.kill();
        let _ = child.wait();
    })
}

/// Detaches the calling process from whoever started it, and makes it the parent of every
/// descendant that loses its own. Call it before opening anything.
pub fn become_executor() -> io::Result<Identity> {
    // Fails only for a process that already leads a group, as when a shell starts it.
    let _ = rustix::process::setsid();
    rustix::process::set_child_subreaper(Some(rustix::process::getpid()))?;
    rustix::thread::set_name(c"opsctl")?;
    // The agent may have been given descriptors, a pipe for example, that it passed on unawares.
    let open: Vec<i32> = fs::read_dir("/proc/self/fd")?
        .filter_map(|entry| entry.ok()?.file_name().to_str()?.parse().ok())
        .collect();
    for descriptor in open.into_iter().filter(|&descriptor| descriptor > 2) {
        // SAFETY: nothing in this process owns a descriptor yet.
        unsafe { libc::close(descriptor) };
    }
    // SAFETY: neither disposition runs code. Children of a process that ignores SIGCHLD leave
    // no status, and a log that outgrows a size limit must not kill its keeper.
    unsafe {
        libc::signal(libc::SIGCHLD, libc::SIG_DFL);
        libc::signal(libc::SIGXFSZ, libc::SIG_IGN);
    }
    own_identity()
}

impl Launch {
    /// Starts the command inside `bounds`. For a process with a single thread.
    ///
    /// `announce` runs in the new process before anything else does, and the command runs only if
    /// it succeeds: whenever the caller dies, no command is running that was not announced.
    pub fn spawn(
        &self,
        bounds: &Bounds,
        [stdout, stderr]: [Option<File>; 2],
        mut announce: impl FnMut(Identity) -> io::Result<()> + Send + Sync + 'static,
    ) -> io::Result<()> {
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
        let (bounds, account, open_files) = (bounds.clone(), self.account.clone(), self.open_files);
        let prepare = move || {
            announce(own_identity()?)?;
            bounds.enter()?;
            shed_inheritance(open_files);
            account.as_ref().map_or(Ok(()), Account::assume)
        };
        // SAFETY: the caller has one thread, so the child's copy of every lock is free and it may
        // allocate.
        unsafe { command.pre_exec(prepare) };
        command.spawn().map(drop)
    }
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
