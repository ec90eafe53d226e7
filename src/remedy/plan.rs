//! What an action will do, and what came of it.

use serde::Serialize;

use super::adopt::{Adoption, Release};
use super::allocation::AllocationStop;
use super::at_risk::AtRisk;
use super::drain::DrainWork;
use super::reap::Victim;
use super::{AllocationTarget, FleetDoctor, JobRun, JobStop, RunResult};
use crate::client::ClientError;
use crate::diagnose::{AgentSummary, Report};
use crate::fleet::Fleet;
use crate::model::{
    AllocId, Finding, FindingId, Identity, Node, NodeId, Observation, Pid, Problem, Process, RunId,
    Signal, Unchecked,
};

/// Public format: `plan` in JSON documents and in the audit log.
#[derive(Clone, Debug, Serialize)]
pub struct Plan {
    /// Also the question that confirms it: "Reap 2 runs".
    pub title: String,
    /// The command line that does the same.
    pub command: Vec<String>,
    #[serde(skip)]
    pub agent: AgentSummary,
    /// What is done, in order. Empty if there is nothing to do.
    pub steps: Vec<String>,
    pub processes: Vec<ProcessSummary>,
    /// The findings that it repairs.
    pub findings: Vec<FindingId>,
    pub left_alone: Vec<String>,
    /// What will happen next, without opsctl.
    pub follows: Vec<String>,
    #[serde(skip)]
    pub(super) work: Work,
}

#[derive(Clone, Debug)]
pub(super) enum Work {
    Nothing,
    Reap(Vec<Victim>),
    /// The embedded agent takes its own run back.
    Return {
        run: RunId,
        main: Identity,
        replace: bool,
    },
    Adopt(Adoption),
    Release(Release),
    Drain(DrainWork),
    UndoDrain(Node),
    Restart {
        target: AllocationTarget,
        task: Option<String>,
        strays: Vec<AtRisk>,
    },
    StopAllocation(AllocationStop),
    Signal {
        allocation: AllocId,
        tasks: Vec<String>,
        signal: Signal,
    },
    RunJob(JobRun),
    FleetDoctor(FleetDoctor),
    StopJob {
        stop: JobStop,
        strays: Vec<AtRisk>,
        node: Option<NodeId>,
    },
}

impl Plan {
    pub(super) fn new(
        title: String,
        words: impl IntoIterator<Item = impl Into<String>>,
        report: &Report,
    ) -> Self {
        let address = report
            .agent
            .address
            .iter()
            .flat_map(|address| ["--address".to_owned(), address.clone()]);
        Self {
            title,
            command: ["opsctl".to_owned()]
                .into_iter()
                .chain(words.into_iter().map(Into::into))
                .chain(address)
                .collect(),
            agent: report.agent.clone(),
            steps: Vec::new(),
            processes: Vec::new(),
            findings: Vec::new(),
            left_alone: Vec::new(),
            follows: Vec::new(),
            work: Work::Nothing,
        }
    }

    /// Whether it is everyday work, which neither waits for the audit log nor fails without it.
    pub(super) fn is_routine(&self) -> bool {
        matches!(
            self.work,
            Work::StopJob { .. } | Work::RunJob(_) | Work::Signal { .. } | Work::FleetDoctor(_)
        )
    }

    pub fn is_empty(&self) -> bool {
        self.steps.is_empty()
    }
}

/// Public format: a process in a [`Plan`] or an [`Outcome`].
#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
pub struct ProcessSummary {
    pub pid: Pid,
    #[serde(serialize_with = "as_text")]
    pub identity: Identity,
    pub user: String,
    pub command: String,
    /// The program's name, which the audit log has in place of `command` for routine actions.
    #[serde(skip)]
    pub(super) program: String,
}

fn as_text<S: serde::Serializer>(identity: &Identity, serializer: S) -> Result<S::Ok, S::Error> {
    serializer.collect_str(identity)
}

impl ProcessSummary {
    pub(super) fn of(observation: &Observation, process: &Process) -> Self {
        let (user, command) = (observation.host.user_name(process.user), process.command_line());
        Self {
            pid: process.pid(),
            identity: process.identity,
            user,
            command,
            program: process.name.clone(),
        }
    }
}

/// Why there is no plan. Nothing has changed.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Refusal {
    pub kind: RefusalKind,
    pub problem: Problem,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum RefusalKind {
    /// Too little could be seen to act safely.
    Blind,
    /// The target exists, and the action is not allowed on it.
    Forbidden,
    /// Nothing has this finding id, PID or name.
    Unknown(String),
}

impl Refusal {
    pub(super) fn forbidden(message: impl Into<String>, hint: impl Into<String>) -> Self {
        Self { kind: RefusalKind::Forbidden, problem: Problem::new(message, hint) }
    }

    pub(super) fn blind(report: &Report) -> Self {
        let gap = report.unchecked.iter().find(|entry| entry.in_scope);
        let problem = report.error.clone().unwrap_or_else(|| {
            let why = gap.map(|gap| format!(": {}", gap.reason)).unwrap_or_default();
            Problem::new(
                format!("too little can be seen to act safely{why}"),
                match report.agent.local {
                    true => "`opsctl doctor` lists all that could not be checked",
                    false => "run it on the node itself, as root",
                },
            )
        });
        Self { kind: RefusalKind::Blind, problem }
    }

    /// An incomplete report cannot show that the target does not exist.
    pub(super) fn unknown(report: &Report, noun: &str, name: impl ToString) -> Self {
        if !report.is_complete() {
            return Self::blind(report);
        }
        let name = name.to_string();
        let problem = Problem::new(
            format!("there is no {noun} {name}"),
            "`opsctl doctor` lists what there is now",
        );
        Self { kind: RefusalKind::Unknown(name), problem }
    }
}

/// Public format: `outcome` in JSON documents and in the audit log.
#[derive(Clone, Debug, Default, Serialize)]
pub struct Outcome {
    pub changed: bool,
    pub ending: Ending,
    /// What was done and verified.
    pub notes: Vec<String>,
    /// The processes that opsctl had to kill with SIGKILL. Helpers, which always are, are not listed.
    pub killed: Vec<ProcessSummary>,
    pub survivors: Vec<ProcessSummary>,
    /// What the operator should know, although the action has not failed for it.
    pub warnings: Vec<String>,
    /// After a drain on Nomad: the names of the allocations that no other node has taken.
    pub unplaced: Vec<String>,
    #[serde(skip)]
    pub details: Box<Details>,
    /// Set unless the ending is `Done`.
    #[serde(skip)]
    pub problem: Option<Problem>,
}

/// The results of particular actions, for their commands to print. They are not in the audit log.
#[derive(Clone, Debug, Default)]
pub struct Details {
    /// After a stop: the findings about the survivors, and what could not be checked.
    pub findings: Vec<Finding>,
    pub unchecked: Vec<Unchecked>,
    /// After `alloc signal`: the tasks that got the signal.
    pub signalled: Vec<String>,
    pub job_run: Option<RunResult>,
    pub fleet: Option<Fleet>,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize)]
#[serde(rename_all = "kebab-case")]
pub enum Ending {
    /// Done and verified, or nothing was left to do.
    #[default]
    Done,
    /// The agent said no, and nothing has changed.
    Refused,
    /// Too little could be seen or reached to know the result.
    Unverified,
    /// A request got no answer. `Plan::apply` reports it as one of the others.
    Unanswered,
    Survived,
    GaveUp,
    Failed,
}

impl Ending {
    /// How an action ends when one of its requests fails.
    pub fn of_request(error: &ClientError) -> Self {
        match error {
            _ if error.is_denied() => Self::Refused,
            ClientError::Status { status: 409, .. } => Self::Refused,
            ClientError::Status { .. } => Self::Failed,
            // Without an answer, the request may or may not have taken effect.
            _ => Self::Unanswered,
        }
    }
}
