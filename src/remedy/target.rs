//! How `adopt` and `release` are told which process is meant.

use super::Refusal;
use crate::attribute::Analysis;
use crate::diagnose::Report;
use crate::model::{Code, FindingId, Pid, Process};

#[derive(Clone, Debug)]
pub enum ProcessTarget {
    /// The main process of the finding's run.
    Finding(FindingId),
    Pid(Pid),
}

impl ProcessTarget {
    pub(super) fn resolve<'a>(
        &self,
        analysis: &'a Analysis,
        report: &Report,
    ) -> Result<&'a Process, Refusal> {
        if !analysis.observation.is_local() || analysis.observation.node.is_none() {
            return Err(Refusal::blind(report));
        }
        let pid = match self {
            Self::Pid(pid) => *pid,
            Self::Finding(id) => {
                let finding = report.findings.iter().find(|finding| finding.id == *id);
                let finding = finding.ok_or_else(|| Refusal::unknown(report, "finding", id))?;
                let run = finding.run.as_ref().and_then(|run| analysis.attribution.run(run));
                let orphan = run.filter(|run| run.is_orphan() && finding.code != Code::Ambiguous);
                orphan.and_then(|run| run.main.or(run.pids().next())).ok_or_else(|| {
                    Refusal::forbidden(
                        format!("{id} is not about an orphan"),
                        "`opsctl doctor` gives its next command",
                    )
                })?
            }
        };
        let process = analysis.process(pid).filter(|process| process.is_alive());
        process.ok_or_else(|| Refusal::unknown(report, "process", pid))
    }

    pub(super) fn words(&self, verb: &str) -> Vec<String> {
        match self {
            Self::Finding(id) => vec![verb.to_owned(), id.to_string()],
            Self::Pid(pid) => vec![verb.to_owned(), "--pid".to_owned(), pid.to_string()],
        }
    }
}
