//! Stubs for installing the task driver, which is refused before any of them is called.

use std::io;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::time::Duration;

use crate::model::{Pid, UserId};

pub(crate) fn write_program(_: &Path, _content: &[u8]) -> io::Result<()> {
    Err(io::ErrorKind::Unsupported.into())
}

pub(crate) fn is_runnable(_: &Path) -> io::Result<bool> {
    Err(io::ErrorKind::Unsupported.into())
}

pub(crate) fn path_for(_: Pid, path: &Path) -> PathBuf {
    path.to_owned()
}

pub(crate) fn first_line_of(_: Command, _: UserId, _limit: Duration) -> io::Result<String> {
    Err(io::ErrorKind::Unsupported.into())
}
