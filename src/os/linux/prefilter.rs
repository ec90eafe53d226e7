//! A cheap way to find processes that cannot be a task's, so that they need not be described.
//!
//! A process is ruled out only by something that was seen. Whatever fails here, the result is that
//! more of them are described.

use std::collections::HashSet;
use std::fs;
use std::path::Path;

use super::cgroups::{own_v2_cgroup, v2_mount};
use super::holdings::share_opening;
use super::procfs::Folder;
use crate::model::Pid;

/// Listing a cgroup costs about as much as asking this many processes for theirs.
const PROCESSES_PER_CGROUP: usize = 4;

/// Processes in a cgroup v2 that is not excluded, nor below one that is. The result is partial if
/// listing all would cost more than asking this many `processes` one by one.
pub(crate) fn outside_cgroups(
    processes: usize,
    is_excluded: impl Fn(&str) -> bool,
) -> HashSet<Pid> {
    let limit = 1 + processes / PROCESSES_PER_CGROUP;
    cgroup_mount().map(|mount| members(mount, limit, is_excluded)).unwrap_or_default()
}

/// Those of `pids` that write to no task's log.
pub(crate) fn writing_elsewhere(pids: &[Pid], is_task_log: impl Fn(&str) -> bool) -> Vec<Pid> {
    let Ok(proc) = Folder::root() else { return Vec::new() };
    // Neighbours in the table have mostly inherited the same open file, and comparing two
    // descriptors costs a third as much as reading one's path.
    let mut harmless = [None; 2];
    let mut writes_elsewhere = |pid: Pid| {
        [1, 2].into_iter().zip(&mut harmless).all(|(descriptor, known)| {
            if known.is_some_and(|known| share_opening((pid, descriptor), (known, descriptor))) {
                return true;
            }
            let Ok(path) = proc.link(&format!("{pid}/fd/{descriptor}")) else { return false };
            let Some(path) = path else { return true };
            *known = (!is_task_log(&path)).then_some(pid);
            known.is_some()
        })
    };
    pids.iter().copied().filter(|pid| writes_elsewhere(*pid)).collect()
}

/// The path of one such file that the process has open.
pub(crate) fn open_file(pid: Pid, is_wanted: impl Fn(&str) -> bool) -> Option<String> {
    let descriptors = Folder::at(&format!("/proc/{pid}/fd")).ok()?;
    // A program opens the files that it works on after those of its runtime.
    let mut numbers = descriptors.numbers().ok()?.into_iter().rev();
    numbers.find_map(|it| descriptors.link(&it.to_string()).ok()?.filter(|path| is_wanted(path)))
}

/// The cgroup v2 tree, if its paths are those that `/proc` gives. In a container they need not be.
fn cgroup_mount() -> Option<&'static Path> {
    listed(&own_v2_cgroup()?).contains(&Pid(std::process::id())).then(v2_mount)?
}

/// The processes in at most `limit` cgroups. An excluded cgroup is skipped with all below it.
fn members(mount: &Path, limit: usize, is_excluded: impl Fn(&str) -> bool) -> HashSet<Pid> {
    let (mut members, mut waiting) = (HashSet::new(), vec![String::new()]);
    for _ in 0..limit {
        let Some(path) = waiting.pop() else { break };
        let folder = mount.join(path.trim_start_matches('/'));
        members.extend(listed(&folder));
        let entries = fs::read_dir(&folder).into_iter().flatten().flatten();
        let below = entries.filter(|entry| entry.file_type().is_ok_and(|kind| kind.is_dir()));
        let below =
            below.filter_map(|entry| Some(format!("{path}/{}", entry.file_name().to_str()?)));
        waiting.extend(below.filter(|path| !is_excluded(path)));
    }
    members
}

fn listed(cgroup: &Path) -> Vec<Pid> {
    let list = fs::read_to_string(cgroup.join("cgroup.procs")).unwrap_or_default();
    list.lines().filter_map(|pid| pid.parse().ok()).collect()
}

#[cfg(test)]
mod tests {
    use std::fs::File;
    use std::process::{Command, Stdio};

    use super::*;

    #[test]
    fn only_what_is_listed_outside_the_excluded_cgroups_is_a_member() {
        let tree = tempfile::tempdir().unwrap();
        for (path, pids) in [("", "1\n2\n"), ("a", "3\n"), ("a/task", "4\n"), ("a/task/own", "5\n")]
        {
            fs::create_dir_all(tree.path().join(path)).unwrap();
            fs::write(tree.path().join(path).join("cgroup.procs"), pids).unwrap();
        }
        let found = |limit| members(tree.path(), limit, |path| path == "/a/task");
        assert_eq!(found(100), [1, 2, 3].map(Pid).into());
        assert_eq!(found(1), [1, 2].map(Pid).into());
    }

    #[test]
    fn this_process_is_listed_wherever_the_tree_can_be_read() {
        let outside = outside_cgroups(usize::MAX, |_| false);
        assert_eq!(outside.contains(&Pid(std::process::id())), cgroup_mount().is_some());
    }

    #[test]
    fn a_writer_of_a_log_is_not_ruled_out_with_its_neighbours() {
        let folder = tempfile::tempdir().unwrap();
        let [plain, log] =
            ["plain", "log"].map(|name| File::create(folder.path().join(name)).unwrap());
        let outputs = [(0, 0), (0, 0), (0, 1), (1, 0), (1, 1), (1, 1), (0, 0)];
        let output = |which: usize| [&plain, &log][which].try_clone().unwrap();
        let children = outputs.map(|(stdout, stderr)| {
            let mut command = Command::new("cat");
            command.stdin(Stdio::piped()).stdout(output(stdout)).stderr(output(stderr));
            command.spawn().unwrap()
        });
        let pids = children.each_ref().map(|child| Pid(child.id()));

        let elsewhere = writing_elsewhere(&pids, |path| path.ends_with("/log"));
        assert_eq!(elsewhere, [0, 1, 6].map(|at| pids[at]));
        for mut child in children {
            child.wait().unwrap();
        }
    }
}
