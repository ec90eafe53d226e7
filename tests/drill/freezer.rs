//! Freezes processes through cgroups. A round is sealed, so every cgroup that it sees is its own.

use std::fs;
use std::io;
use std::path::{Path, PathBuf};

use super::judge::{Hierarchy, Pid};

/// A frozen cgroup, which is thawed when this is dropped. Under v1 not even SIGKILL ends a frozen
/// process, so the round's host could not end otherwise.
pub struct Frozen {
    hierarchy: Hierarchy,
    cgroup: PathBuf,
    made_here: bool,
}

impl Frozen {
    /// Freezes one process, in a new cgroup below its own.
    pub fn process(pid: Pid, preferred: Hierarchy) -> io::Result<Self> {
        let mut hierarchies = [preferred, Hierarchy::V2, Hierarchy::V1].into_iter();
        let found = hierarchies.find_map(|it| Some((it, it.cgroup_of(pid)?)));
        let (hierarchy, parent) = found.ok_or(io::ErrorKind::NotFound)?;
        let cgroup = parent.join(format!("frozen-{pid}"));
        fs::create_dir(&cgroup)?;
        let frozen = Self { hierarchy, cgroup, made_here: true };
        fs::write(frozen.cgroup.join("cgroup.procs"), pid.to_string())?;
        frozen.set(true).map(|()| frozen)
    }

    /// Freezes the cgroup that the agent has made for a task, if it has made one.
    pub fn task(main: Pid, agent: Pid) -> io::Result<Self> {
        let own_cgroup = |hierarchy: Hierarchy| {
            let cgroup = hierarchy.cgroup_of(main)?;
            (!hierarchy.cgroup_of(agent)?.starts_with(&cgroup)).then_some((hierarchy, cgroup))
        };
        let Some((hierarchy, cgroup)) = own_cgroup(Hierarchy::V1).or(own_cgroup(Hierarchy::V2))
        else {
            return Self::process(main, Hierarchy::V1);
        };
        let frozen = Self { hierarchy, cgroup, made_here: false };
        frozen.set(true).map(|()| frozen)
    }

    fn set(&self, frozen: bool) -> io::Result<()> {
        let (file, value) = match self.hierarchy {
            Hierarchy::V1 => ("freezer.state", if frozen { "FROZEN" } else { "THAWED" }),
            Hierarchy::V2 => ("cgroup.freeze", if frozen { "1" } else { "0" }),
        };
        fs::write(self.cgroup.join(file), value)
    }
}

impl Drop for Frozen {
    fn drop(&mut self) {
        // The agent or a repair may have removed the cgroup by now.
        if self.made_here {
            let _ = dissolve(&self.cgroup);
        }
        let _ = self.set(false);
    }
}

fn dissolve(cgroup: &Path) -> io::Result<()> {
    for pid in fs::read_to_string(cgroup.join("cgroup.procs"))?.lines() {
        fs::write(cgroup.with_file_name("cgroup.procs"), pid)?;
    }
    fs::remove_dir(cgroup)
}
