//! Moves a running process out of its old task's cgroups, and keeps its log pipes open.

use std::fs::{self, File};
use std::io::{self, Write};
use std::os::fd::AsFd;
use std::os::unix::fs::{FileTypeExt, MetadataExt, OpenOptionsExt};
use std::os::unix::process::CommandExt;
use std::path::PathBuf;
use std::process::{Command, Stdio};
use std::time::Duration;

use rustix::event::{PollFd, PollFlags, Timespec, poll};

use super::pinned::Pinned;
use super::relay::unblock_signals;
use crate::model::{Identity, Pid};

/// The cgroup v2 leaf for adopted processes. Not the root: an inner node may hold no process.
const HOME: &str = "opsctl-adopted";

/// Moves a process, but not its children, to cgroups that no agent manages: the root of each v1
/// hierarchy, and opsctl's own leaf in v2.
pub fn leave_cgroups(process: &Identity) -> io::Result<()> {
    let mounts = fs::read_to_string("/proc/self/mounts")?;
    let mut result = Ok(());
    for line in mounts.lines() {
        let home = match line.split(' ').collect::<Vec<_>>()[..] {
            [_, path, "cgroup", ..] => PathBuf::from(path),
            [_, path, "cgroup2", ..] => PathBuf::from(path).join(HOME),
            _ => continue,
        };
        let list = fs::create_dir_all(&home)
            .and_then(|()| File::options().write(true).open(home.join("cgroup.procs")));
        // The kernel takes only a PID here, so the identity is checked at the last moment.
        let moved = list.and_then(|mut list| match Pinned::open(process)? {
            Some(_) => list.write_all(process.pid.to_string().as_bytes()),
            None => Ok(()),
        });
        result = result.and(
            moved.or_else(|error| if super::table::is_gone(&error) { Ok(()) } else { Err(error) }),
        );
    }
    result
}

/// Starts this program again in a session of its own, with only these files open.
pub fn spawn_detached(arguments: &[String], [stdout, stderr]: [File; 2]) -> io::Result<Identity> {
    let mut command = Command::new("/proc/self/exe");
    command.arg0("opsctl").args(arguments).env_clear().current_dir("/");
    command.stdin(Stdio::null()).stdout(stdout).stderr(stderr);
    let detach = || {
        unblock_signals();
        Ok(rustix::process::setsid().map(drop)?)
    };
    // SAFETY: `detach` makes system calls only.
    let child = unsafe { command.pre_exec(detach) }.spawn()?;
    Ok(Pinned::open_pid(Pid(child.id()))?.ok_or(io::ErrorKind::NotFound)?.identity())
}

/// This process's stdout and stderr, as files.
pub fn own_outputs() -> io::Result<[File; 2]> {
    Ok([
        io::stdout().as_fd().try_clone_to_owned()?.into(),
        io::stderr().as_fd().try_clone_to_owned()?.into(),
    ])
}

/// The reading end of a named pipe that another process writes to. While it is open, the writer
/// gets no SIGPIPE.
pub struct Tap {
    pub pipe: File,
}

impl Tap {
    /// `None`: that descriptor is not a pipe, or the process is gone.
    pub fn open(process: &Identity, descriptor: u8) -> Option<Self> {
        let path = format!("/proc/{}/fd/{descriptor}", process.pid);
        fs::metadata(&path).ok().filter(|found| found.file_type().is_fifo())?;
        let pipe = File::options().read(true).custom_flags(libc::O_NONBLOCK).open(&path).ok()?;
        Pinned::open(process).ok()??;
        Some(Self { pipe })
    }

    pub fn has_data(&self) -> bool {
        rustix::io::ioctl_fionread(&self.pipe).is_ok_and(|bytes| bytes > 0)
    }

    /// Whether the pipe has been deleted. If so, nobody can open it, and it gets no new reader.
    pub fn is_deleted(&self) -> bool {
        self.pipe.metadata().is_ok_and(|pipe| pipe.nlink() == 0)
    }

    /// Whether that process has the same pipe open.
    pub fn is_open_in(&self, pid: Pid) -> bool {
        let Ok(ours) = self.pipe.metadata() else { return false };
        let descriptors = fs::read_dir(format!("/proc/{pid}/fd")).into_iter().flatten().flatten();
        let mut files = descriptors.filter_map(|entry| fs::metadata(entry.path()).ok());
        files.any(|file| (file.dev(), file.ino()) == (ours.dev(), ours.ino()))
    }

    /// Sleeps until one of `taps` has data, or the time is up.
    pub fn wait(taps: &[&Self], timeout: Duration) {
        let mut sources: Vec<_> =
            taps.iter().map(|tap| PollFd::new(&tap.pipe, PollFlags::IN)).collect();
        let woken = poll(&mut sources, Timespec::try_from(timeout).ok().as_ref())
            .is_ok_and(|ready| ready > 0);
        // A pipe with no writer left is always ready, so sleep to avoid a busy loop.
        if woken && !taps.iter().any(|tap| tap.has_data()) {
            std::thread::sleep(timeout);
        }
    }
}
