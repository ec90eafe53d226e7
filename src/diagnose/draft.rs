//! Builders for findings, and lines of evidence that several checks use.

use std::time::Duration;

use jiff::Timestamp;

use super::events::end_of;
use crate::attribute::{Analysis, Member, Run, Wanted};
use crate::model::text::{list, shorten, span};
use crate::model::{
    Allocation, Code, Finding, FindingId, Pid, RunStanding, SYSBATCH_IS_NOT_REPLACED, Scheduler,
    Severity, Subject, TaskRef, TaskStatus, digest,
};

/// The evidence names this many members. `pids` has them all.
const MEMBERS_SHOWN: usize = 6;

impl FindingId {
    pub(super) fn of(code: Code, subject: &str) -> Self {
        Self(format!("{code}-{}", digest(subject)))
    }
}

impl Finding {
    /// The id is a digest of `subject`, which must be the same each time this fault is seen.
    pub(super) fn new(code: Code, severity: Severity, subject: &str, summary: String) -> Self {
        Self {
            id: FindingId::of(code, subject),
            code,
            severity,
            namespace: None,
            job: None,
            alloc_id: None,
            task: None,
            run: None,
            pids: Vec::new(),
            summary,
            evidence: Vec::new(),
            age_seconds: None,
            began: None,
            cause: None,
            next: Vec::new(),
        }
    }

    /// A critical finding about a whole run, which `reap` repairs.
    pub(super) fn of_run<'a>(
        code: Code,
        analysis: &'a Analysis,
        run: &'a Run,
        summary: String,
    ) -> Self {
        let id = FindingId(format!("{code}-{}", run.id));
        Self { id, ..Self::new(code, Severity::Critical, "", summary) }
            .about_run(analysis, run)
            .reaped()
    }

    pub(super) fn about_run<'a>(self, analysis: &'a Analysis, run: &'a Run) -> Self {
        let Subject { namespace, job, alloc_id, task } = analysis.subject(run);
        Self {
            namespace,
            job,
            alloc_id,
            task,
            run: Some(run.id.clone()),
            pids: run.pids().collect(),
            began: end_of(analysis, run).filter(|_| run.is_orphan()),
            ..self.aged(analysis.observation.host.since(run.began))
        }
    }

    pub(super) fn about(self, allocation: &Allocation, task: Option<&TaskStatus>) -> Self {
        Self {
            namespace: Some(allocation.namespace.clone()),
            job: Some(allocation.job.clone()),
            alloc_id: Some(allocation.id.clone()),
            task: task.map(|task| task.name.clone()),
            ..self
        }
    }

    pub(super) fn with_pids(self, pids: impl IntoIterator<Item = Pid>) -> Self {
        Self { pids: pids.into_iter().collect(), ..self }
    }

    pub(super) fn seen(mut self, evidence: impl IntoIterator<Item = String>) -> Self {
        self.evidence.extend(evidence);
        self
    }

    pub(super) fn aged(self, age: Duration) -> Self {
        Self { age_seconds: Some(age.as_secs()), ..self }
    }

    pub(super) fn since(self, began: Timestamp) -> Self {
        Self { began: Some(began), ..self }
    }

    pub(super) fn caused_by(self, cause: impl Into<String>) -> Self {
        Self { cause: Some(cause.into()), ..self }
    }

    pub(super) fn then(self, words: &[&str]) -> Self {
        let next = ["opsctl"].iter().chain(words).map(|&word| word.to_owned()).collect();
        Self { next, ..self }
    }

    /// Advises `alloc stop`, which has the allocation replaced unless its job is a sysbatch job.
    pub(super) fn then_replace(self, allocation: &Allocation) -> Self {
        let caveat = (allocation.scheduler == Scheduler::Sysbatch)
            .then(|| SYSBATCH_IS_NOT_REPLACED.to_owned());
        self.seen(caveat).then(&["alloc", "stop", allocation.id.as_str()])
    }

    pub(super) fn then_restart(self, task: &TaskRef) -> Self {
        self.then(&["alloc", "restart", "--task", &task.name, task.alloc.as_str()])
    }

    /// The next three change nothing. They go with evidence that says what a person must do.
    pub(super) fn then_inspect(self, allocation: &Allocation) -> Self {
        self.then(&["alloc", "status", allocation.id.as_str()])
    }

    pub(super) fn then_explain(self, pid: Pid) -> Self {
        self.then(&["explain", "--pid", &pid.to_string()])
    }

    pub(super) fn then_show_job(self, namespace: &str, job: &str) -> Self {
        self.then(&["job", "status", "--namespace", namespace, job])
    }

    /// Joins the incident of a run that the agent cannot end, and advises reaping that run.
    pub(super) fn then_reap_blocker(self, run: &Run) -> Self {
        let code = if run.is_orphan() { Code::Orphan } else { Code::DeadExecutor };
        Self { run: Some(run.id.clone()), ..self }.then(&["reap", &format!("{code}-{}", run.id)])
    }

    pub(super) fn reaped(self) -> Self {
        let id = self.id.clone();
        self.then(&["reap", id.as_str()])
    }
}

/// `pid 7`, `pids 7, 8`
pub(super) fn pids(pids: impl IntoIterator<Item = Pid>) -> String {
    let pids: Vec<_> = pids.into_iter().collect();
    format!("pid{} {}", if pids.len() == 1 { "" } else { "s" }, list(pids))
}

impl Analysis {
    /// `pid 7 (sleep 60)`
    pub(super) fn describe(&self, pid: Pid) -> String {
        let command = self.process(pid).map(|process| process.command_line()).unwrap_or_default();
        // Leave out the program's folder, to keep room for its arguments.
        let program = command.split(' ').next().filter(|program| program.starts_with('/'));
        let name = program.and_then(|program| program.rfind('/')).map_or(0, |at| at + 1);
        format!("pid {pid} ({})", shorten(&command[name..], 40))
    }

    /// One line for each member, with the reason why it is one.
    pub(super) fn links(&self, members: &[Member]) -> Vec<String> {
        let shown = members.iter().take(MEMBERS_SHOWN);
        let mut lines: Vec<_> =
            shown.map(|it| format!("{} {}", self.describe(it.pid), it.link)).collect();
        if let Some(more) = members.len().checked_sub(MEMBERS_SHOWN).filter(|&more| more > 0) {
            lines.push(format!("and {more} more"));
        }
        lines
    }

    /// Whether the agent still wants a stray run, in words.
    pub(super) fn agents_view(&self, run: &Run) -> String {
        if let Some(replacement) = self.replacement(run) {
            let age = span(self.observation.host.since(replacement.began));
            return format!("the supervised run is {}, started {age} ago", pids(replacement.main));
        }
        let status =
            self.allocation_of(run).map(|it| format!("{} is {}", it.id.short(), it.status()));
        match (self.wanted(run), status) {
            (Wanted::Still, _) if run.standing == Some(RunStanding::Held) => {
                "the agent holds its slot, and starts nothing until it is adopted or reaped"
                    .to_owned()
            }
            (Wanted::Still, _) => {
                "nothing replaces it, so it may be the only copy that serves".to_owned()
            }
            (Wanted::Replaced, _) => {
                "the agent has given it up, and starts the task anew".to_owned()
            }
            (Wanted::NoLonger, Some(status)) => format!("allocation {status}"),
            (Wanted::NoLonger, None) => "the agent knows of no such allocation".to_owned(),
            (Wanted::Unknown, _) => "the API did not say what the agent wants of it".to_owned(),
        }
    }
}
