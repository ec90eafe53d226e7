//! Nomad's tasks under opsctl's task driver, by either of its names.
//!
//! Their executors are ours, and the driver's data folder has a record of each run. Their cgroups
//! and log files are Nomad's, and `nomad` reads those.

use super::embedded::{file_of_run, is_launcher, is_on_record, recorded_evidence, run_in};
use super::{Workload, executor_argument, is_detached_group_leader};
use crate::attribute::evidence::{Evidence, Owner, TaskFile};
use crate::attribute::scope::Scope;
use crate::attribute::{Analysis, Plugin, Supervision};
use crate::model::{
    DriverFolder, DriverName, DriverRun, Identity, Observation, Pid, Process, ProcessTree, RunId,
    TaskRef,
};

pub(in crate::attribute) struct Driver;

impl Workload for Driver {
    /// Any file in a run's folder. The path does not say where the allocation folder is, so
    /// `DATA/runs.NAME` stands in for that.
    fn task_file(&self, path: &str) -> Option<TaskFile> {
        file_of_run(path, run_folder)
    }

    fn executor(&self, process: &Process) -> Option<TaskFile> {
        run_folder(executor_argument(process)?)
    }

    fn is_recorded_executor(&self, scope: &Scope, executor: &Process) -> bool {
        is_on_record(scope, executor, self.executor(executor))
    }

    fn why_unmanaged(&self, scope: &Scope, _: &Process, run: &RunId) -> Option<&'static str> {
        let (folder, run) = scope.records.of_driver(run)?;
        match scope.plugins.iter().find(|it| it.name == folder.name) {
            None => Some("it runs no plugin of the driver that started the task"),
            // What an earlier plugin wrote says nothing about this agent.
            Some(plugin) => (run.is_forgotten && plugin.folder.as_ref() == Some(&folder.path))
                .then_some("the driver says that it has forgotten the run"),
        }
    }

    fn evidence(&self, scope: &Scope, process: &Process) -> Vec<Evidence> {
        recorded_evidence(scope, process)
    }

    fn is_lost_main(&self, scope: &Scope, process: &Process) -> bool {
        is_detached_group_leader(scope.tree, process)
    }

    /// The plugin is one of the agent's children.
    fn must_inspect(&self, observation: &Observation, tree: &ProcessTree) -> Vec<Pid> {
        let agent = observation.agent_process().filter(|_| !observation.drivers.is_empty());
        agent.into_iter().flat_map(|it| tree.children(it.pid)).map(Process::pid).collect()
    }

    fn untraceable<'a>(&self, analysis: &'a Analysis) -> (Vec<&'a str>, &'static str) {
        let runs = analysis.attribution.runs.iter();
        let weak = runs
            .filter(|run| run.supervision == Supervision::Supervised && run.has_run_tag())
            .filter(|run| run.main.is_some_and(|main| analysis.task_cgroup(main).is_none()));
        let why = "the driver has no cgroup for them. Once a run has lost its first executor, a \
                   detached process that has also reset its limits or changed its user cannot be \
                   traced";
        (weak.filter_map(|run| Some(&*run.task.as_ref()?.name)).collect(), why)
    }
}

/// `DATA/runs.NAME/ALLOC/TASK/RUN`
fn run_folder(path: &str) -> Option<TaskFile> {
    let (runs, task, run) = run_in(path)?;
    data_folder(runs)?;
    Some(TaskFile { alloc_dir: runs.to_owned(), task, run: Some(run), is_output: false })
}

/// The driver's name and its data folder, if the path is `DATA/runs.NAME`.
pub(in crate::attribute) fn data_folder(runs: &str) -> Option<(DriverName, &str)> {
    let (data, name) = runs.rsplit_once("/runs.").filter(|_| runs.starts_with('/'))?;
    Some((DriverName::ALL.into_iter().find(|it| it.as_str() == name)?, data))
}

/// The agent's children that serve the driver. One that has not written its file yet, or cannot, is
/// known by its program's name.
pub(in crate::attribute) fn plugins(scope: &Scope) -> Vec<Plugin> {
    let folders = &scope.observation.drivers;
    let Some(agent) = scope.agent.filter(|_| !folders.is_empty()) else { return Vec::new() };
    let plugin = |child: &Process| {
        let folder = folders.iter().find(|it| it.plugin.is_some_and(|it| it.is(&child.identity)));
        let program = child.command.first().and_then(|path| path.rsplit('/').next());
        let by_program = DriverName::ALL.into_iter().find(|it| Some(it.as_str()) == program);
        let name = folder.map(|it| it.name).or(by_program)?;
        Some(Plugin { name, pid: child.pid(), folder: folder.map(|it| it.path.clone()) })
    };
    // An agent that is PID 1 inherits the executors of an earlier plugin.
    let is_other = |it: &Process| is_launcher(it) || executor_argument(it).is_some();
    let children = scope.tree.children(agent.pid());
    children.filter(|it| it.is_alive() && !is_other(it)).filter_map(plugin).collect()
}

/// The recorded runs that are proved to be this agent's.
pub(in crate::attribute) fn own_runs<'a>(
    scope: &Scope<'a>,
) -> impl Iterator<Item = (&'a DriverFolder, &'a DriverRun)> {
    let folders = scope.observation.drivers.iter();
    let runs = folders.flat_map(|folder| folder.runs.iter().flatten().map(move |it| (folder, it)));
    runs.filter(|(folder, run)| owner_of_run(scope, folder, Some(run)) == Owner::Ours)
}

/// Whose run a process means by this file. `None`: it is no file of the driver's.
pub(in crate::attribute) fn owner(
    scope: &Scope,
    process: &Process,
    file: &TaskFile,
) -> Option<Owner> {
    let (name, path) = data_folder(&file.alloc_dir)?;
    let folder = scope.observation.drivers.iter().find(|it| it.name == name && it.path == path);
    let by_record = match folder {
        _ if file.run.as_ref().is_some_and(|id| scope.records.of_driver(id).is_some()) => {
            Owner::Ours
        }
        Some(folder) => {
            let mut runs = folder.runs.iter().flatten();
            owner_of_run(scope, folder, runs.find(|it| Some(&it.record.id) == file.run.as_ref()))
        }
        // Only the folders that the node or the agent's user names are read.
        None if scope.is_listed(&file.task.alloc) => Owner::Unknown,
        None => Owner::Other,
    };
    Some(by_record.min(scope.owner_by_mounts(process)))
}

/// Agents can use one data folder in turn, so the run's allocation folder decides where it is known.
fn owner_of_run(scope: &Scope, folder: &DriverFolder, run: Option<&DriverRun>) -> Owner {
    if folder.runs.is_none() {
        return Owner::Unknown;
    }
    let is_in_use = scope.observation.driver_folder(folder.name) == Some(&folder.path)
        || scope.agent.zip(folder.agent).is_some_and(|(ours, its)| its.is(&ours.identity));
    let has_our_path = run.and_then(|it| scope.is_our_path(it.alloc_dir.as_ref()?));
    match (has_our_path, is_in_use) {
        (Some(true), _) | (None, true) => Owner::Ours,
        (Some(false), true) => Owner::Unknown,
        (Some(false), false) => Owner::Other,
        // Without a local agent nothing can be ended, so what the OS shows is reported.
        (None, false) if scope.agent.is_none() => Owner::Ours,
        (None, false) if folder.agent.is_some_and(|it| is_alive(scope, it)) => Owner::Other,
        (None, false) => Owner::Unknown,
    }
}

fn is_alive(scope: &Scope, process: Identity) -> bool {
    scope.tree.get(process.pid).is_some_and(|it| it.is_alive() && it.identity.is(&process))
}

/// The tasks of a driver whose records could not be read. Without those, a run that has been
/// adopted looks like an orphan.
pub(in crate::attribute) fn unreadable_tasks(observation: &Observation) -> Vec<TaskRef> {
    let unreadable = observation.drivers.iter().filter(|it| it.runs.is_none());
    let tasks = |name: DriverName| {
        observation.listed().iter().flat_map(move |allocation| {
            let tasks = allocation.tasks.iter().filter(move |it| it.driver == name.as_str());
            tasks.map(move |task| TaskRef::of(allocation, task))
        })
    };
    unreadable.flat_map(|folder| tasks(folder.name)).collect()
}
