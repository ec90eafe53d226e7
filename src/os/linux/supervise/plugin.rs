//! What only the task driver needs of the system.

use std::fs::{self, Permissions};
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};
use std::time::Duration;
use std::{env, io};

use tokio::net::UnixStream;

use crate::model::{Pid, Ticks};
use crate::os::linux::member::Stat;
use crate::os::linux::procfs::Folder;
use crate::os::{Pinned, Usage};

/// `None`: it is outside this PID namespace, or has just ended.
pub(crate) fn parent_process() -> io::Result<Option<Pinned>> {
    let Some(parent) = rustix::process::getppid() else { return Ok(None) };
    let pinned = Pinned::open_pid(Pid(parent.as_raw_pid().unsigned_abs()))?;
    Ok(pinned.filter(|_| rustix::process::getppid() == Some(parent)))
}

/// A path to the program that a process runs, even if its file has been replaced.
pub(crate) fn program_of(pid: Pid) -> PathBuf {
    format!("/proc/{pid}/exe").into()
}

pub(crate) async fn connect_socket(path: &Path) -> io::Result<UnixStream> {
    UnixStream::connect(path).await
}

/// Looks on this process's own PATH.
pub(crate) fn find_program(name: &str) -> Option<PathBuf> {
    let is_program = |path: &PathBuf| {
        path.metadata().is_ok_and(|it| it.is_file() && it.permissions().mode() & 0o111 != 0)
    };
    let folders = env::var_os("PATH").filter(|_| !name.contains('/'))?;
    env::split_paths(&folders)
        .filter(|it| it.is_absolute())
        .map(|it| it.join(name))
        .find(is_program)
}

/// Lets every user read and run the file.
pub(crate) fn make_executable(path: &Path) -> io::Result<()> {
    match path.metadata()?.permissions().mode() {
        mode if mode & 0o555 == 0o555 => Ok(()),
        mode => fs::set_permissions(path, Permissions::from_mode(mode & 0o777 | 0o555)),
    }
}

/// `None`: the process has ended.
pub(crate) fn usage(pid: Pid) -> Option<Usage> {
    let stat = Stat::read(&Folder::of(pid).ok()?)?;
    let number = |field| stat.field(field)?.parse::<u64>().ok();
    let ticks = rustix::param::clock_ticks_per_second().max(1);
    let time = |field| Some(Duration::from_millis(number(field)?.saturating_mul(1000) / ticks));
    let memory_bytes = number(24)?.saturating_mul(rustix::param::page_size() as u64);
    Some(Usage { started: Ticks(number(22)?), user: time(14)?, system: time(15)?, memory_bytes })
}
