//! What must be read from the OS for attribution to be complete.
//!
//! Reading everything about every process is too slow on a large host. The answers here come from
//! the workloads themselves, so that what is read cannot drift from what is used.

use super::container;
use super::evidence::is_uuid;
use super::workload::driver::{self, Driver};
use super::workload::{self, Workload, is_agent, is_helper};
use crate::model::path::undeleted;
use crate::model::{
    AgentKind, AllocId, CgroupPath, DriverName, EngineKind, Host, Observation, Pid, Process,
    ProcessTree, RunId, UserId,
};

/// Which processes can be passed over, unless they descend from a member of a run.
pub(crate) enum Shortcut {
    None,
    /// Those in a session that another live process leads.
    OthersSessions,
    /// Those that are in no cgroup of a task, and write to no task's output where that would count.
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

/// Whether the log of a run, as this process's output, is enough to tie it to that run.
///
/// No task is in a session that began outside this PID namespace. A session that another process
/// leads is mostly an operator's. It counts only for a run that the embedded agent has recorded
/// `without_cgroup`, where a daemon's worker that has lost its run tag has no other evidence.
pub(crate) fn log_is_evidence(
    host: &Host,
    tree: &ProcessTree,
    process: &Process,
    without_cgroup: bool,
) -> bool {
    let is_from_outside = host.platform.is_linux() && process.session == Pid(0);
    !is_from_outside && (without_cgroup || !tree.is_led_by_another(process))
}

/// The processes whose variables and open files are needed, whatever attribution finds.
pub(crate) fn must_inspect(observation: &Observation, tree: &ProcessTree) -> Vec<Pid> {
    let programs = tree.processes().iter().filter(|it| is_always_inspected(it));
    let daemons = observation.engines.iter().flat_map(|it| engine_daemons(observation, it.kind));
    let programs = programs.chain(daemons);
    let by_workload = workload::of(observation).iter().map(|it| it.must_inspect(observation, tree));
    programs.map(Process::pid).chain(by_workload.flatten()).collect()
}

/// Whether it is among those of [`must_inspect`] whatever the API says.
pub(crate) fn is_always_inspected(process: &Process) -> bool {
    // A shim or a proxy matters only once it has been attributed.
    (is_agent(process) || is_helper(process)) && !container::is_engines_helper(process)
}

/// Whether the cgroups and outputs of every session leader are needed. Otherwise the shortcut
/// applies to leaders too, and the agent has no containers.
pub(crate) fn describes_leaders(observation: &Observation) -> bool {
    observation.kind() != Some(AgentKind::Embedded) || !observation.host.platform.is_linux()
}

/// The processes that are called like the daemons of an engine. That is enough for advice.
pub(crate) fn engine_daemons(
    observation: &Observation,
    kind: EngineKind,
) -> impl Iterator<Item = &Process> {
    let is_daemon = move |it: &&Process| match kind {
        EngineKind::Docker => matches!(&*it.name, "dockerd" | "containerd"),
        EngineKind::Podman => it.name == "podman" && it.command.iter().any(|it| it == "service"),
    };
    let daemons = observation.processes.iter().filter(is_daemon);
    daemons.filter(|it| it.is_alive() && is_beside_agent(observation, it))
}

/// Whether it is in no container, or only in the agent's. An engine in any other is somebody else's.
fn is_beside_agent(observation: &Observation, process: &Process) -> bool {
    process.containers().all(|container| {
        let pid = observation.agent_process().map(|it| it.pid);
        let agent = observation.processes.iter().find(|it| Some(it.pid()) == pid);
        agent.is_some_and(|agent| agent.containers().any(|it| it == container))
    })
}

/// By its command line, which is believed only of root.
pub(crate) fn is_containerd_shim(process: &Process) -> bool {
    process.user == UserId::ROOT && container::is_containerd_shim(process)
}

/// Whether Docker gives published ports a `docker-proxy`. If not, it holds them itself.
pub(crate) fn uses_proxies(observation: &Observation) -> bool {
    let mut proxies = observation.processes.iter().filter(|it| container::is_proxy(it));
    proxies.any(|it| is_beside_agent(observation, it))
}

/// Whether an unfinished allocation of this node has a task on this engine.
pub(crate) fn has_container_tasks(observation: &Observation, kind: EngineKind) -> bool {
    let live = observation.listed().iter().filter(|it| !it.client_status.is_finished());
    live.flat_map(|it| &it.tasks).any(|task| task.engine() == Some(kind))
}

/// Whether an agent gives a folder of this path to a task's container.
pub(crate) fn may_be_task_mount(path: &str) -> bool {
    container::may_be_task_mount(path)
}

/// Whether the kernel gives a new network namespace this interface: loopback, and one for each
/// tunnel module that is loaded.
pub(crate) fn is_in_every_network(interface: &str) -> bool {
    [
        "lo", "tunl0", "sit0", "gre0", "gretap0", "erspan0", "ip_vti0", "ip6_vti0", "ip6tnl0",
        "ip6gre0",
    ]
    .contains(&interface)
}

/// The allocation folder that goes with an open file, if some agent keeps such a file for a task.
pub(crate) fn allocation_folder_of(path: &str) -> Option<String> {
    workload::ALL.iter().find_map(|it| it.task_file(undeleted(path))).map(|file| file.alloc_dir)
}

/// An allocation, one of its tasks, and a run of that.
type RunName = (AllocId, String, RunId);

/// The driver's name and data folder that a process points to, as an executor or by its output. An
/// executor also names its run.
pub(crate) fn driver_folder_of(
    process: &Process,
) -> Option<((DriverName, String), Option<RunName>)> {
    let executor = Driver.executor(process);
    let run = executor.clone().and_then(|it| Some((it.task.alloc, it.task.name, it.run?)));
    let mut outputs = process.outputs.iter();
    let file = executor.or_else(|| outputs.find_map(|it| Driver.task_file(undeleted(&it.path))))?;
    let (name, folder) = driver::data_folder(&file.alloc_dir)?;
    Some(((name, folder.to_owned()), run))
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

/// Whether its namespaces can matter. Those of any container do, since it may share a task's.
pub(crate) fn needs_namespaces(process: &Process) -> bool {
    is_agent(process)
        || is_helper(process)
        || process.containers().next().is_some()
        || process.cgroups.iter().any(|path| may_be_task_cgroup(path))
        || process.outputs.iter().any(|output| allocation_folder_of(&output.path).is_some())
        || process.task_variable("NOMAD_ALLOC_ID").is_some()
}
