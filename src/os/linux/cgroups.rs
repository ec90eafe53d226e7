//! Reading cgroups that others manage.

use std::collections::HashMap;
use std::path::{Path, PathBuf};
use std::{fs, io};

use super::table::{is_gone_or_hidden, memberships};
use crate::model::CgroupPath;

const ROOT: &str = "/sys/fs/cgroup";

/// `None` on a host that has only cgroups v1.
pub(super) fn v2_mount() -> Option<&'static Path> {
    let mounts = [ROOT, "/sys/fs/cgroup/unified"].into_iter().map(Path::new);
    mounts.into_iter().find(|mount| mount.join("cgroup.controllers").exists())
}

/// The folder of this process's cgroup v2.
pub(super) fn own_v2_cgroup() -> Option<PathBuf> {
    let memberships = fs::read_to_string("/proc/self/cgroup").ok()?;
    Some(v2_mount()?.join(memberships.lines().find_map(|line| line.strip_prefix("0::/"))?))
}

fn folder(cgroup: &CgroupPath) -> PathBuf {
    match cgroup {
        CgroupPath::V1(path) => format!("{ROOT}/freezer{path}"),
        CgroupPath::V2(path) => format!("{}{path}", v2_mount().unwrap_or(ROOT.as_ref()).display()),
    }
    .into()
}

/// `None`: the cgroup has been removed, has no such file, or is hidden from this user.
fn read(file: &Path) -> io::Result<Option<String>> {
    match fs::read_to_string(file) {
        Err(error) if is_gone_or_hidden(&error) => Ok(None),
        Err(error) if error.raw_os_error() == Some(libc::ENODEV) => Ok(None),
        text => text.map(Some),
    }
}

/// Remembers its answers, because most processes share most of their cgroups' ancestors.
#[derive(Default)]
pub(super) struct FreezerFinder {
    is_freezing: HashMap<PathBuf, bool>,
}

impl FreezerFinder {
    /// The control file of the cgroup that freezes a process. `text` is its `/proc/PID/cgroup`.
    pub(super) fn find(&mut self, text: &str) -> io::Result<Option<String>> {
        for cgroup in memberships(text) {
            let (path, flag, control) = match &cgroup {
                CgroupPath::V1(path) => (path, "freezer.self_freezing", "freezer.state"),
                CgroupPath::V2(path) => (path, "cgroup.freeze", "cgroup.freeze"),
            };
            // The root is left out: to freeze it would freeze opsctl too.
            let depth = path.split('/').filter(|name| !name.is_empty()).count();
            if depth == 0 || path.starts_with("/..") {
                continue;
            }
            for ancestor in folder(&cgroup).ancestors().take(depth) {
                if self.is_set(ancestor.join(flag))? {
                    return Ok(Some(ancestor.join(control).display().to_string()));
                }
            }
        }
        Ok(None)
    }

    fn is_set(&mut self, flag: PathBuf) -> io::Result<bool> {
        if let Some(&known) = self.is_freezing.get(&flag) {
            return Ok(known);
        }
        let is_set = read(&flag)?.is_some_and(|text| text.trim() == "1");
        self.is_freezing.insert(flag, is_set);
        Ok(is_set)
    }
}

/// The folders of the cgroups directly under `parent` that have a chosen name and no process.
pub(crate) fn empty_cgroups(
    parent: &CgroupPath,
    is_chosen: impl Fn(&str) -> bool,
) -> io::Result<Vec<String>> {
    let entries = match fs::read_dir(folder(parent)) {
        Err(error) if error.kind() == io::ErrorKind::NotFound => return Ok(Vec::new()),
        entries => entries?,
    };
    let mut empty = Vec::new();
    for entry in entries {
        let entry = entry?;
        if is_chosen(&entry.file_name().to_string_lossy())
            && read(&entry.path().join("cgroup.procs"))?.is_some_and(|pids| pids.is_empty())
        {
            empty.push(entry.path().display().to_string());
        }
    }
    Ok(empty)
}
