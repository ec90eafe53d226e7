//! Whether the agent still holds one of its containers.
//!
//! A container has no executor, and its allocation does not name it. So this goes by what the agent
//! has reported, and by its connections to the task's loggers. Age proves nothing, and neither does
//! a task that is pending or a logger that is missing: Nomad takes a running container back by name.

use std::collections::HashMap;

use super::owner::mounts;
use super::sighting::Sighting;
use crate::attribute::Supervision;
use crate::attribute::evidence::Owner;
use crate::attribute::scope::Scope;
use crate::attribute::workload::{is_connected, is_docker_logger};
use crate::model::{
    Allocation, ClientStatus, EngineKind, Process, TaskRef, TaskState, TaskStatus, Unlisted,
};

/// This agent's logmons and docker_loggers, by task.
pub(super) struct Loggers<'s>(HashMap<&'s TaskRef, Vec<&'s Process>>);

impl<'s> Loggers<'s> {
    pub(super) fn of(scope: &'s Scope) -> Self {
        let mut by_task: HashMap<_, Vec<_>> = HashMap::new();
        for (process, owner, task) in &scope.logmons {
            if let (Owner::Ours, Some(task)) = (owner, task) {
                by_task.entry(task).or_default().push(*process);
            }
        }
        Self(by_task)
    }

    /// Whether the agent is connected to one that fits. `None`: there is none to tell by.
    fn are_held(&self, task: &TaskRef, fits: fn(&Process) -> bool) -> Option<bool> {
        self.0.get(task)?.iter().filter(|it| fits(it)).filter_map(|it| is_connected(it)).max()
    }
}

/// With the reason, if it is unmanaged.
pub(super) fn of(
    scope: &Scope,
    loggers: &Loggers,
    sighting: &Sighting,
    task: &TaskRef,
) -> (Supervision, Option<&'static str>) {
    let shim = sighting.container.shim.and_then(|pid| scope.tree.get(pid));
    if shim.is_some_and(Process::is_frozen) {
        return (Supervision::Frozen, None);
    }
    // While an agent is down, all its containers are cut off, and that is no fault of theirs.
    if scope.agent.is_none() || sighting.members.is_empty() {
        return (Supervision::Supervised, None);
    }
    let is_streamed = loggers.are_held(task, is_docker_logger);
    let is_here = |it: &&Allocation| scope.observation.is_here(it);
    let is_over = match scope.allocation(&task.alloc).filter(is_here) {
        Some(it) if !it.client_status.is_finished() => {
            let why = it.task(&task.name).and_then(|status| why_unmanaged(status, is_streamed));
            return (why.map_or(Supervision::Supervised, |_| Supervision::Unmanaged), why);
        }
        Some(it) if it.client_status != ClientStatus::Lost => {
            // An allocation fails with its first task, while the others stop or have yet to run.
            let has_ended = it.task(&task.name).is_some_and(|it| it.state == TaskState::Dead);
            // An agent that has just restarted may have revived a task that had ended.
            is_streamed.map_or(has_ended, |is_streamed| !is_streamed)
        }
        // Only the servers have given it up, and the agent may not have heard of that.
        _ => {
            let unlisted = scope.observation.unlisted.get(&task.alloc);
            let is_answered = scope.is_listed(&task.alloc)
                || matches!(unlisted, Some(Unlisted::Gone | Unlisted::Elsewhere(_)));
            let is_collected = mounts(sighting).iter().any(|it| it.is_deleted);
            is_answered && loggers.are_held(task, |_| true).map_or(is_collected, |held| !held)
        }
    };
    (if is_over { Supervision::Orphaned } else { Supervision::Supervised }, None)
}

fn why_unmanaged(task: &TaskStatus, is_streamed: Option<bool>) -> Option<&'static str> {
    let mut kinds = task.events.iter().map(|event| &*event.kind);
    let latest = kinds.rfind(|kind| matches!(*kind, "Received" | "Started"));
    match task.state {
        _ if is_streamed == Some(true) => None,
        TaskState::Dead => Some("it says that the task has ended"),
        TaskState::Running if latest == Some("Received") => {
            Some("it has received the task anew, and has not started it since")
        }
        TaskState::Running if is_streamed == Some(false) => {
            Some("nobody is connected to the plugin socket of the task's docker_logger")
        }
        _ => None,
    }
}

/// Whether it was started after the agent had finished with the task. A person has done that, or an
/// engine that answered the agent too late, and nothing tells which.
pub(super) fn began_after_its_end(scope: &Scope, sighting: &Sighting, task: &TaskRef) -> bool {
    let observation = scope.observation;
    let status = scope.status(task).filter(|it| it.state == TaskState::Dead);
    let ended = status.and_then(TaskStatus::ended).map(|it| observation.since(it));
    let age = sighting.main.map(|main| observation.host.since(main.started()));
    age.zip(ended).is_some_and(|(age, ended)| age < ended)
}

pub(super) fn is_said_to_run(scope: &Scope, task: &TaskRef, engine: EngineKind) -> bool {
    let allocation = scope.allocation(&task.alloc).filter(|it| !it.client_status.is_finished());
    let status = allocation.and_then(|it| it.task(&task.name));
    status.is_some_and(|it| it.state == TaskState::Running && it.engine() == Some(engine))
}
