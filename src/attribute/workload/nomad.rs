//! The tasks that run under Nomad's executor on Linux: `raw_exec`, `exec`, `java` and `qemu`.

use super::{Workload, executor_argument, is_detached_group_leader, nomad_cgroup};
use crate::attribute::evidence::{Evidence, Owner, TaskFile, claimed_task, task_ref};
use crate::attribute::scope::Scope;
use crate::attribute::{Analysis, Attribution, Supervision};
use crate::model::path::with_slashes;
use crate::model::{CgroupPath, Observation, Pid, Process, ProcessTree, RunId, TaskRef};

pub(super) struct Nomad;

/// The argument of an executor.
#[derive(serde::Deserialize)]
struct ExecutorConfig {
    #[serde(rename = "LogFile")]
    log_file: String,
}

impl Workload for Nomad {
    /// `DIR/ALLOC/TASK/executor.out`, or in `DIR/ALLOC/alloc/logs`: `.TASK.stdout.fifo`, which the
    /// task writes, and `TASK.stdout.0`, which its logmon writes. `qemu` calls the first
    /// `TASK-executor.out`.
    fn task_file(&self, path: &str) -> Option<TaskFile> {
        let (folder, file) = path.rsplit_once('/')?;
        let (alloc_folder, task, is_output) = if file.ends_with("executor.out") {
            let (alloc_folder, task) = folder.rsplit_once('/')?;
            (alloc_folder, task, false)
        } else {
            let alloc_folder = folder.strip_suffix("/alloc/logs")?;
            let (stream, ending) = file.rsplit_once('.')?;
            let task = stream.strip_suffix(".stdout").or_else(|| stream.strip_suffix(".stderr"))?;
            let is_fifo = ending == "fifo";
            (alloc_folder, if is_fifo { task.strip_prefix('.')? } else { task }, is_fifo)
        };
        let (alloc_dir, alloc) = alloc_folder.rsplit_once('/')?;
        let task = task_ref(alloc, task)?;
        Some(TaskFile { alloc_dir: alloc_dir.to_owned(), task, run: None, is_output })
    }

    fn executor(&self, process: &Process) -> Option<TaskFile> {
        let config: ExecutorConfig = serde_json::from_str(executor_argument(process)?).ok()?;
        self.task_file(&with_slashes(&config.log_file))
    }

    fn why_unmanaged(&self, _: &Scope, executor: &Process, _: &RunId) -> Option<&'static str> {
        let why = "nobody is connected to the executor's plugin socket";
        (is_connected(executor) == Some(false)).then_some(why)
    }

    fn has_logmons(&self) -> bool {
        true
    }

    fn evidence(&self, scope: &Scope, process: &Process) -> Vec<Evidence> {
        nomad_cgroup::evidence(scope, process).into_iter().collect()
    }

    fn cgroup_parents(&self, observation: &Observation) -> Vec<CgroupPath> {
        nomad_cgroup::parents(observation)
    }

    fn is_lost_main(&self, scope: &Scope, process: &Process) -> bool {
        is_detached_group_leader(scope.tree, process)
    }

    /// With neither cgroups nor logs, the main process of a dead executor looks like anybody's
    /// background job with copied variables.
    fn suspects(&self, scope: &Scope, attribution: &Attribution) -> Vec<(TaskRef, Pid)> {
        // If the current run leaves evidence, so would a real orphan.
        let leaves_evidence = |task: &TaskRef| {
            let main = attribution.current(task).and_then(|run| scope.tree.get(run.main?));
            main.is_some_and(|main| !scope.evidence(main).is_empty())
        };
        let suspect = |process: &Process| {
            let (task, alloc_dir) = claimed_task(process)?;
            let directory = process.holdings.as_ref()?.directory.as_deref()?;
            let fits = scope.owner_of_folder(process, &alloc_dir?, None) == Owner::Ours
                && directory.contains(task.alloc.as_str())
                && is_detached_group_leader(scope.tree, process)
                && scope.observation.agent_user().is_some_and(|user| user.may_signal(process.user))
                && attribution.run_of(process.pid()).is_none()
                && !leaves_evidence(&task);
            fits.then_some((task, process.pid()))
        };
        scope.alive().filter_map(suspect).collect()
    }

    fn must_inspect(&self, _: &Observation, tree: &ProcessTree) -> Vec<Pid> {
        tree.processes()
            .iter()
            .filter(|it| is_detached_group_leader(tree, it))
            .map(Process::pid)
            .collect()
    }

    fn untraceable<'a>(&self, analysis: &'a Analysis) -> (Vec<&'a str>, &'static str) {
        let why = "they are in no cgroup that the agent manages, so a process that detaches and \
                   closes its output cannot be traced";
        (tasks_without_cgroup(analysis), why)
    }
}

pub(super) fn tasks_without_cgroup(analysis: &Analysis) -> Vec<&str> {
    let runs = analysis.attribution.runs.iter();
    runs.filter(|run| run.supervision == Supervision::Supervised && run.container.is_none())
        .filter(|run| !run.has_run_tag())
        .filter(|run| run.main.is_some_and(|main| analysis.task_cgroup(main).is_none()))
        .filter_map(|run| Some(&*run.task.as_ref()?.name))
        .collect()
}

/// A logmon or a docker_logger, by its command line, which is only a claim.
pub(in crate::attribute) fn is_logmon(process: &Process) -> bool {
    matches!(process.subcommand(), Some("logmon" | "docker_logger")) && process.command.len() == 2
}

pub(in crate::attribute) fn is_docker_logger(process: &Process) -> bool {
    process.subcommand() == Some("docker_logger")
}

/// Whether anybody is connected to a helper's plugin socket, which only its agent does.
/// `None`: it shows no such socket.
pub(in crate::attribute) fn is_connected(helper: &Process) -> Option<bool> {
    let sockets = &helper.holdings.as_ref()?.sockets;
    let is_plugin = |path: &str| {
        let is_port = path.parse::<std::net::SocketAddr>().is_ok();
        is_port || path.rsplit('/').next().is_some_and(|it| it.starts_with("plugin"))
    };
    let plugin = sockets.iter().find(|socket| socket.listening && is_plugin(&socket.path))?;
    Some(sockets.iter().any(|socket| !socket.listening && socket.path == plugin.path))
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::stage::ALLOC;

    #[test]
    fn every_file_of_a_task_names_it_and_only_the_fifo_is_its_output() {
        for (file, is_output) in [
            ("alloc/logs/.web.v2.stderr.fifo", true),
            ("alloc/logs/web.v2.stdout.0", false),
            ("web.v2/executor.out", false),
            ("web.v2/web.v2-executor.out", false),
        ] {
            let (task, alloc_dir) = (task_ref(ALLOC, "web.v2").unwrap(), "/a b".to_owned());
            let found = Nomad.task_file(&format!("/a b/{ALLOC}/{file}"));
            assert_eq!(found, Some(TaskFile { alloc_dir, task, run: None, is_output }));
        }
        assert_eq!(Nomad.task_file("/var/app/alloc/logs/.web.stdout.fifo"), None);
    }
}
