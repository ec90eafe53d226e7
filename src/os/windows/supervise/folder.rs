//! Folders in which a task can have planted links and junctions.

use std::ffi::OsStr;
use std::path::{Path, PathBuf};
use std::{fs, io};

use super::create_folder;
use crate::os::{Access, unless_missing};

/// Its path is enough, because a task on Windows has all the agent's rights anyway.
pub(crate) struct Folder(PathBuf);

impl Folder {
    pub(crate) fn open(path: &Path) -> io::Result<Self> {
        Ok(Self(path.to_owned()))
    }

    pub(crate) fn path(&self) -> PathBuf {
        self.0.clone()
    }

    /// Follows no link.
    pub(crate) fn child(&self, name: &OsStr) -> io::Result<Self> {
        let path = self.0.join(name);
        let is_link = path.symlink_metadata()?.is_symlink();
        if is_link { Err(io::Error::other("it is a link")) } else { Ok(Self(path)) }
    }

    /// Opens a file for reading, unless it is a link.
    pub(crate) fn file(&self, name: &OsStr) -> io::Result<fs::File> {
        fs::File::open(self.child(name)?.0)
    }

    /// The subfolder of this name, which replaces anything else that has the name.
    pub(crate) fn enter(&self, name: &OsStr, access: Access) -> io::Result<Self> {
        let path = self.0.join(name);
        if unless_missing(path.symlink_metadata())?.is_some_and(|it| !it.is_dir()) {
            fs::remove_file(&path).or_else(|_| fs::remove_dir(&path))?;
        }
        create_folder(&path, access, None).map(|()| Self(path))
    }
}

/// Removes a folder with all that is in it. A mounted volume is a junction, and none is followed.
pub(crate) fn remove_tree(path: &Path) -> io::Result<()> {
    unless_missing(fs::remove_dir_all(path)).map(drop)
}
