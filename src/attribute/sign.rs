//! The names that agents give to cgroups and log files, and what they say of a process.

use super::{Link, TaskRef};
use crate::model::path::with_slashes;
use crate::model::{AgentKind, Process, RunId};

/// A fact that ties a process to some task.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Sign {
    pub kind: AgentKind,
    pub task: Option<TaskRef>,
    pub alloc_dir: Option<String>,
    pub bond: Option<Bond>,
    pub link: Link,
}

/// Something that no two runs share.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub enum Bond {
    /// The embedded agent's own id.
    Run(RunId),
    /// Nomad 1.6 on cgroups v1 makes a cgroup for each run.
    Cgroup(String),
    /// One opening of a log. Unlike the others, a run can have several.
    Opening(u32),
}

/// Cgroups first, since a process cannot choose them.
pub fn signs(process: &Process) -> impl Iterator<Item = Sign> {
    let of_logs = process.outputs.iter().filter_map(|output| {
        let sign = of_log(&output.path)?;
        Some(Sign { bond: sign.bond.clone().or(output.opening.map(Bond::Opening)), ..sign })
    });
    process.cgroups.iter().filter_map(|path| of_cgroup(path)).chain(of_logs)
}

pub fn is_task_log(path: &str) -> bool {
    of_log(path).is_some()
}

pub fn in_task_cgroup(process: &Process) -> bool {
    process.cgroups.iter().any(|path| of_cgroup(path).is_some())
}

/// The innermost folder of `path` that an agent made: a task may make cgroups below its own.
fn of_cgroup(path: &str) -> Option<Sign> {
    // It lies outside this cgroup namespace.
    if path.starts_with("/..") {
        return None;
    }
    let folders: Vec<_> = path.split('/').collect();
    folders.windows(2).rev().find_map(|pair| {
        let &[parent, name] = pair else { return None };
        let sign = |kind, task, bond| {
            Some(Sign { kind, task, alloc_dir: None, bond, link: Link::Cgroup(path.to_owned()) })
        };
        let Some((alloc, rest)) = name.split_once('.') else {
            let is_run = parent == "nomad" && is_uuid(name);
            return sign(AgentKind::Nomad, None, Some(Bond::Cgroup(name.to_owned())))
                .filter(|_| is_run);
        };
        let embedded = rest.strip_suffix(".run").and_then(|rest| rest.rsplit_once('.'));
        match embedded.filter(|(_, run)| is_run_id(run)) {
            Some((task, run)) => {
                sign(AgentKind::Embedded, Some(task_ref(alloc, task)?), Some(Bond::Run(run.into())))
            }
            None => {
                let task = rest.strip_suffix(".scope").unwrap_or(rest);
                sign(AgentKind::Nomad, Some(task_ref(alloc, task)?), None)
            }
        }
    })
}

/// `DIR/ALLOC/alloc/logs/.TASK.stdout.fifo`, or the embedded agent's `RUN_FOLDER/stdout`.
pub fn of_log(link: &str) -> Option<Sign> {
    let path = link.strip_suffix(" (deleted)").unwrap_or(link);
    let (folder, file) = path.rsplit_once('/')?;
    let link = Link::Log(path.to_owned());
    if matches!(file, "stdout" | "stderr") {
        let (alloc_dir, task, run) = run_folder(folder)?;
        let (task, alloc_dir, bond) = (Some(task), Some(alloc_dir), Some(Bond::Run(run)));
        return Some(Sign { kind: AgentKind::Embedded, task, alloc_dir, bond, link });
    }
    let (alloc_dir, alloc) = folder.strip_suffix("/alloc/logs")?.rsplit_once('/')?;
    let stream = file.strip_prefix('.')?.strip_suffix(".fifo")?;
    let task = stream.strip_suffix(".stdout").or_else(|| stream.strip_suffix(".stderr"))?;
    let (task, alloc_dir) = (Some(task_ref(alloc, task)?), Some(alloc_dir.to_owned()));
    Some(Sign { kind: AgentKind::Nomad, task, alloc_dir, bond: None, link })
}

/// Splits `DATA/runs/ALLOC/TASK/RUN`, and gives the allocation folder that goes with it.
pub fn run_folder(path: &str) -> Option<(String, TaskRef, RunId)> {
    let parts: Vec<_> = path.rsplitn(5, '/').collect();
    let [run, task, alloc, "runs", data_dir] = parts[..] else { return None };
    let task = task_ref(alloc, task).filter(|_| is_run_id(run))?;
    Some((format!("{data_dir}/alloc"), task, run.into()))
}

/// The task and allocation folder that a process claims in its environment.
pub fn claimed_task(process: &Process) -> Option<(TaskRef, Option<String>)> {
    let task = task_ref(
        process.task_variable("NOMAD_ALLOC_ID")?,
        process.task_variable("NOMAD_TASK_NAME")?,
    )?;
    let shared = process.task_variable("NOMAD_ALLOC_DIR").map(with_slashes);
    let alloc_dir =
        shared.as_ref().and_then(|path| path.strip_suffix(&format!("/{}/alloc", task.alloc)));
    Some((task, alloc_dir.map(str::to_owned)))
}

pub fn task_ref(alloc: &str, task: &str) -> Option<TaskRef> {
    is_uuid(alloc).then(|| TaskRef { alloc: alloc.into(), name: task.to_owned() })
}

fn is_uuid(text: &str) -> bool {
    text.split('-').map(str::len).eq([8, 4, 4, 4, 12]) && text.split('-').all(is_hex)
}

fn is_run_id(text: &str) -> bool {
    text.len() == 8 && is_hex(text)
}

fn is_hex(text: &str) -> bool {
    text.bytes().all(|byte| byte.is_ascii_hexdigit())
}

#[cfg(test)]
mod tests {
    use super::*;

    const ID: &str = "0a1b2c3d-0000-4000-8000-00000000000f";

    #[test]
    fn every_layout_of_cgroups_names_its_task() {
        let task = task_ref(ID, "web.v2");
        for path in [
            format!("/nomad/{ID}.web.v2"),
            format!("/nomad.slice/{ID}.web.v2.scope"),
            format!("/custom.slice/reserve.slice/{ID}.web.v2.scope/made/by/the/task"),
            format!("/system.slice/opsctl.service/{ID}.web.v2.4f2a9c1e.run"),
        ] {
            assert_eq!(of_cgroup(&path).unwrap().task, task, "{path}");
        }
        let of_one_run = of_cgroup(&format!("/nomad/{ID}")).unwrap();
        assert_eq!((of_one_run.task, of_one_run.bond), (None, Some(Bond::Cgroup(ID.into()))));
    }

    #[test]
    fn other_cgroups_say_nothing() {
        for path in ["/nomad/share".into(), format!("/kubepods/{ID}"), format!("/../nomad/{ID}.t")]
        {
            assert_eq!(of_cgroup(&path), None, "{path}");
        }
    }

    #[test]
    fn a_log_names_its_task_even_after_it_is_deleted() {
        for path in [
            format!("/a b/alloc/{ID}/alloc/logs/.web.v2.stderr.fifo (deleted)"),
            format!("/a b/runs/{ID}/web.v2/4f2a9c1e/stdout"),
        ] {
            let sign = of_log(&path).unwrap();
            assert_eq!(sign.task, task_ref(ID, "web.v2"));
            assert_eq!(sign.alloc_dir.as_deref(), Some("/a b/alloc"));
        }
        // Somebody who appends to a collected log is not the task.
        assert_eq!(of_log(&format!("/d/{ID}/alloc/logs/web.stdout.0")), None);
    }
}
