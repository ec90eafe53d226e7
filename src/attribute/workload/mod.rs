//! One module for each kind of workload. Each knows how its processes look, what proves that they
//! are this agent's, and what must be read from the OS to tell.

mod birth;
pub(super) mod driver;
mod embedded;
mod nomad;
mod nomad_cgroup;
mod nomad_windows;
mod other_driver;

pub use self::embedded::is_launcher;
pub(super) use self::nomad::{is_connected, is_docker_logger, is_logmon};
use super::container::is_engines_helper;
use super::evidence::{Evidence, TaskFile};
use super::scope::Scope;
use super::{Analysis, Attribution};
use crate::model::{
    AgentKind, CgroupPath, Observation, Pid, Platform, Process, ProcessTree, RunId, TaskRef,
};

/// Every kind that a Linux or a Windows host can have.
pub(super) const ALL: &[&dyn Workload] = &[&nomad::Nomad, &driver::Driver, &embedded::Embedded];

/// The kinds that the observed agent can have, those with the strongest evidence first. While it does
/// not answer, that is any of them.
pub(super) fn of(observation: &Observation) -> &'static [&'static dyn Workload] {
    use self::driver::Driver;
    use self::embedded::Embedded;
    use self::nomad::Nomad;
    use self::nomad_windows::NomadOnWindows;
    use self::other_driver::OtherDriver;
    // Only Nomad has servers, and they know nothing of an embedded agent on the same host.
    let kind = observation.kind().or(observation.server.as_ref().map(|_| AgentKind::Nomad));
    match (kind, observation.host.platform) {
        (Some(AgentKind::Embedded), _) => &[&Embedded],
        (Some(AgentKind::Nomad), Platform::Linux) => &[&Driver, &Nomad, &OtherDriver],
        (Some(AgentKind::Nomad), Platform::Windows) => &[&NomadOnWindows, &OtherDriver],
        (None, Platform::Linux) => &[&Driver, &Nomad, &Embedded, &OtherDriver],
        (None, Platform::Windows) => &[&NomadOnWindows, &Embedded, &OtherDriver],
    }
}

/// The defaults describe a workload that has no executors and leaves no evidence.
pub(super) trait Workload: Sync {
    /// What this path says, if the agent keeps such a file for a task.
    fn task_file(&self, _path: &str) -> Option<TaskFile> {
        None
    }

    /// What the command line says, if it is an executor's. That is a claim; `Scope` checks it.
    fn executor(&self, _process: &Process) -> Option<TaskFile> {
        None
    }

    /// Whether the agent's own records name this very process as an executor.
    fn is_recorded_executor(&self, _scope: &Scope, _executor: &Process) -> bool {
        false
    }

    /// Why a live agent is known not to hold this executor of its own, if it is.
    fn why_unmanaged(&self, _: &Scope, _executor: &Process, _run: &RunId) -> Option<&'static str> {
        None
    }

    /// Whether the agent's logmons can be traced to their tasks.
    fn has_logmons(&self) -> bool {
        false
    }

    /// What ties the process to a task, apart from its standard output and standard error.
    fn evidence(&self, scope: &Scope, process: &Process) -> Vec<Evidence>;

    /// The cgroups directly under which the agent makes those of its tasks.
    fn cgroup_parents(&self, _observation: &Observation) -> Vec<CgroupPath> {
        Vec::new()
    }

    /// Whether a task's process can be in a session that an outsider leads. If not, the evidence
    /// of such a process does not count, and so is not read.
    fn enters_other_sessions(&self) -> bool {
        false
    }

    /// Whether this looks like a main process whose executor has died.
    fn is_lost_main(&self, _scope: &Scope, _process: &Process) -> bool {
        false
    }

    /// Processes that may be orphans, and cannot be proved to be.
    fn suspects(&self, _scope: &Scope, _attribution: &Attribution) -> Vec<(TaskRef, Pid)> {
        Vec::new()
    }

    /// The processes whose variables and open files must be read though nothing ties them to a
    /// task yet.
    fn must_inspect(&self, _observation: &Observation, _tree: &ProcessTree) -> Vec<Pid> {
        Vec::new()
    }

    /// The tasks whose detached processes could go unseen, and why.
    fn untraceable<'a>(&self, _analysis: &'a Analysis) -> (Vec<&'a str>, &'static str) {
        Default::default()
    }
}

/// Both kinds of executor start the main process in their own session, but in a new process group.
fn is_detached_group_leader(tree: &ProcessTree, process: &Process) -> bool {
    process.group == process.pid() && tree.session_leader(process).is_none()
}

/// As [`Process::executor_argument`], for a process that can be an executor.
fn executor_argument(process: &Process) -> Option<&str> {
    // An executor leads a session. Windows has logons, and no sessions.
    let may_be_executor = process.leads_session() || process.logon.is_some();
    process.executor_argument().filter(|_| may_be_executor)
}

/// By its command line, which is only a claim.
pub fn is_agent(process: &Process) -> bool {
    process.subcommand() == Some("agent")
}

/// An executor, logger, launcher, shim or proxy, by its command line, which is only a claim.
pub fn is_helper(process: &Process) -> bool {
    is_logmon(process)
        || is_launcher(process)
        || is_engines_helper(process)
        || ALL.iter().any(|workload| workload.executor(process).is_some())
}
