//! A process's table of mounts.

use std::{fs, io};

use super::folders::mounted_path;
use super::table::is_gone_or_hidden;
use crate::model::{MountSource, Pid};

/// A line of `mountinfo`.
pub(super) struct Mount {
    pub id: u64,
    /// The major and minor number of its file system.
    pub device: (u32, u32),
    /// The folder of that file system that is mounted.
    root: String,
    point: String,
}

/// Oldest first. Empty if the process has exited, or is hidden from this user.
pub(super) fn mounts(pid: Pid) -> io::Result<Vec<Mount>> {
    match fs::read(format!("/proc/{pid}/mountinfo")) {
        Err(error) if is_gone_or_hidden(&error) => Ok(Vec::new()),
        // The process has exited, and has not been collected yet.
        Err(error) if error.raw_os_error() == Some(libc::EINVAL) => Ok(Vec::new()),
        table => Ok(String::from_utf8_lossy(&table?).lines().filter_map(parse).collect()),
    }
}

fn parse(line: &str) -> Option<Mount> {
    let fields: Vec<_> = line.split(' ').take(5).collect();
    let [id, _, device, root, point] = fields[..] else { return None };
    let (major, minor) = device.split_once(':')?;
    let device = (major.parse().ok()?, minor.parse().ok()?);
    Some(Mount { id: id.parse().ok()?, device, root: unescape(root), point: unescape(point) })
}

fn unescape(path: &str) -> String {
    let escapes = [(r"\040", " "), (r"\011", "\t"), (r"\012", "\n"), (r"\134", r"\")];
    escapes.iter().fold(path.to_owned(), |path, (code, plain)| path.replace(code, plain))
}

pub(crate) fn mount_points(pid: Pid) -> io::Result<Vec<String>> {
    Ok(mounts(pid)?.into_iter().map(|mount| mount.point).collect())
}

/// What is mounted in this process's mount namespace.
pub(crate) fn mount_sources(pid: Pid) -> io::Result<Vec<MountSource>> {
    let source = |Mount { device, root, .. }| {
        let path = root.trim_end_matches("//deleted").to_owned();
        MountSource { device, is_deleted: path != root, path }
    };
    Ok(mounts(pid)?.into_iter().map(source).collect())
}

/// What a mount of the folder that this process finds at `path` would show as its source.
pub(crate) fn mount_source(pid: Pid, path: &str) -> io::Result<MountSource> {
    let (id, path) = mounted_path(pid, path)?;
    let source = |mount: Mount| {
        let inside = path.strip_prefix(mount.point.trim_end_matches('/'))?;
        let path = format!("{}{inside}", mount.root.trim_end_matches('/'));
        Some(MountSource { device: mount.device, path, is_deleted: false })
    };
    let mount = mounts(pid)?.into_iter().find(|mount| mount.id == id);
    mount.and_then(source).ok_or_else(|| io::ErrorKind::NotFound.into())
}

/// The cgroup that is mounted as the root of Nomad's hierarchy for this process, unless that is the
/// root that opsctl sees.
pub(crate) fn cgroup_root_for(pid: Pid) -> io::Result<Option<String>> {
    let mounts = mounts(pid)?;
    // A later mount hides an earlier one.
    let at = |point| mounts.iter().rfind(|mount| mount.point == point);
    let mount = at("/sys/fs/cgroup/freezer").or_else(|| at("/sys/fs/cgroup"));
    Ok(mount.map(|it| it.root.clone()).filter(|root| root != "/"))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_process_that_has_exited_has_no_cgroup_root() {
        use rustix::process::{WaitId, WaitIdOptions, waitid};
        let mut child = std::process::Command::new("true").spawn().unwrap();
        let exited = WaitIdOptions::EXITED | WaitIdOptions::NOWAIT;
        waitid(WaitId::Pid(rustix::process::Pid::from_child(&child)), exited).unwrap();
        assert_eq!(cgroup_root_for(Pid(child.id())).unwrap(), None);
        child.wait().unwrap();
        assert_eq!(cgroup_root_for(Pid(child.id())).unwrap(), None);
    }
}
