//! Who may use a file, which paths stay inside a folder, and files that are missing.

use std::ffi::OsStr;
use std::io;
use std::path::{Component, Path};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Readers {
    Owner,
    Everyone,
}

/// Who may use a folder besides its owner.
#[derive(Clone, Copy, Debug)]
pub(crate) enum Access {
    Private,
    /// Others can reach what is inside if they know its name.
    Traversable,
    Readable,
    /// Anyone can add files, and remove only their own.
    Shared,
}

pub(super) fn folder_of(path: &Path) -> &Path {
    path.parent().filter(|folder| !folder.as_os_str().is_empty()).unwrap_or(Path::new("."))
}

/// Splits a path into its folders and its file name. Fails if it leaves the folder it starts in.
pub(super) fn steps_inside(relative: &Path) -> io::Result<(Vec<&OsStr>, &OsStr)> {
    let outside = || io::Error::other("the path leads out of the allocation's folder");
    let mut names = Vec::new();
    for component in relative.components() {
        match component {
            Component::Normal(name) => names.push(name),
            Component::CurDir => {}
            Component::ParentDir => drop(names.pop().ok_or_else(outside)?),
            Component::RootDir | Component::Prefix(_) => return Err(outside()),
        }
    }
    let name = names.pop().ok_or_else(outside)?;
    Ok((names, name))
}

/// `None`: the file does not exist.
pub(crate) fn unless_missing<T>(result: io::Result<T>) -> io::Result<Option<T>> {
    match result {
        Err(error) if error.kind() == io::ErrorKind::NotFound => Ok(None),
        other => other.map(Some),
    }
}

/// For a file that a task can damage or replace. Only a shortage, which may pass, stays an error.
pub(crate) fn unless_damaged<T>(read: io::Result<T>) -> io::Result<Option<T>> {
    read.map(Some).or_else(|error| if super::is_shortage(&error) { Err(error) } else { Ok(None) })
}
