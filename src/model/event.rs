//! One entry of a node's history.

use jiff::Timestamp;
use serde::{Deserialize, Serialize};

use super::{AllocId, Allocation, Finding, FindingId, Severity};

/// What follows a job's id in the id of a run that was launched from it.
const LAUNCHES: [&str; 2] = ["/periodic-", "/dispatch-"];

/// Stored format: a line of the history. Public format: an entry of `events` in JSON documents.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Event {
    pub time: Timestamp,
    pub kind: EventKind,
    pub summary: String,
    #[serde(flatten)]
    pub subject: Subject,
    /// A later version may have codes that this one does not know, so it is not parsed.
    pub code: Option<String>,
    pub finding: Option<FindingId>,
    pub severity: Option<Severity>,
    /// The command of a repair or an action, such as `reap` or `alloc stop`.
    pub action: Option<String>,
    pub cause: Option<String>,
    /// The end of a gap. `None` while it lasts.
    pub until: Option<Timestamp>,
    /// The file that shows an incident's first moment.
    pub snapshot: Option<String>,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum EventKind {
    WatchStarted,
    WatchStopped,
    Gap,
    Reboot,
    AgentEnded,
    AgentStarted,
    DrainStarted,
    DrainEnded,
    Start,
    Exit,
    ExecutorDied,
    Finding,
    Cleared,
    Repair,
    /// Any other audited command, such as `job run`.
    Action,
    WouldRepair,
    LeftAlone,
    /// Something of the watch's own has failed.
    Warning,
    #[default]
    #[serde(other)]
    Other,
}

/// What an event or an action is about. All of it is `None` for the node as a whole.
#[derive(Clone, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct Subject {
    pub namespace: Option<String>,
    pub job: Option<String>,
    pub alloc_id: Option<AllocId>,
    pub task: Option<String>,
}

impl Event {
    pub fn new(time: Timestamp, kind: EventKind, summary: impl Into<String>) -> Self {
        Self { time, kind, summary: summary.into(), ..Self::default() }
    }

    pub(crate) fn about(self, subject: Subject) -> Self {
        Self { subject, ..self }
    }

    pub(crate) fn about_finding(self, finding: &Finding) -> Self {
        let (code, severity) = (Some(finding.code.to_string()), Some(finding.severity));
        Self { code, severity, finding: Some(finding.id.clone()), ..self.about(finding.subject()) }
    }

    pub(crate) fn caused_by(self, cause: Option<String>) -> Self {
        Self { cause, ..self }
    }

    /// The summary, with the cause.
    pub fn sentence(&self) -> String {
        match &self.cause {
            Some(cause) => format!("{} (cause: {cause})", self.summary),
            None => self.summary.clone(),
        }
    }
}

impl std::fmt::Display for EventKind {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.pad(serde_json::to_value(self).unwrap_or_default().as_str().unwrap_or_default())
    }
}

impl Subject {
    pub(crate) fn of_job(namespace: &str, job: &str) -> Self {
        Self { namespace: Some(namespace.to_owned()), job: Some(job.to_owned()), ..Self::default() }
    }

    pub(crate) fn of(allocation: &Allocation, task: Option<&str>) -> Self {
        Self {
            alloc_id: Some(allocation.id.clone()),
            task: task.map(str::to_owned),
            ..Self::of_job(&allocation.namespace, &allocation.job)
        }
    }

    /// Its job, or the job of which that is a periodic or dispatched run.
    pub(crate) fn parent_job(&self) -> Option<&str> {
        let job = self.job.as_deref()?;
        Some(LAUNCHES.iter().find_map(|it| job.rsplit_once(it)).map_or(job, |(parent, _)| parent))
    }

    /// Whether it is about this job, or about a periodic or dispatched run of it.
    pub(crate) fn is_of_job(&self, job: &str) -> bool {
        let rest = self.job.as_deref().and_then(|own| own.strip_prefix(job));
        rest.is_some_and(|rest| rest.is_empty() || LAUNCHES.iter().any(|it| rest.starts_with(it)))
    }
}

impl Finding {
    pub(crate) fn subject(&self) -> Subject {
        let Self { namespace, job, alloc_id, task, .. } = self.clone();
        Subject { namespace, job, alloc_id, task }
    }
}
