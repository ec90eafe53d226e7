//! What became of one task since the baseline.

use std::fmt;

use serde::Serialize;

use crate::attribute::{Analysis, Run, TaskRef};
use crate::model::{
    AllocId, Allocation, ClientStatus, Code, DesiredStatus, Finding, Identity, Pid, Scheduler,
    Severity, TaskState, TaskStatus,
};

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize)]
#[serde(rename_all = "kebab-case")]
pub enum Fate {
    Duplicated,
    Missing,
    /// The agent or its servers did not say.
    Unknown,
    Restarted,
    Moved,
    Finished,
    SameProcess,
}

impl fmt::Display for Fate {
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

/// Its serde names are public.
#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
pub struct TaskFate {
    pub namespace: String,
    pub job: String,
    /// As at the baseline.
    pub alloc_id: AllocId,
    pub alloc_name: String,
    pub task: String,
    pub fate: Fate,
    pub severity: Severity,
    pub pid_before: Option<Pid>,
    /// The main process of each run that it has here now, oldest first.
    pub pids: Vec<Pid>,
    pub detail: String,
}

/// The node at the baseline and now.
pub(super) struct Pair<'a> {
    pub before: &'a Analysis,
    pub now: &'a Analysis,
    /// All of those now, the ignored ones too.
    pub findings: Vec<&'a Finding>,
    pub rebooted: bool,
    pub drained: bool,
}

type Judgement = (Fate, Severity, String);

fn judged(fate: Fate, severity: Severity, detail: &str) -> Judgement {
    (fate, severity, detail.to_owned())
}

/// A restart or a move is a warning unless something explains it.
fn explained(fate: Fate, by: Option<&str>, what: String) -> Judgement {
    match by {
        Some(cause) => (fate, Severity::Info, format!("{cause}; {what}")),
        None => (fate, Severity::Warning, what),
    }
}

/// That of the task's newest run, supervised or not.
fn main_of(analysis: &Analysis, task: &TaskRef) -> Option<Identity> {
    let main = analysis.attribution.runs_of(task).rev().find_map(|run| run.main)?;
    Some(analysis.process(main)?.identity)
}

impl<'a> Pair<'a> {
    /// `None`: the task was not running at the baseline.
    pub fn follow(&self, old: &'a Allocation, task: &'a TaskStatus) -> Option<TaskFate> {
        let was = main_of(self.before, &TaskRef::of(old, task));
        if old.client_status.is_finished() || was.is_none() && task.state != TaskState::Running {
            return None;
        }
        let heir = self.heir(old);
        let places = [Some(old), heir.filter(|heir| heir.id != old.id)].into_iter().flatten();
        let runs = places.flat_map(|it| self.now.attribution.runs_of(&TaskRef::of(it, task)));
        let runs: Vec<_> = runs.filter(|run| run.main.is_some()).collect();
        let pids: Vec<_> = runs.iter().filter_map(|run| run.main).collect();
        let duplicate = self.findings.iter().find(|finding| {
            finding.code == Code::Duplicate && pids.iter().any(|pid| finding.pids.contains(pid))
        });
        let (fate, severity, detail) = match (duplicate, heir) {
            (Some(finding), _) => (Fate::Duplicated, Severity::Critical, finding.summary.clone()),
            _ if self.now.observation.allocations.is_none() || !self.now.observation.is_local() => {
                judged(Fate::Unknown, Severity::Info, "the agent's view is missing")
            }
            (None, Some(heir)) => self.stayed(old, heir, task, was),
            (None, None) => self.left(old, task, &runs),
        };
        Some(TaskFate {
            namespace: old.namespace.clone(),
            job: old.job.clone(),
            alloc_id: old.id.clone(),
            alloc_name: old.name.clone(),
            task: task.name.clone(),
            fate,
            severity,
            pid_before: was.map(|it| it.pid),
            pids,
            detail,
        })
    }

    /// The allocation that is wanted in its place on this node: itself, or a newer one.
    fn heir(&self, old: &Allocation) -> Option<&'a Allocation> {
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
        heir: &Allocation,
        task: &TaskStatus,
        was: Option<Identity>,
    ) -> Judgement {
        let Some(status) = heir.task(&task.name) else {
            return judged(Fate::Finished, Severity::Info, "its job no longer has this task");
        };
        let (is_same, is_alive) = if task.has_executor() {
            let main = main_of(self.now, &TaskRef::of(heir, task));
            (main.zip(was).is_some_and(|(main, was)| main.is(&was)), main.is_some())
        } else {
            let runs = status.state == TaskState::Running;
            (runs && heir.id == old.id && status.started == task.started, runs)
        };
        let last_event = status.events.iter().rfind(|event| event.kind != "Started");
        let last_event = last_event.map(|event| format!("{}: {}", event.kind, event.message));
        if is_same {
            let detail = if task.has_executor() { "" } else { "by the API's word" };
            judged(Fate::SameProcess, Severity::Info, detail)
        } else if is_alive {
            let what = match last_event.filter(|_| heir.id == old.id) {
                Some(event) => event,
                None => format!("it runs in allocation {}", heir.id.short()),
            };
            explained(Fate::Restarted, self.cause(old, heir.job_version), what)
        } else if status.state == TaskState::Dead && !status.failed && may_end(old, task) {
            judged(Fate::Finished, Severity::Info, "it ran to its end")
        } else {
            let said = last_event.unwrap_or_else(|| format!("the API says {}", status.state));
            (Fate::Missing, Severity::Critical, format!("nothing of it runs; {said}"))
        }
    }

    fn left(&self, old: &Allocation, task: &TaskStatus, runs: &[&Run]) -> Judgement {
        let finished = |detail| judged(Fate::Finished, Severity::Info, detail);
        let now = self.now.allocation(&old.id);
        let is_done = now.is_some_and(|it| {
            (it.desired_status, it.client_status) == (DesiredStatus::Run, ClientStatus::Complete)
        });
        if is_done && may_end(old, task) && runs.is_empty() {
            return finished("it ran to its end");
        }
        let departed = &self.now.observation.departed;
        let Some(job) =
            departed.iter().find(|it| (&it.namespace, &it.job) == (&old.namespace, &old.job))
        else {
            return judged(Fate::Unknown, Severity::Info, "it left, and its job could not be read");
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
                (Fate::Duplicated, Severity::Critical, detail)
            }
            (Some(other), None) => {
                let what = format!("it runs on node {}", other.node_id.short());
                explained(Fate::Moved, self.cause(old, job.version), what)
            }
            (None, Some(_)) => {
                judged(Fate::Unknown, Severity::Info, "it is no longer wanted, and still runs")
            }
            (None, None) if job.counts.is_empty() => finished("its job was stopped"),
            (None, None) if !is_asked_for => finished("its job was scaled down"),
            (None, None) if is_per_node && self.drained && is_ineligible => {
                finished("the node was drained, and is not eligible yet")
            }
            (None, None) => {
                let state = now.map_or("gone".to_owned(), Allocation::status);
                let rest = elsewhere.map_or("nothing replaces it", |_| "its replacement waits");
                (Fate::Missing, Severity::Critical, format!("its allocation is {state}; {rest}"))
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
