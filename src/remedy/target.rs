//! Finding the process, finding or run that the operator means.

use super::Refusal;
use crate::attribute::{Analysis, Run};
use crate::diagnose::Report;
use crate::model::{Code, Finding, FindingId, Pid, Process};

#[derive(Clone, Debug)]
pub enum ProcessTarget {
    /// The main process of the finding's run.
    Finding(FindingId),
    Pid(Pid),
}

impl ProcessTarget {
    pub(super) fn resolve<'a>(&self, report: &'a Report) -> Result<&'a Process, Refusal> {
        let analysis = &report.analysis;
        if !analysis.observation.is_local() || analysis.observation.node.is_none() {
            return Err(Refusal::blind(report));
        }
        let pid = match self {
            Self::Pid(pid) => *pid,
            Self::Finding(id) => {
                let finding = finding(report, id)?;
                let orphan = run_of(analysis, finding).filter(|run| {
                    (run.is_orphan() || run.container.is_some()) && finding.code != Code::Ambiguous
                });
                let hint = "`opsctl doctor` gives its next command";
                let refusal = Refusal::forbidden(format!("{id} is not about an orphan"), hint);
                orphan.and_then(|run| run.main.or(run.pids().next())).ok_or(refusal)?
            }
        };
        let process = analysis.process(pid).filter(|process| process.is_alive());
        process.ok_or_else(|| Refusal::unknown(report, "process", pid))
    }

    pub fn words(&self, verb: &str) -> Vec<String> {
        match self {
            Self::Finding(id) => vec![verb.to_owned(), id.to_string()],
            Self::Pid(pid) => vec![verb.to_owned(), "--pid".to_owned(), pid.to_string()],
        }
    }
}

pub(super) fn finding<'a>(report: &'a Report, id: &FindingId) -> Result<&'a Finding, Refusal> {
    let found = report.findings.iter().find(|finding| finding.id == *id);
    found.ok_or_else(|| Refusal::unknown(report, "finding", id))
}

pub(super) fn run_of<'a>(analysis: &'a Analysis, finding: &Finding) -> Option<&'a Run> {
    analysis.attribution.run(finding.run.as_ref()?)
}
