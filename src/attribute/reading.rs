//! What must be read from the OS for attribution to be complete.
//!
//! Reading everything about every process is too slow on a large host. The answers here come from
//! the workloads themselves, so that what is read cannot drift from what is used.

use super::evidence::{is_uuid, undeleted};
use super::workload::{self, is_agent, is_helper};
use crate::model::{CgroupPath, Observation, Pid, Process, ProcessTree};

/// Which processes can be passed over, unless they descend from a member of a run.
pub(crate) enum Shortcut {
    None,
    /// Those in a session that another live process leads.
    OthersSessions,
    /// Those that are in no cgroup of a task, and write to no task's output.
    WithoutCgroupOrOutput,
}

pub(crate) fn shortcut(observation: &Observation) -> Shortcut {
    let is_known = observation.agent.is_some() && observation.allocations.is_some();
    if !is_known || !observation.host.platform.is_linux() {
        Shortcut::None
    } else if workload::of(observation).iter().any(|it| it.enters_other_sessions()) {
        Shortcut::WithoutCgroupOrOutput
    } else {
        Shortcut::OthersSessions
    }
}

/// The processes whose variables and open files are needed, whatever attribution finds.
pub(crate) fn must_inspect(observation: &Observation, tree: &ProcessTree) -> Vec<Pid> {
    let programs = tree.processes().iter().filter(|it| is_agent(it) || is_helper(it));
    let by_workload = workload::of(observation).iter().map(|it| it.must_inspect(observation, tree));
    programs.map(Process::pid).chain(by_workload.flatten()).collect()
}

/// The allocation folder that goes with an open file, if some agent keeps such a file for a task.
pub(crate) fn allocation_folder_of(path: &str) -> Option<String> {
    workload::ALL.iter().find_map(|it| it.task_file(undeleted(path))).map(|file| file.alloc_dir)
}

/// Every agent names a task's cgroup with a UUID. That proves nothing, but it rules out the rest.
pub(crate) fn may_be_task_cgroup(path: &str) -> bool {
    path.split(['/', '.']).any(is_uuid)
}

/// The cgroups directly under which the agent makes those of its tasks.
pub(crate) fn cgroup_parents(observation: &Observation) -> Vec<CgroupPath> {
    workload::of(observation).iter().flat_map(|it| it.cgroup_parents(observation)).collect()
}

/// The UUID that begins the name of a task's cgroup, or a path inside the allocation folder.
pub(crate) fn allocation_in(name: &str) -> Option<&str> {
    name.split(['.', '/']).next().filter(|id| is_uuid(id))
}

/// Whether an agent gives a file of this path to a task as standard output or standard error.
pub(crate) fn is_task_output(path: &str) -> bool {
    workload::ALL.iter().filter_map(|it| it.task_file(undeleted(path))).any(|file| file.is_output)
}

/// Whether its namespaces can matter.
pub(crate) fn may_belong_to_an_agent(process: &Process) -> bool {
    is_agent(process)
        || is_helper(process)
        || process.cgroups.iter().any(|path| may_be_task_cgroup(path))
        || process.outputs.iter().any(|output| allocation_folder_of(&output.path).is_some())
        || process.task_variable("NOMAD_ALLOC_ID").is_some()
}
