//! What an action will do, and what came of it.

use std::fmt::Display;

use serde::Serialize;

use super::adopt::{Adoption, Release};
use super::at_risk::AtRisk;
use super::drain::DrainWork;
use super::reap::Victim;
use super::{
    AllocationExec, AllocationTarget, DriverSite, ExecResult, FleetDoctor, JobRun, JobStop,
    RunResult,
};
use crate::attribute::Analysis;
use crate::client::ClientError;
use crate::diagnose::{AgentSummary, Report};
use crate::fleet::Fleet;
use crate::model::{
    Finding, FindingId, Identity, Locality, Node, Pid, Problem, Process, RunId, Signal, Subject,
    Unchecked, UserId,
};

/// Public format: `plan` in JSON documents and in the audit log.
#[derive(Clone, Debug, Default, Serialize)]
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
    /// The jobs, allocations or tasks that it acts on. Empty for the node as a whole.
    pub about: Vec<Subject>,
    /// `watch` has made it, and no person has confirmed it.
    pub unattended: bool,
    pub left_alone: Vec<String>,
    /// What will happen next, without opsctl.
    pub follows: Vec<String>,
    /// The strays that opsctl stops itself, because Nomad would kill them during the work.
    #[serde(skip)]
    pub(super) strays: Vec<AtRisk>,
    #[serde(skip)]
    pub(super) work: Work,
}

#[derive(Clone, Debug, Default)]
pub(super) enum Work {
    #[default]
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
    Restart(AllocationTarget, Option<String>),
    StopAllocation(AllocationTarget),
    Signal(AllocationTarget, Option<String>, Signal),
    Exec(AllocationExec),
    RunJob(JobRun),
    /// Each allocation with its own part of the plan.
    RestartJob(Vec<(AllocationTarget, Plan)>),
    FleetDoctor(FleetDoctor),
    StopJob(JobStop),
    /// The copy is tried as `user`, with the temporary folder of `agent`.
    InstallDriver {
        site: Box<DriverSite>,
        agent: Option<Identity>,
        user: UserId,
    },
    UninstallDriver(Box<DriverSite>),
}

impl Plan {
    pub(super) fn new(
        title: String,
        words: impl IntoIterator<Item = impl Into<String>>,
        report: &Report,
    ) -> Self {
        let mut command = vec!["opsctl".to_owned()];
        command.extend(words.into_iter().map(Into::into));
        if let Some(address) = &report.agent.address {
            command.extend(["--address".to_owned(), address.clone()]);
        }
        Self { title, command, agent: report.agent.clone(), ..Self::default() }
    }

    /// Whether it is everyday work, which neither waits for the audit log nor fails without it.
    pub(super) fn is_routine(&self) -> bool {
        use Work::{Exec, FleetDoctor, RunJob, Signal, StopJob};
        matches!(self.work, StopJob(_) | RunJob(_) | Signal(..) | Exec(_) | FleetDoctor(_))
    }

    /// Whether the agent is asked to stop work, and opsctl itself plans to signal nothing.
    pub(super) fn only_asks_to_stop(&self) -> bool {
        self.strays.is_empty()
            && match &self.work {
                Work::Drain(drain) => !drain.reaps(),
                work => matches!(work, Work::StopAllocation(_)),
            }
    }

    /// Empty unless this is a plan of `reap`.
    pub(super) fn victims(&self) -> &[Victim] {
        if let Work::Reap(victims) = &self.work { victims } else { &[] }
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
    pub(super) fn of<'a>(
        analysis: &Analysis,
        processes: impl IntoIterator<Item = &'a Process>,
    ) -> Vec<Self> {
        let summary = |process: &Process| Self {
            pid: process.pid(),
            identity: process.identity,
            user: analysis.observation.host.user_name(process.user),
            command: process.command_line(),
            program: process.name.clone(),
        };
        processes.into_iter().map(summary).collect()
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
    /// The name fits more than one thing.
    Ambiguous,
}

impl Refusal {
    pub(super) fn forbidden(message: impl Into<String>, hint: impl Into<String>) -> Self {
        Self { kind: RefusalKind::Forbidden, problem: Problem::new(message, hint) }
    }

    pub(super) fn blind(report: &Report) -> Self {
        let gap = report.unchecked.iter().find(|entry| entry.in_scope);
        let why = gap.map(|gap| format!(": {}", gap.reason)).unwrap_or_default();
        // Without the process table, opsctl cannot tell that it is on the node already.
        let observation = report.observation();
        let is_unread =
            observation.processes.is_empty() && observation.locality != Locality::Remote;
        let hint = match report.agent.local || is_unread {
            true => "`opsctl doctor` lists all that could not be checked",
            false => "run it on the node itself, as root",
        };
        let problem = Problem::new(format!("too little can be seen to act safely{why}"), hint);
        Self { kind: RefusalKind::Blind, problem: report.error.clone().unwrap_or(problem) }
    }

    /// An incomplete report cannot show that the target does not exist.
    pub(super) fn unknown(report: &Report, noun: &str, name: impl Display) -> Self {
        if !report.is_complete() {
            return Self::blind(report);
        }
        let hint = "`opsctl doctor` lists what there is now";
        let problem = Problem::new(format!("there is no {noun} {name}"), hint);
        Self { kind: RefusalKind::Unknown(name.to_string()), problem }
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
    pub exec: ExecResult,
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
