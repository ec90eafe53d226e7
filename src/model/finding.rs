//! A finding, and the catalogue of their codes.

use std::fmt;
use std::str::FromStr;

use jiff::Timestamp;
use serde::{Deserialize, Serialize};

use super::{AllocId, FindingId, Pid, RunId};

/// Declared from the most informative to the least: an incident's first finding is its headline.
macro_rules! codes {
    ($($variant:ident $name:literal $meaning:literal)*) => {
        #[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
        pub enum Code { $(#[serde(rename = $name)] $variant),* }

        impl Code {
            pub const ALL: &[Self] = &[$(Self::$variant),*];

            pub fn as_str(self) -> &'static str {
                match self { $(Self::$variant => $name),* }
            }

            pub fn meaning(self) -> &'static str {
                match self { $(Self::$variant => $meaning),* }
            }
        }
    };
}

codes! {
    PortHeld "port-held" "a stray process holds a port that a task needs"
    LockHeld "lock-held" "a stray process holds a file lock that a task needs"
    Duplicate "duplicate" "two runs of one slot are alive"
    Orphan "orphan" "processes of a run that is over or has lost its executor"
    DeadExecutor "dead-executor" "a run's executor is gone or frozen"
    Unmanaged "unmanaged" "executor and task live, but the agent no longer holds them"
    Unwanted "unwanted" "a supervised run whose allocation is lost, finished or gone"
    DiskFull "disk-full" "the agent's folder has no space or inodes, or the agent cannot save"
    EngineDown "engine-down" "the container engine that tasks need does not answer"
    Frozen "frozen" "a task's process is stopped, frozen or stuck in the kernel"
    Down "down" "a service or system job lacks an instance, and nothing runs in its place"
    MissingProcess "missing-process" "the API says running; nothing runs"
    NetworkBroken "network-broken" "a task's ports do not reach it"
    SharedEngine "shared-engine" "two clients use one engine, and collect each other's containers"
    DrainIncomplete "drain-incomplete" "a drain has stalled, or has ended with tasks alive"
    OverCount "over-count" "more instances than the job asks for, with no deployment to explain it"
    StuckPending "stuck-pending" "an allocation has waited longer than its cause explains"
    StuckStopping "stuck-stopping" "an allocation has taken longer to stop than its timeouts explain"
    RestartLoop "restart-loop" "a task keeps failing"
    CheckFailing "check-failing" "a running allocation fails one of its services' checks"
    StateLost "state-lost" "the embedded agent has lost its state, and starts nothing for a job"
    ScheduleStalled "schedule-stalled" "the embedded agent launches nothing for a periodic job"
    LogBroken "log-broken" "a task's output does not reach its log"
    NodeNotReady "node-not-ready" "the servers do not count this node as ready"
    Ambiguous "ambiguous" "a process fits both an orphaned and a healthy run"
    LeakedHelper "leaked-helper" "an executor, logger or pause container that serves nothing"
    Zombie "zombie" "a parent does not reap its children"
    BatchFailed "batch-failed" "a batch job has failed here, and is not being tried again"
    ForeignContainer "foreign-container" "a container that no client runs has Nomad's label"
    Ineligible "ineligible" "the node takes no new work"
    LeakedResource "leaked-resource" "mounts or cgroups that finished allocations have left"
}

impl FindingId {
    /// Whether the text is a code, a hyphen and eight hex digits.
    pub(crate) fn is_form_of(text: &str) -> bool {
        text.rsplit_once('-').is_some_and(|(code, digest)| {
            code.parse::<Code>().is_ok()
                && digest.len() == 8
                && digest.bytes().all(|it| it.is_ascii_hexdigit())
        })
    }
}

impl fmt::Display for Code {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(self.as_str())
    }
}

impl FromStr for Code {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        Self::ALL.iter().copied().find(|code| code.as_str() == text).ok_or_else(|| {
            let known: Vec<_> = Self::ALL.iter().map(|code| code.as_str()).collect();
            format!("the codes are {}", known.join(", "))
        })
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Severity {
    Info,
    Warning,
    Critical,
}

impl Severity {
    pub const ALL: [Self; 3] = [Self::Info, Self::Warning, Self::Critical];
}

impl fmt::Display for Severity {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(match self {
            Self::Info => "info",
            Self::Warning => "warning",
            Self::Critical => "critical",
        })
    }
}

/// One disagreement between the agent and the kernel.
///
/// Public format: an entry of `findings` in JSON documents.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Finding {
    pub id: FindingId,
    pub code: Code,
    pub severity: Severity,
    pub namespace: Option<String>,
    pub job: Option<String>,
    pub alloc_id: Option<AllocId>,
    pub task: Option<String>,
    /// Findings that share a run are one incident.
    pub run: Option<RunId>,
    /// Every live process that it is about, which is not always what `reap` would end.
    pub pids: Vec<Pid>,
    pub summary: String,
    pub evidence: Vec<String>,
    /// The age of the run or process, or the length of the wait.
    pub age_seconds: Option<u64>,
    /// When the fault began, if that can be known.
    #[serde(default)]
    pub began: Option<Timestamp>,
    pub cause: Option<String>,
    /// The command to run next, as separate words.
    pub next: Vec<String>,
}
