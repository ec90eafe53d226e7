//! Finding the process, finding or run that the operator means.

use super::{Name, Refusal};
use crate::attribute::{Analysis, Run};
use crate::diagnose::Report;
use crate::model::{Code, Finding, FindingId, Pid, Process, Subject};

#[derive(Clone, Debug)]
pub enum ProcessTarget {
    /// The main process of the finding's run.
    Finding(FindingId),
    Pid(Pid),
    /// The main process of the only orphan that the name fits.
    Name(Name),
}

impl ProcessTarget {
    /// The process, and the arguments that name it. A name gives way to its finding's id, because
    /// the name may fit another orphan later.
    pub(super) fn resolve<'a>(
        &self,
        report: &'a Report,
    ) -> Result<(&'a Process, Vec<String>), Refusal> {
        let analysis = &report.analysis;
        if !analysis.observation.is_local() || analysis.observation.node.is_none() {
            return Err(Refusal::blind(report));
        }
        let (pid, words) = match self {
            Self::Name(name) => {
                return Self::Finding(name.orphan(report)?.id.clone()).resolve(report);
            }
            Self::Pid(pid) => (*pid, vec!["--pid".to_owned(), pid.to_string()]),
            Self::Finding(id) => {
                let finding = finding(report, id)?;
                let orphan = run_of(analysis, finding).filter(|run| {
                    (run.is_orphan() || run.container.is_some()) && finding.code != Code::Ambiguous
                });
                let hint = "`opsctl doctor` gives its next command";
                let refusal = Refusal::forbidden(format!("{id} is not about an orphan"), hint);
                let pid = orphan.and_then(|run| run.main.or(run.pids().next())).ok_or(refusal)?;
                (pid, vec![id.to_string()])
            }
        };
        let process = analysis.process(pid).filter(|process| process.is_alive());
        Ok((process.ok_or_else(|| Refusal::unknown(report, "process", pid))?, words))
    }
}

pub(super) fn finding<'a>(report: &'a Report, id: &FindingId) -> Result<&'a Finding, Refusal> {
    let found = report.findings.iter().find(|finding| finding.id == *id);
    found.ok_or_else(|| {
        let mut refusal = Refusal::unknown(report, "finding", id);
        if report.is_complete() && !FindingId::is_form_of(id.as_str()) {
            refusal.problem.hint += "; a job's or task's name must be the only target";
        }
        refusal
    })
}

/// The findings of a run can be about the task that it blocks, so its own job is looked up.
pub(super) fn subject_of(analysis: &Analysis, finding: &Finding) -> Subject {
    run_of(analysis, finding).map_or(finding.subject(), |run| analysis.subject(run))
}

pub(super) fn run_of<'a>(analysis: &'a Analysis, finding: &Finding) -> Option<&'a Run> {
    analysis.attribution.run(finding.run.as_ref()?)
}
