//! Moves a running process out of its old task's cgroups, and starts its tap.

use std::fs::{self, File};
use std::io::{self, Write};
use std::os::unix::process::CommandExt;
use std::path::PathBuf;
use std::process::{Command, Stdio};

use super::pinned::Pinned;
use super::wait::block_only;
use crate::model::Identity;

/// The cgroup v2 leaf for adopted processes. Not the root: an inner node may hold no process.
const HOME: &str = "opsctl-adopted";

/// Moves a process, but not its children, to cgroups that no agent manages: the root of each v1
/// hierarchy, and opsctl's own leaf in v2.
pub(crate) fn leave_cgroups(process: &Identity) -> io::Result<()> {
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
        if !moved.as_ref().is_err_and(super::table::is_gone) {
            result = result.and(moved);
        }
    }
    result
}

/// Starts this program again in a session of its own, with only these files open.
pub(crate) fn spawn_detached(
    arguments: &[String],
    [stdout, stderr]: [File; 2],
) -> io::Result<Identity> {
    let mut command = Command::new("/proc/self/exe");
    command.arg0("opsctl").args(arguments).env_clear().current_dir("/");
    command.stdin(Stdio::null()).stdout(stdout).stderr(stderr);
    let detach = || {
        block_only([]);
        Ok(rustix::process::setsid().map(drop)?)
    };
    // SAFETY: `detach` makes system calls only.
    let child = unsafe { command.pre_exec(detach) }.spawn()?;
    Ok(Pinned::open_own(child.id())?.identity())
}
