//! The spools that are a task's standard output and standard error.

use std::fs::File;
use std::io;
use std::path::Path;

use super::{Account, create_file};
use crate::model::Identity;

/// Opens the file that the task appends to, and creates it if need be.
pub(crate) fn create_output(path: &Path, owner: Option<&Account>) -> io::Result<File> {
    create_file(path, File::options().append(true), owner)
}

/// Opens a task's output to copy from it. Windows cannot reopen one that has been deleted.
pub(crate) fn open_output(path: &Path, _holders: &[Identity]) -> io::Result<File> {
    File::options().read(true).write(true).open(path)
}

/// Never constructed: a pipe on Windows breaks for good when its reader dies.
pub(crate) struct Pipe(std::convert::Infallible);

impl Pipe {
    pub(crate) fn of(file: File) -> Result<Self, File> {
        Err(file)
    }

    pub(crate) fn lock(_folder: &Path) -> io::Result<Option<impl Sized + use<>>> {
        Ok(Some(()))
    }

    pub(crate) fn capacity(&self) -> u64 {
        match self.0 {}
    }

    pub(crate) fn pending(&self) -> io::Result<u64> {
        match self.0 {}
    }

    pub(crate) fn enlarge(&mut self) {}

    pub(crate) fn shrink(&mut self) {}

    pub(crate) fn peek(&self, _bytes: u64) -> io::Result<Vec<u8>> {
        match self.0 {}
    }

    pub(crate) fn move_to(&self, _: &File, _bytes: u64) -> io::Result<u64> {
        match self.0 {}
    }

    pub(crate) fn copy_to(&self, _: &File, _bytes: u64, _between: impl Fn()) -> io::Result<u64> {
        match self.0 {}
    }

    pub(crate) fn discard(&self, _bytes: u64) -> io::Result<u64> {
        match self.0 {}
    }
}
