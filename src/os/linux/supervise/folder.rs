//! Folders in which a task can have planted anything: links, mounts, or nesting without end.

use std::ffi::{OsStr, OsString};
use std::fs::{self, Permissions};
use std::io;
use std::os::fd::{AsRawFd, OwnedFd};
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};

use rustix::fs::{Mode, OFlags};

use super::create_folder;
use crate::model::FileId;
use crate::os::linux::folders::{identify, mount_of};
use crate::os::{Access, unless_missing};

const REFER: OFlags = OFlags::PATH.union(OFlags::DIRECTORY).union(OFlags::CLOEXEC);

/// One folder, whatever happens to its name.
pub(crate) struct Folder(OwnedFd);

impl Folder {
    pub(crate) fn open(path: &Path) -> io::Result<Self> {
        Ok(Self(rustix::fs::open(path, REFER, Mode::empty())?))
    }

    /// It leads to this folder for as long as `self` exists.
    pub(crate) fn path(&self) -> PathBuf {
        format!("/proc/self/fd/{}", self.0.as_raw_fd()).into()
    }

    /// The subfolder of this name, which replaces anything else that has the name.
    pub(crate) fn enter(&self, name: &OsStr, access: Access) -> io::Result<Self> {
        self.child(name).or_else(|_| {
            let _ = fs::remove_file(self.path().join(name));
            create_folder(&self.path().join(name), access, None)?;
            self.child(name)
        })
    }

    /// Follows no link.
    pub(crate) fn child(&self, name: &OsStr) -> io::Result<Self> {
        Ok(Self(rustix::fs::openat(&self.0, name, REFER | OFlags::NOFOLLOW, Mode::empty())?))
    }

    /// Opens a file for reading, unless it is a link of either kind.
    pub(crate) fn file(&self, name: &OsStr) -> io::Result<fs::File> {
        let flags = OFlags::NOFOLLOW | OFlags::NONBLOCK | OFlags::NOCTTY | OFlags::CLOEXEC;
        let file = rustix::fs::openat(&self.0, name, flags, Mode::empty())?;
        match rustix::fs::fstat(&file)?.st_nlink {
            // A file that was deleted just now has no name left.
            0 | 1 => Ok(file.into()),
            _ => Err(io::Error::other("it is a link")),
        }
    }
}

/// Removes a folder with all that is in it, but follows no link and enters no mount. It removes what
/// it can, and then fails with the first obstacle.
pub(crate) fn remove_tree(path: &Path) -> io::Result<()> {
    let (parent, name) = path.parent().zip(path.file_name()).ok_or(io::ErrorKind::InvalidInput)?;
    let Some(here) = unless_missing(Folder::open(parent))? else { return Ok(()) };
    let mut removal =
        Removal { mount: mount_of(&here.0)?, here, above: Vec::new(), obstacle: None };
    let mut left = vec![name.to_owned()];
    loop {
        match left.pop() {
            Some(name) => removal.remove_or_enter(name, &mut left),
            None if removal.above.is_empty() => return removal.obstacle.map_or(Ok(()), Err),
            None => left = removal.leave()?,
        }
    }
}

/// It does not recurse and keeps one folder open, so that no depth can exhaust the agent.
struct Removal {
    mount: u64,
    here: Folder,
    above: Vec<Level>,
    obstacle: Option<io::Error>,
}

/// A folder that has been left for one of its subfolders.
struct Level {
    id: FileId,
    entered: OsString,
    left: Vec<OsString>,
}

impl Removal {
    fn remove_or_enter(&mut self, name: OsString, left: &mut Vec<OsString>) {
        let removed = match fs::remove_file(self.here.path().join(&name)) {
            Err(error) if error.kind() == io::ErrorKind::IsADirectory => self.enter(&name, left),
            removed => removed,
        };
        self.note(&name, removed);
    }

    fn enter(&mut self, name: &OsStr, left: &mut Vec<OsString>) -> io::Result<()> {
        let folder = self.here.child(name)?;
        if mount_of(&folder.0)? != self.mount {
            return Err(io::Error::other("something is mounted on it"));
        }
        // Without root, the agent cannot empty a folder that the task has made read-only.
        let _ = fs::set_permissions(folder.path(), Permissions::from_mode(0o700));
        let names = fs::read_dir(folder.path())?.map(|entry| Ok(entry?.file_name()));
        let (names, id) = (names.collect::<io::Result<_>>()?, identify(&self.here.0)?);
        let left = std::mem::replace(left, names);
        self.above.push(Level { id, entered: name.to_owned(), left });
        self.here = folder;
        Ok(())
    }

    /// Goes up, removes the folder that it was in, and returns the names that are left there.
    fn leave(&mut self) -> io::Result<Vec<OsString>> {
        let Level { id, entered, left } = self.above.pop().ok_or(io::ErrorKind::InvalidInput)?;
        self.here = self.here.child("..".as_ref())?;
        if (identify(&self.here.0)?, mount_of(&self.here.0)?) != (id, self.mount) {
            return Err(io::Error::other("a folder was moved while it was being emptied"));
        }
        self.note(&entered, fs::remove_dir(self.here.path().join(&entered)));
        Ok(left)
    }

    fn note(&mut self, name: &OsStr, result: io::Result<()>) {
        if let (None, Err(error)) = (&self.obstacle, unless_missing(result)) {
            let steps = self.above.iter().map(|level| &*level.entered).take(32);
            let path: PathBuf = steps.chain([name]).collect();
            self.obstacle = Some(io::Error::new(error.kind(), format!("{path:?} stays: {error}")));
        }
    }
}

#[cfg(test)]
mod tests {
    use std::os::unix::fs::symlink;

    use super::*;

    #[test]
    fn a_tree_of_any_depth_is_removed_and_nothing_that_it_links_to() {
        let (top, other) = (tempfile::tempdir().unwrap(), tempfile::tempdir().unwrap());
        fs::write(other.path().join("file"), "precious").unwrap();
        let mut folder = Folder::open(top.path()).unwrap();
        for _ in 0..5000 {
            folder = folder.enter("deep".as_ref(), Access::Private).unwrap();
        }
        symlink(other.path(), folder.path().join("link")).unwrap();
        symlink(other.path(), top.path().join("link")).unwrap();
        fs::set_permissions(folder.path(), Permissions::from_mode(0o0)).unwrap();

        for name in ["deep", "link", "missing"] {
            remove_tree(&top.path().join(name)).unwrap();
        }
        assert_eq!(fs::read_dir(top.path()).unwrap().count(), 0);
        assert!(other.path().join("file").exists());
    }

    #[test]
    fn a_link_in_a_folders_place_is_replaced_and_not_followed() {
        let (top, other) = (tempfile::tempdir().unwrap(), tempfile::tempdir().unwrap());
        symlink(other.path(), top.path().join("logs")).unwrap();
        let logs = Folder::open(top.path()).unwrap().enter("logs".as_ref(), Access::Readable);
        fs::write(logs.unwrap().path().join("log"), "").unwrap();
        assert!(top.path().join("logs/log").exists() && !other.path().join("log").exists());
    }
}
