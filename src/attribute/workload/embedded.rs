//! Runs under opsctl's own executor. The agent has a record of each, which Nomad has not.

use super::{Workload, executor_argument, is_detached_group_leader};
use crate::attribute::evidence::{Evidence, Fingerprint, Owner, TaskFile, task_ref};
use crate::attribute::scope::Scope;
use crate::attribute::{Analysis, Link};
use crate::model::path::with_slashes;
use crate::model::run_cgroup::{RunCgroup, agent_name, parent_in_scope};
use crate::model::{CgroupPath, Observation, Process, RunId, RunRecord, TaskRef};

pub(super) struct Embedded;

impl Workload for Embedded {
    /// Any file in a run's folder.
    fn task_file(&self, path: &str) -> Option<TaskFile> {
        file_of_run(path, run_folder)
    }

    fn executor(&self, process: &Process) -> Option<TaskFile> {
        run_folder(&with_slashes(executor_argument(process)?))
    }

    fn is_recorded_executor(&self, scope: &Scope, executor: &Process) -> bool {
        is_on_record(scope, executor, self.executor(executor))
    }

    fn why_unmanaged(&self, scope: &Scope, _: &Process, run: &RunId) -> Option<&'static str> {
        let is_unknown = scope.observation.records.is_some() && scope.records.by_id(run).is_none();
        is_unknown.then_some("it has no record of the run")
    }

    fn evidence(&self, scope: &Scope, process: &Process) -> Vec<Evidence> {
        let cgroups = process.cgroups.iter().filter_map(|path| of_cgroup(scope, process, path));
        recorded_evidence(scope, process).into_iter().chain(cgroups).collect()
    }

    /// In the agent's own cgroup, at the root of the tree, or in the agent's systemd scope.
    fn cgroup_parents(&self, observation: &Observation) -> Vec<CgroupPath> {
        let agent = observation.agent_process().map(|it| it.pid);
        let own = observation.processes.iter().filter(|it| Some(it.pid()) == agent);
        let tops = own.flat_map(|it| &it.cgroups).map(String::as_str).chain([""]);
        let node = observation.node.as_ref().map(|it| it.id.short()).unwrap_or_default();
        let name = agent_name(node);
        let in_scope = format!("/{}", parent_in_scope(&name));
        tops.map(|top| format!("{top}/{name}")).chain([in_scope]).map(CgroupPath::V2).collect()
    }

    /// The agent can take in a process from anybody's session.
    fn enters_other_sessions(&self) -> bool {
        true
    }

    fn is_lost_main(&self, scope: &Scope, process: &Process) -> bool {
        is_detached_group_leader(scope.tree, process)
    }

    fn untraceable<'a>(&self, analysis: &'a Analysis) -> (Vec<&'a str>, &'static str) {
        let records = analysis.observation.records.iter().flatten();
        let weak = records.filter(|record| record.lacks_cgroup());
        let why = "the agent has no cgroup for them. Once a run has lost its first executor, a \
                   detached process that has also reset its limits or changed its user cannot be \
                   traced";
        (weak.map(|record| &*record.task).collect(), why)
    }
}

pub(super) fn file_of_run(
    path: &str,
    run_folder: fn(&str) -> Option<TaskFile>,
) -> Option<TaskFile> {
    let (folder, file) = path.rsplit_once('/')?;
    Some(TaskFile { is_output: matches!(file, "stdout" | "stderr"), ..run_folder(folder)? })
}

/// Whether the record of the run that an executor claims names that very process.
pub(super) fn is_on_record(scope: &Scope, executor: &Process, claim: Option<TaskFile>) -> bool {
    let record = claim.and_then(|claim| scope.records.by_id(&claim.run?));
    record.and_then(|it| it.executor).is_some_and(|it| it.is(&executor.identity))
}

/// What the records of this agent's runs say: that it is a main process, or carries a run's tag.
pub(super) fn recorded_evidence(scope: &Scope, process: &Process) -> Vec<Evidence> {
    let of_record = |record: &RunRecord, link| {
        let task = TaskRef { alloc: record.alloc_id.clone(), name: record.task.clone() };
        Evidence {
            alloc_dir: scope.observation.alloc_dirs.first().cloned(),
            fingerprint: Some(Fingerprint::Run(record.id.clone())),
            ..Evidence::new(Owner::Ours, Some(task), link)
        }
    };
    let tag = if scope.observation.host.platform.is_linux() { Link::RunTag } else { Link::Job };
    let named = scope.records.by_main(process).map(|record| of_record(record, Link::Named));
    let tagged = scope.records.by_tag(process).map(|record| of_record(record, tag));
    named.into_iter().chain(tagged).collect()
}

/// What executors are forked from. Its command line ends in blanks, which make room for theirs.
pub fn is_launcher(process: &Process) -> bool {
    let is_blank = |word: &String| word.trim().is_empty();
    process.subcommand() == Some("launcher") && process.command[2..].iter().all(is_blank)
}

/// `DATA/runs/ALLOC/TASK/RUN`. The allocation folder that goes with it is `DATA/alloc`.
fn run_folder(path: &str) -> Option<TaskFile> {
    let (runs, task, run) = run_in(path)?;
    let alloc_dir = format!("{}/alloc", runs.strip_suffix("/runs")?);
    Some(TaskFile { alloc_dir, task, run: Some(run), is_output: false })
}

/// Splits `FOLDER/ALLOC/TASK/RUN`.
pub(super) fn run_in(path: &str) -> Option<(&str, TaskRef, RunId)> {
    let parts: Vec<_> = path.rsplitn(4, '/').collect();
    let [run, task, alloc, folder] = parts[..] else { return None };
    Some((folder, task_ref(alloc, task)?, run_id(run)?))
}

fn run_id(text: &str) -> Option<RunId> {
    (text.len() == 8 && text.bytes().all(|byte| byte.is_ascii_hexdigit())).then(|| text.into())
}

/// The run's cgroup must have this node's name, and lie in the part of the tree that the agent manages.
fn of_cgroup(scope: &Scope, process: &Process, path: &str) -> Option<Evidence> {
    let node = scope.observation.agent.as_ref().and_then(|agent| agent.node_id.as_ref());
    // While the agent does not answer, any node's will do.
    let is_this_nodes = |it: &RunCgroup| node.is_none_or(|node| node.short() == it.node);
    let RunCgroup { top, run, .. } = RunCgroup::along(path).find(is_this_nodes)?;
    let (alloc, rest) = run.split_once('.')?;
    let (task, run) = rest.rsplit_once('.')?;
    let (task, run) = (task_ref(alloc, task)?, run_id(run)?);

    let is_within = |own: &String| own.strip_prefix(top).is_some_and(|it| it.starts_with('/'));
    let is_managed = top.is_empty()
        || scope.agent.is_none_or(|it| it.cgroups.iter().any(|own| own == top || is_within(own)));
    // A copy of the data folder has the same node id.
    let owner = match is_managed && !scope.is_in_other_install(process) {
        true => Owner::Ours,
        false if scope.records.by_id(&run).is_some() => Owner::Unknown,
        false => Owner::Other,
    };
    let evidence = Evidence::new(owner, Some(task), Link::Cgroup(path.to_owned()));
    Some(Evidence { fingerprint: Some(Fingerprint::Run(run)), ..evidence })
}
