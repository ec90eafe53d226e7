//! Stubs for what only Linux has: cgroups, containers, systemd units, Unix sockets, and a view of
//! other processes' open files. No observation on Windows contains them, so no plan acts on them.

use std::collections::HashSet;
use std::fs::File;
use std::io;
use std::path::Path;

use crate::model::{
    CgroupPath, FileId, Forward, Identity, MountSource, Namespaces, OomKill, Pid, Process, Unit,
};

fn unsupported<T>(what: &str) -> io::Result<T> {
    Err(io::Error::new(io::ErrorKind::Unsupported, format!("Windows has no {what}")))
}

pub(crate) fn leave_cgroups(_: &Identity) -> io::Result<()> {
    unsupported("cgroups")
}

pub(crate) fn spawn_detached(_: &[String], _: [File; 2]) -> io::Result<Identity> {
    unsupported("log pipes to tap")
}

pub fn run_tap(_: &[Identity]) -> io::Result<()> {
    unsupported("log pipes to tap")
}

/// Never constructed: Windows has no SIGSTOP.
pub(crate) enum Freezer {}

impl Freezer {
    pub(crate) fn start() -> io::Result<Self> {
        unsupported("SIGSTOP")
    }

    pub(crate) fn freeze(&mut self, _: &crate::os::Pinned) -> io::Result<()> {
        match *self {}
    }
}

#[derive(Default)]
pub(crate) struct FolderFinder(());

impl FolderFinder {
    pub(crate) fn find(
        &mut self,
        _: Pid,
        _: u32,
        _path: &str,
        _: &str,
    ) -> io::Result<Option<FileId>> {
        Ok(None)
    }
}

pub fn file_id_for(_: Pid, _path: &str) -> io::Result<FileId> {
    unsupported("view of another process's files")
}

pub(crate) fn mount_points(_: Pid) -> io::Result<Vec<String>> {
    Ok(Vec::new())
}

pub(crate) fn mount_source(_: Pid, _path: &str) -> io::Result<MountSource> {
    unsupported("table of mounts")
}

pub(crate) fn mount_sources(_: Pid) -> io::Result<Vec<MountSource>> {
    unsupported("table of mounts")
}

pub(crate) fn interfaces(_: Pid) -> io::Result<Vec<String>> {
    unsupported("network namespaces")
}

pub(crate) fn forwards() -> io::Result<Vec<Forward>> {
    unsupported("iptables")
}

pub(crate) fn variable(_: Pid, _name: &str) -> io::Result<Option<String>> {
    unsupported("engine for an agent's variables to name")
}

pub(crate) fn empty_cgroups(_: &CgroupPath, _: impl Fn(&str) -> bool) -> io::Result<Vec<String>> {
    Ok(Vec::new())
}

pub(crate) fn cgroup_root_for(_: Pid) -> io::Result<Option<String>> {
    Ok(None)
}

pub fn namespaces(_: Pid) -> io::Result<Namespaces> {
    Err(io::ErrorKind::NotFound.into())
}

pub(crate) fn is_gone_or_hidden(error: &io::Error) -> bool {
    matches!(error.kind(), io::ErrorKind::NotFound | io::ErrorKind::PermissionDenied)
}

/// Rules out no process, so every process is read in full.
pub(crate) fn outside_cgroups(_: usize, _: impl Fn(&str) -> bool) -> HashSet<Pid> {
    HashSet::new()
}

pub(crate) fn writing_elsewhere(_: &[Pid], _: impl Fn(&str) -> bool) -> Vec<Pid> {
    Vec::new()
}

pub(crate) fn open_file(_: Pid, _: impl Fn(&str) -> bool) -> Option<String> {
    None
}

/// Windows counts CPU time in whole ticks, so a short run may not show.
pub(crate) fn activity(_: Pid) -> Option<crate::os::Activity> {
    None
}

/// Only sessions make it worth looking for the processes that are newer than a table.
pub(crate) fn processes_besides(
    _: impl FnMut(Pid, crate::model::EntryId) -> bool,
) -> io::Result<Vec<Process>> {
    Ok(Vec::new())
}

pub(crate) fn compare_outputs<'a>(_: impl IntoIterator<Item = &'a mut Process>) {}

/// Whether anybody holds a lock on the file. `None`: only taking the lock would tell.
pub fn is_locked(path: &Path) -> Option<bool> {
    (!path.exists()).then_some(false)
}

pub fn proportional_memory(_: &Identity) -> io::Result<u64> {
    unsupported("proportional set size")
}

pub(crate) fn oom_kills() -> io::Result<Vec<OomKill>> {
    Ok(Vec::new())
}

pub(crate) fn output_of(_: &Process, _limit: u64) -> io::Result<Vec<u8>> {
    unsupported("view of another process's output")
}

pub(crate) fn unit_of(_: &Process) -> io::Result<Option<Unit>> {
    Ok(None)
}

/// Always `true`: on Windows a helper listens on a port, which cannot be deleted like a file.
pub(crate) fn exists_for(_: Pid, _path: &str) -> io::Result<bool> {
    Ok(true)
}
