//! Which folder an open file lies in.
//!
//! A path says little: in a container the same path names another folder, and a folder can be
//! renamed, deleted, or reached by two paths. So folders are compared by device and inode.

use std::collections::HashMap;
use std::os::fd::{AsFd, AsRawFd, OwnedFd};
use std::path::Path;
use std::{fs, io};

use rustix::fs::{AtFlags, CWD, Mode, OFlags, ResolveFlags, StatxFlags};

use super::mounts::mounts;
use crate::model::{FileId, Namespaces, Pid};

/// Refers to a file without opening it, so that nothing happens to a FIFO or a device.
const REFER: OFlags = OFlags::PATH.union(OFlags::CLOEXEC);

/// Remembers its answers, because all the processes of a task have the same files open.
#[derive(Default)]
pub(crate) struct FolderFinder {
    by_file: HashMap<FileId, FileId>,
}

impl FolderFinder {
    /// The identity of `folder`, as it is on the file system that holds a process's open file.
    ///
    /// `path` is what `/proc` gave for the descriptor. `None`: that file system cannot be reached.
    /// `NotFound`: the descriptor has been closed or replaced since.
    pub(crate) fn find(
        &mut self,
        pid: Pid,
        descriptor: u32,
        path: &str,
        folder: &str,
    ) -> io::Result<Option<FileId>> {
        let link = format!("/proc/{pid}/fd/{descriptor}");
        let id = identify_path(&link)?;
        if let Some(&known) = self.by_file.get(&id) {
            return Ok(Some(known));
        }
        // Nearly always the process finds the file under its name, and then nothing need be opened.
        let inside = |path| identify_path(&format!("/proc/{pid}/root{path}"));
        if inside(path).is_ok_and(|it| it == id)
            && let Ok(found) = inside(folder)
        {
            self.by_file.insert(id, found);
            return Ok(Some(found));
        }
        let file = refer(&link)?;
        let id = identify(&file)?;
        let now = fs::read_link(format!("/proc/self/fd/{}", file.as_raw_fd()))?;
        if !now.to_string_lossy().starts_with(path) {
            return Err(io::ErrorKind::NotFound.into());
        }
        // A task of the `exec` driver has a root of its own, but its logs were opened in ours.
        for root in [&*format!("/proc/{pid}/root"), ""] {
            let Ok(candidate) = refer(&format!("{root}{folder}")) else { continue };
            let by_name = identify_path(&format!("{root}{path}"));
            // A deleted file has no name to look up, but it still belongs to one mount.
            if by_name.is_ok_and(|it| it == id) || mount_of(&candidate)? == mount_of(&file)? {
                return Ok(Some(*self.by_file.entry(id).insert_entry(identify(&candidate)?).get()));
            }
        }
        Ok(None)
    }
}

/// The file that a path names for this process, which may be in a container.
pub fn file_id_for(pid: Pid, path: &str) -> io::Result<FileId> {
    identify(&refer_for(pid, path)?)
}

/// The id of the mount that holds that file, and its path with links resolved.
pub(super) fn mounted_path(pid: Pid, path: &str) -> io::Result<(u64, String)> {
    let file = refer_for(pid, path)?;
    let resolved = fs::read_link(format!("/proc/self/fd/{}", file.as_raw_fd()))?;
    Ok((mount_of(&file)?, resolved.to_string_lossy().into_owned()))
}

fn refer_for(pid: Pid, path: &str) -> io::Result<OwnedFd> {
    if namespace(pid, "mnt")? == namespace(Pid(std::process::id()), "mnt")? {
        return refer(path);
    }
    // Without the flag, an absolute link on the way would lead back out of the container.
    let root = refer(&format!("/proc/{pid}/root"))?;
    Ok(rustix::fs::openat2(root, path, REFER, Mode::empty(), ResolveFlags::IN_ROOT)?)
}

pub(super) fn open_file_id(pid: Pid, descriptor: u32) -> io::Result<FileId> {
    identify_path(&format!("/proc/{pid}/fd/{descriptor}"))
}

/// How `/proc/locks` names a file: `fe:00:1573`. The device is that of its mount, because `stat`
/// gives another on btrfs and overlayfs.
pub(super) fn name_in_locks(path: &Path) -> io::Result<String> {
    let file = rustix::fs::open(path, REFER, Mode::empty())?;
    let (id, mounts) = (mount_of(&file)?, mounts(Pid(std::process::id()))?);
    let mount = mounts.iter().find(|mount| mount.id == id);
    let (major, minor) = mount.ok_or_else(|| io::Error::other("its mount is not listed"))?.device;
    Ok(format!("{major:02x}:{minor:02x}:{}", identify(&file)?.inode))
}

pub fn namespaces(pid: Pid) -> io::Result<Namespaces> {
    Ok(Namespaces { mount: namespace(pid, "mnt")?, pid: namespace(pid, "pid")? })
}

fn namespace(pid: Pid, kind: &str) -> io::Result<u64> {
    // `mnt:[4026531841]`. To follow the link would make the kernel build an inode.
    let link = fs::read_link(format!("/proc/{pid}/ns/{kind}"))?;
    let number = link.to_str().and_then(|it| it.split(['[', ']']).nth(1)?.parse().ok());
    number.ok_or_else(|| io::Error::other(format!("{} names no namespace", link.display())))
}

fn refer(path: &str) -> io::Result<OwnedFd> {
    Ok(rustix::fs::open(path, REFER, Mode::empty())?)
}

pub(super) fn identify(file: &OwnedFd) -> io::Result<FileId> {
    identify_at(file, "", AtFlags::EMPTY_PATH)
}

fn identify_path(path: &str) -> io::Result<FileId> {
    identify_at(CWD, path, AtFlags::NO_AUTOMOUNT)
}

fn identify_at(start: impl AsFd, path: &str, flags: AtFlags) -> io::Result<FileId> {
    // Cached attributes will do, and the file's server may be hung.
    let found = rustix::fs::statx(start, path, flags | AtFlags::STATX_DONT_SYNC, StatxFlags::INO)?;
    let device = rustix::fs::makedev(found.stx_dev_major, found.stx_dev_minor);
    Ok(FileId { device, inode: found.stx_ino })
}

/// From `fdinfo`, because `statx` has it only from Linux 5.8.
pub(super) fn mount_of(file: &impl AsRawFd) -> io::Result<u64> {
    let info = fs::read_to_string(format!("/proc/self/fdinfo/{}", file.as_raw_fd()))?;
    let id = info.lines().find_map(|line| line.strip_prefix("mnt_id:")?.trim().parse().ok());
    id.ok_or_else(|| io::Error::other("fdinfo has no mnt_id"))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_folder_is_found_after_it_is_renamed_and_after_its_file_is_deleted() {
        let own = Pid(std::process::id());
        let top = tempfile::tempdir().unwrap();
        let top = top.path().canonicalize().unwrap();
        let [old, new] = ["old", "new"].map(|name| top.join(name).to_str().unwrap().to_owned());
        fs::create_dir(&old).unwrap();
        let file = fs::File::create(format!("{old}/log")).unwrap();
        let folder = file_id_for(own, &old).unwrap();
        let find = |folder: &str, name: &str| {
            let path = format!("{folder}/{name}");
            FolderFinder::default().find(own, file.as_raw_fd() as u32, &path, folder)
        };

        fs::rename(&old, &new).unwrap();
        fs::create_dir(&old).unwrap();
        assert_eq!(find(&old, "log").unwrap_err().kind(), io::ErrorKind::NotFound);
        assert_eq!(find(&new, "log").unwrap(), Some(folder));
        fs::remove_file(format!("{new}/log")).unwrap();
        assert_eq!(find(&new, "log (deleted)").unwrap(), Some(folder));
        fs::remove_dir(&new).unwrap();
        assert_eq!(find(&new, "log (deleted)").unwrap(), None);
    }
}
