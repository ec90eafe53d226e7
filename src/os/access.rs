//! Who may use a file, which paths stay inside a folder, and files that are missing.

use std::ffi::OsStr;
use std::fs::File;
use std::io::{self, Read, Seek, SeekFrom};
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
pub(crate) fn steps_inside(relative: &Path) -> io::Result<(Vec<&OsStr>, &OsStr)> {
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

/// Opens a file at `relative` inside `root` for reading, and follows no link on the way.
pub(crate) fn open_beneath(root: &Path, relative: &Path) -> io::Result<File> {
    let (folders, name) = steps_inside(relative)?;
    folders.into_iter().try_fold(super::Folder::open(root)?, |it, step| it.child(step))?.file(name)
}

/// The last whole lines of a plain file that fit in `limit` bytes.
pub(crate) fn read_end(mut file: File, limit: u64) -> io::Result<Vec<u8>> {
    let found = file.metadata()?;
    if !found.is_file() {
        return Err(io::Error::other("it is not a plain file"));
    }
    let (start, mut end) =
        (file.seek(SeekFrom::Start(found.len().saturating_sub(limit)))?, Vec::new());
    file.take(limit).read_to_end(&mut end)?;
    // In a part of a line, a secret may have lost the name that it is recognised by.
    let first_line = end.iter().position(|&it| it == b'\n').map_or(end.len(), |at| at + 1);
    Ok(end.split_off(if start > 0 { first_line } else { 0 }))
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
