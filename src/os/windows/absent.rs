//! Stubs for what only Linux has: cgroups, systemd units, Unix sockets, and a view of other
//! processes' open files. No observation on Windows contains them, so no plan acts on them.

use std::collections::HashSet;
use std::fs::File;
use std::io;
use std::path::Path;
use std::time::Duration;

use crate::model::{FileId, Identity, Namespaces, Pid, Process, Unit};

fn unsupported<T>(what: &str) -> io::Result<T> {
    Err(io::Error::new(io::ErrorKind::Unsupported, format!("Windows has no {what}")))
}

pub fn leave_cgroups(_: &Identity) -> io::Result<()> {
    unsupported("cgroups")
}

pub fn spawn_detached(_: &[String], _: [File; 2]) -> io::Result<Identity> {
    unsupported("log pipes to tap")
}

pub fn own_outputs() -> io::Result<[File; 2]> {
    unsupported("log pipes to tap")
}

/// Never constructed: Windows has no SIGSTOP.
pub enum Freezer {}

impl Freezer {
    pub fn start() -> io::Result<Self> {
        unsupported("SIGSTOP")
    }

    pub fn freeze(&mut self, _: &super::Pinned) -> io::Result<()> {
        match *self {}
    }
}

/// Never constructed on Windows.
#[non_exhaustive]
pub struct Tap {
    pub pipe: File,
}

impl Tap {
    pub fn open(_: &Identity, _descriptor: u8) -> Option<Self> {
        None
    }

    pub fn has_data(&self) -> bool {
        false
    }

    pub fn is_deleted(&self) -> bool {
        false
    }

    pub fn is_open_in(&self, _: Pid) -> bool {
        false
    }

    pub fn wait(_: &[&Self], timeout: Duration) {
        std::thread::sleep(timeout);
    }
}

#[derive(Default)]
pub struct FolderFinder(());

impl FolderFinder {
    pub fn find(&mut self, _: Pid, _: u32, _path: &str, _: &str) -> io::Result<Option<FileId>> {
        Ok(None)
    }
}

pub fn file_id_for(_: Pid, _path: &str) -> io::Result<FileId> {
    unsupported("view of another process's files")
}

pub fn cgroup_root_for(_: Pid) -> io::Result<Option<String>> {
    Ok(None)
}

pub fn namespaces(_: Pid) -> io::Result<Namespaces> {
    Err(io::ErrorKind::NotFound.into())
}

pub fn is_gone_or_hidden(error: &io::Error) -> bool {
    matches!(error.kind(), io::ErrorKind::NotFound | io::ErrorKind::PermissionDenied)
}

/// Rules out no process, so every process is read in full.
pub fn rule_out(_: &[Pid], _: impl Fn(&str) -> bool, _: impl Fn(&str) -> bool) -> HashSet<Pid> {
    HashSet::new()
}

pub fn compare_outputs<'a>(_: impl IntoIterator<Item = &'a mut Process>) {}

/// Whether anybody holds a lock on the file. `None`: only taking the lock would tell.
pub fn is_locked(path: &Path) -> Option<bool> {
    (!path.exists()).then_some(false)
}

pub fn unit_of(_: &Process) -> io::Result<Option<Unit>> {
    Ok(None)
}

/// Always `true`: on Windows a helper listens on a port, which cannot be deleted like a file.
pub fn exists_for(_: Pid, _path: &str) -> io::Result<bool> {
    Ok(true)
}
