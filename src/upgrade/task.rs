//! Compares one task with the baseline.

use std::fmt;

use serde::Serialize;

use self::TaskResult::{Duplicated, Finished, Missing, Moved, Restarted, SameProcess, Unknown};
use crate::attribute::{Analysis, Run};
use crate::model::{
    AllocId, Allocation, ClientStatus, Code, DesiredStatus, Finding, Identity, Pid, Scheduler,
    Severity, TaskRef, TaskState, TaskStatus,
};

/// Public format: `baseline.tasks[].fate` in `doctor --json`.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize)]
#[serde(rename_all = "kebab-case")]
pub enum TaskResult {
    Duplicated,
    Missing,
    /// The agent or its servers could not be read.
    Unknown,
    Restarted,
    Moved,
    Finished,
    SameProcess,
}

impl fmt::Display for TaskResult {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(match self {
            Self::Duplicated => "duplicated",
            Self::Missing => "missing",
            Self::Unknown => "unknown",
            Self::Restarted => "restarted",
            Self::Moved => "moved",
            Self::Finished => "finished",
            Self::SameProcess => "same process",
        })
    }
}

/// What happened to one task.
///
/// Public format: `baseline.tasks[]` in `doctor --json`.
#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
pub struct TaskComparison {
    pub namespace: String,
    pub job: String,
    /// The allocation that ran the task at the baseline.
    pub alloc_id: AllocId,
    pub alloc_name: String,
    pub task: String,
    #[serde(rename = "fate")]
    pub result: TaskResult,
    pub severity: Severity,
    pub pid_before: Option<Pid>,
    /// The main process of each of the task's runs on this node now, oldest first.
    pub pids: Vec<Pid>,
    pub detail: String,
}

/// The node at the baseline and now.
pub(super) struct BeforeAndAfter<'a> {
    pub before: &'a Analysis,
    pub now: &'a Analysis,
    /// All current findings, including ignored ones.
    pub findings: Vec<&'a Finding>,
    pub rebooted: bool,
    pub drained: bool,
}

type Classification = (TaskResult, Severity, String);

fn classified(result: TaskResult, detail: impl Into<String>) -> Classification {
    let severity = match result {
        Duplicated | Missing => Severity::Critical,
        Restarted | Moved => Severity::Warning,
        Unknown | Finished | SameProcess => Severity::Info,
    };
    (result, severity, detail.into())
}

/// A restart or a move that something explains is no warning.
fn explained(result: TaskResult, by: Option<&str>, what: String) -> Classification {
    match by {
        Some(cause) => (result, Severity::Info, format!("{cause}; {what}")),
        None => classified(result, what),
    }
}

/// The main process of the task's newest run, supervised or not.
fn main_of(analysis: &Analysis, task: &TaskRef) -> Option<Identity> {
    let main = analysis.attribution.runs_of(task).rev().find_map(|run| run.main)?;
    Some(analysis.process(main)?.identity)
}

impl<'a> BeforeAndAfter<'a> {
    /// `None`: the task was not running at the baseline.
    pub(super) fn compare_task(
        &self,
        old: &'a Allocation,
        task: &'a TaskStatus,
    ) -> Option<TaskComparison> {
        let was = main_of(self.before, &TaskRef::of(old, task));
        if old.client_status.is_finished() || was.is_none() && task.state != TaskState::Running {
            return None;
        }
        let successor = self.successor(old);
        let places =
            [Some(old), successor.filter(|successor| successor.id != old.id)].into_iter().flatten();
        let runs = places.flat_map(|it| self.now.attribution.runs_of(&TaskRef::of(it, task)));
        let runs: Vec<_> = runs.filter(|run| run.main.is_some()).collect();
        let pids: Vec<_> = runs.iter().filter_map(|run| run.main).collect();
        let duplicate = self.findings.iter().find(|finding| {
            finding.code == Code::Duplicate && pids.iter().any(|pid| finding.pids.contains(pid))
        });
        let (result, severity, detail) = match (duplicate, successor) {
            (Some(finding), _) => classified(Duplicated, finding.summary.clone()),
            _ if self.now.observation.allocations.is_none() || !self.now.observation.is_local() => {
                classified(Unknown, "the agent or its processes could not be read")
            }
            (None, Some(successor)) => self.stayed(old, successor, task, was),
            (None, None) => self.left(old, task, &runs),
        };
        Some(TaskComparison {
            namespace: old.namespace.clone(),
            job: old.job.clone(),
            alloc_id: old.id.clone(),
            alloc_name: old.name.clone(),
            task: task.name.clone(),
            result,
            severity,
            pid_before: was.map(|it| it.pid),
            pids,
            detail,
        })
    }

    /// The allocation that should now run in place of `old` on this node: `old` itself, or a newer
    /// one.
    fn successor(&self, old: &Allocation) -> Option<&'a Allocation> {
        let itself = self.now.allocation(&old.id).filter(|it| it.is_wanted());
        itself.or_else(|| self.now.observation.listed().iter().find(|it| replaces(it, old)))
    }

    fn cause(&self, old: &Allocation, job_version: u64) -> Option<&'static str> {
        let causes = [
            (self.drained, "the node was drained"),
            (self.rebooted, "the host was rebooted"),
            (old.desired_status != DesiredStatus::Run, "it was being stopped already"),
            (old.job_version != job_version, "its job was updated"),
        ];
        causes.into_iter().find_map(|(holds, cause)| holds.then_some(cause))
    }

    fn stayed(
        &self,
        old: &Allocation,
        successor: &Allocation,
        task: &TaskStatus,
        was: Option<Identity>,
    ) -> Classification {
        let Some(status) = successor.task(&task.name) else {
            return classified(Finished, "its job no longer has this task");
        };
        let is_seen = [self.before, self.now].iter().all(|it| it.observation.can_check(task));
        let (is_same, is_alive) = if is_seen {
            let main = main_of(self.now, &TaskRef::of(successor, task));
            (main.zip(was).is_some_and(|(main, was)| main.is(&was)), main.is_some())
        } else {
            let runs = status.state == TaskState::Running;
            (runs && successor.id == old.id && status.started == task.started, runs)
        };
        let last_event = status.events.iter().rfind(|event| event.kind != "Started");
        let last_event = last_event.map(|event| format!("{}: {}", event.kind, event.message));
        if is_same {
            let detail = if is_seen { "" } else { "according to the API" };
            classified(SameProcess, detail)
        } else if is_alive {
            let what = match last_event.filter(|_| successor.id == old.id) {
                Some(event) => event,
                None => format!("it runs in allocation {}", successor.id.short()),
            };
            explained(Restarted, self.cause(old, successor.job_version), what)
        } else if status.state == TaskState::Dead && !status.failed && may_end(old, task) {
            classified(Finished, "it ran to completion")
        } else {
            let said = last_event.unwrap_or_else(|| format!("the API says {}", status.state));
            classified(Missing, format!("it has no process; {said}"))
        }
    }

    fn left(&self, old: &Allocation, task: &TaskStatus, runs: &[&Run]) -> Classification {
        let now = self.now.allocation(&old.id);
        let is_done = now.is_some_and(|it| {
            (it.desired_status, it.client_status) == (DesiredStatus::Run, ClientStatus::Complete)
        });
        if is_done && may_end(old, task) && runs.is_empty() {
            return classified(Finished, "it ran to completion");
        }
        let departed = &self.now.observation.departed;
        let Some(job) =
            departed.iter().find(|it| (&it.namespace, &it.job) == (&old.namespace, &old.job))
        else {
            return classified(Unknown, "it left this node, and its job could not be read");
        };
        // Every node's allocation of a system job has the same name.
        let is_per_node = matches!(old.scheduler, Scheduler::System | Scheduler::Sysbatch);
        let elsewhere = job.allocations.iter().find(|it| !is_per_node && replaces(it, old));
        let serving = elsewhere.filter(|it| it.client_status == ClientStatus::Running);

        let is_asked_for = job.counts.get(&old.group).is_some_and(|count| old.index() < *count);
        let is_ineligible = self.now.observation.node.as_ref().is_some_and(|node| !node.eligible);
        match (serving, runs.first()) {
            (Some(other), Some(_)) => {
                let detail = format!("it runs here and on node {}", other.node_id.short());
                classified(Duplicated, detail)
            }
            (Some(other), None) => {
                let what = format!("it runs on node {}", other.node_id.short());
                explained(Moved, self.cause(old, job.version), what)
            }
            (None, Some(_)) => classified(Unknown, "it is no longer wanted, and still runs"),
            (None, None) if job.counts.is_empty() => classified(Finished, "its job was stopped"),
            (None, None) if !is_asked_for => classified(Finished, "its job was scaled down"),
            (None, None) if is_per_node && self.drained && is_ineligible => {
                classified(Finished, "the node was drained, and is not eligible yet")
            }
            (None, None) => {
                let state = now.map_or("gone".to_owned(), Allocation::status);
                let rest = elsewhere
                    .map_or("nothing replaces it", |_| "its replacement is not running yet");
                classified(Missing, format!("its allocation is {state}; {rest}"))
            }
        }
    }
}

fn may_end(allocation: &Allocation, task: &TaskStatus) -> bool {
    matches!(allocation.scheduler, Scheduler::Batch | Scheduler::Sysbatch) || task.hook.is_some()
}

fn replaces(new: &Allocation, old: &Allocation) -> bool {
    new.is_same_instance(old) && new.id != old.id && new.is_wanted()
}
