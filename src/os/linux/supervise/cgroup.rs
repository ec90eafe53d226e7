//! A cgroup v2 for each run, under one parent for each agent; or the one that Nomad has for a task.

use std::fs;
use std::io::{self, Write};
use std::path::{Path, PathBuf};

use rustix::fs::Access;
use serde::{Deserialize, Serialize};

use super::scope::Scope;
use crate::model::Pid;
use crate::os::linux::cgroups::{own_v2_cgroup, v2_mount};

const CGROUP_MAGIC: u32 = 0x0027_e0eb;
const CGROUP2_MAGIC: u32 = 0x6367_7270;

/// Stored format: part of a `Containment`. A path in a cgroup tree, which need not exist.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(transparent)]
pub(crate) struct Cgroup(PathBuf);

impl Cgroup {
    /// The top of the part of the tree that this process may manage, if there is one.
    ///
    /// The agent's own cgroup will not do: a service manager empties and removes it, and a cgroup
    /// that holds a process cannot pass the memory controller on.
    pub(crate) fn delegated() -> Option<Self> {
        let mount = v2_mount()?;
        let own = own_v2_cgroup()?;
        let writable = |path: &Path| rustix::fs::access(path, Access::WRITE_OK).is_ok();
        own.ancestors()
            .take_while(|path| path.starts_with(mount))
            .filter(|path| writable(path) && writable(&path.join("cgroup.procs")))
            .last()
            .map(|path| Self(path.to_owned()))
    }

    /// The cgroup of this name that is one of a process's `paths`, or is above one.
    pub(super) fn named(paths: &[String], name: &str) -> Option<Self> {
        let above =
            paths.iter().flat_map(|path| Path::new(path.trim_start_matches('/')).ancestors());
        let mount = v2_mount()?;
        let candidates = above.filter(|path| path.ends_with(name)).map(|path| mount.join(path));
        candidates.into_iter().find(|path| path.is_dir()).map(Self)
    }

    pub(super) fn at(path: impl AsRef<Path>) -> Self {
        Self(path.as_ref().to_owned())
    }

    /// Whether it is in the v2 tree, or would be if it existed.
    pub(super) fn is_v2(&self) -> bool {
        self.file_system() != Some(CGROUP_MAGIC)
    }

    fn file_system(&self) -> Option<u32> {
        let nearest = self.0.ancestors().find_map(|path| rustix::fs::statfs(path).ok());
        nearest.map(|found| found.f_type as u32)
    }

    /// The file to which a process with one thread writes `0` in order to join.
    pub(super) fn entrance(&self) -> PathBuf {
        // A thread that moves only itself is spared a wait of milliseconds in the kernel.
        self.0.join(if self.is_v2() { "cgroup.procs" } else { "tasks" })
    }

    pub(crate) fn child(&self, name: &str) -> Self {
        Self(self.0.join(name))
    }

    pub(crate) fn path(&self) -> &Path {
        &self.0
    }

    /// Whether cgroups made below this one can have a memory limit.
    pub(crate) fn can_limit_memory(&self) -> bool {
        self.lists_memory("cgroup.subtree_control")
    }

    /// Where this fails, the cgroups below get no limit.
    pub(super) fn enable_memory(&self) {
        let _ = self.write("cgroup.subtree_control", "+memory");
    }

    fn lists_memory(&self, file: &str) -> bool {
        self.read(file).is_ok_and(|list| list.split_whitespace().any(|name| name == "memory"))
    }

    /// Creates this leaf and its parent, with a limit in bytes where the kernel allows one.
    pub(super) fn create(&self, memory_limit: Option<u64>) -> io::Result<()> {
        // Checked before creating, because the parent lists the controller before every leaf has
        // its files.
        let was_enabled = self.0.parent().is_some_and(|it| Self(it.into()).can_limit_memory());
        // Whoever removes the last leaf removes the parent too, perhaps between our two steps.
        if !(0..100).any(|_| fs::create_dir_all(&self.0).is_ok()) {
            fs::create_dir_all(&self.0)?;
        }
        if let Some(scope) = Scope::of(&self.0).filter(|_| !was_enabled) {
            scope.enable_memory();
        }
        // Enabling makes the kernel visit every other leaf, so it is done only if needed.
        let enable = || {
            self.lists_memory("../cgroup.controllers")
                && self.write("../cgroup.subtree_control", "+memory").is_ok()
        };
        if let Some(bytes) = memory_limit
            && (was_enabled && self.lists_memory("cgroup.controllers") || enable())
        {
            self.write("memory.max", &bytes.to_string())?;
            // This file is absent where swap is not accounted.
            let _ = self.write("memory.swap.max", "0");
        }
        Ok(())
    }

    pub(super) fn add(&self, pid: Pid) -> io::Result<()> {
        self.write("cgroup.procs", &pid.to_string())
    }

    /// The processes in this cgroup and in any that the task made below it.
    pub(super) fn pids(&self) -> io::Result<Vec<Pid>> {
        let mut pids = Vec::new();
        for cgroup in self.subtree()? {
            match cgroup.read("cgroup.procs") {
                // The processes of a threaded cgroup are listed by the one above it.
                Err(error) if error.raw_os_error() == Some(libc::EOPNOTSUPP) => {}
                list => pids.extend(list?.lines().filter_map(|pid| pid.parse::<Pid>().ok())),
            }
        }
        Ok(pids)
    }

    pub(super) fn is_populated(&self) -> io::Result<bool> {
        match self.is_v2() {
            true => Ok(self.read("cgroup.events")?.lines().any(|line| line == "populated 1")),
            false => Ok(!self.pids()?.is_empty()),
        }
    }

    /// Kills every member at once, where the kernel can (5.14 and later).
    pub(super) fn kill(&self) -> io::Result<()> {
        self.write("cgroup.kill", "1")
    }

    pub(super) fn oom_kills(&self) -> u64 {
        let file = if self.is_v2() { "memory.events" } else { "memory.oom_control" };
        // Without this file the exit is reported as a plain SIGKILL, which is still true.
        let events = self.read(file).unwrap_or_default();
        events.lines().find_map(|line| line.strip_prefix("oom_kill ")?.parse().ok()).unwrap_or(0)
    }

    /// Removes this cgroup and those below it, if they are empty.
    pub(super) fn remove_subtree(&self) {
        for cgroup in self.subtree().iter().flatten().rev() {
            let _ = fs::remove_dir(&cgroup.0);
        }
    }

    /// Removes this leaf if it is empty, and its parent if that was its last.
    pub(crate) fn remove(&self) {
        self.remove_subtree();
        if let Some(parent) = self.0.parent() {
            let _ = fs::remove_dir(parent);
        }
    }

    /// This cgroup and all below it, parents first.
    fn subtree(&self) -> io::Result<Vec<Self>> {
        let mut all = vec![self.clone()];
        let mut next = 0;
        while let Some(cgroup) = all.get(next) {
            let entries = fs::read_dir(&cgroup.0).and_then(Iterator::collect::<io::Result<Vec<_>>>);
            for entry in cgroup.empty_if_removed(entries)? {
                if entry.file_type()?.is_dir() {
                    all.push(Self(entry.path()));
                }
            }
            next += 1;
        }
        Ok(all)
    }

    fn read(&self, file: &str) -> io::Result<String> {
        self.empty_if_removed(fs::read_to_string(self.0.join(file)))
    }

    /// Only an empty cgroup can be removed. A path that is missing because the cgroup file system
    /// is not mounted there says nothing about the cgroup.
    fn empty_if_removed<T: Default>(&self, read: io::Result<T>) -> io::Result<T> {
        let is_mounted = || matches!(self.file_system(), Some(CGROUP_MAGIC | CGROUP2_MAGIC));
        read.or_else(|error| match error.raw_os_error() {
            Some(libc::ENOENT | libc::ENODEV) if is_mounted() => Ok(T::default()),
            _ => Err(error),
        })
    }

    fn write(&self, file: &str, value: &str) -> io::Result<()> {
        fs::File::options().write(true).open(self.0.join(file))?.write_all(value.as_bytes())
    }
}

pub(crate) fn has_only_cgroups_v2() -> bool {
    v2_mount() == Some(Path::new("/sys/fs/cgroup"))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_cgroup_that_cannot_be_read_is_not_empty() {
        let folder = tempfile::tempdir().unwrap();
        let unmounted = Cgroup(folder.path().join("run"));
        assert!(unmounted.pids().is_err() && unmounted.is_populated().is_err());
        for file in ["cgroup.procs", "cgroup.events"] {
            fs::create_dir_all(unmounted.path().join(file)).unwrap();
        }
        assert!(unmounted.pids().is_err() && unmounted.is_populated().is_err());
    }
}
