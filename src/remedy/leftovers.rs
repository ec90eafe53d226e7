//! Checking with the OS that stopped allocations are gone. Nomad calls an allocation complete while
//! its orphans run on.

use super::{Abort, Ending, Execution, ProcessSummary};
use crate::diagnose::{Options, Report};
use crate::model::text::{count, list, shell_words};
use crate::model::{AllocId, Allocation, Code, Finding, NodeId, Problem, Unchecked};

/// The findings about processes that have outlived these allocations.
pub(super) fn find(report: &Report, is_meant: impl Fn(&AllocId) -> bool) -> Vec<Finding> {
    let left =
        report.findings.iter().filter(|it| matches!(it.code, Code::Orphan | Code::Unmanaged));
    left.filter(|finding| finding.alloc_id.as_ref().is_some_and(&is_meant)).cloned().collect()
}

/// Fails if a process of one of them is alive on this host. `node` is the agent's own.
pub(super) async fn check(
    ended: &[Allocation],
    node: Option<&NodeId>,
    execution: &mut Execution<'_>,
) -> Result<(), Abort> {
    let Execution { surveyor, outcome, .. } = execution;
    let (here, elsewhere): (Vec<_>, Vec<_>) =
        ended.iter().partition(|it| node == Some(&it.node_id));
    if !elsewhere.is_empty() {
        let what = format!("the processes of {}", count(elsewhere.len(), "allocation"));
        outcome
            .details
            .unchecked
            .push(Unchecked::note(what, "they are not known to be on this host"));
    }
    if here.is_empty() {
        return Ok(());
    }
    let report = surveyor.survey(&Options::default()).await;
    outcome.details.unchecked.extend(report.unchecked.iter().cloned());
    outcome
        .details
        .unchecked
        .extend(report.error.iter().map(|it| Unchecked::gap("this node", &it.message)));
    if !report.is_complete() {
        outcome
            .warnings
            .push("not every process could be checked; `opsctl doctor` says why".to_owned());
    }
    outcome.details.findings = find(&report, |id| here.iter().any(|it| it.id == *id));
    if outcome.details.findings.is_empty() {
        return Ok(());
    }
    let pids = || outcome.details.findings.iter().flat_map(|finding| &finding.pids);
    let survivors = pids().filter_map(|&pid| report.analysis.process(pid));
    outcome.survivors.extend(survivors.map(|it| ProcessSummary::of(report.observation(), it)));
    let ids = outcome.details.findings.iter().map(|it| it.id.as_str());
    let reap: Vec<_> = ["opsctl", "reap"].into_iter().chain(ids).collect();
    let message =
        format!("the agent says that it has ended, but these processes live on: {}", list(pids()));
    Err(Abort(
        Ending::Survived,
        Problem::new(message, format!("end them with `{}`", shell_words(&reap))),
    ))
}
