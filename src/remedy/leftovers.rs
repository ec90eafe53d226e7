//! Checking with the OS that stopped allocations are gone. Nomad calls an allocation complete while
//! its orphans run on.

use super::{Abort, Details, Ending, Execution, ProcessSummary};
use crate::diagnose::{Options, Report, cgroup_kill};
use crate::model::text::{count, list, shell_words};
use crate::model::{AllocId, Allocation, Code, Finding, Unchecked};

/// The findings about processes that have outlived these allocations.
pub(super) fn find(report: &Report, is_meant: impl Fn(&AllocId) -> bool) -> Vec<Finding> {
    let left = report
        .findings
        .iter()
        .filter(|it| matches!(it.code, Code::Orphan | Code::Unmanaged | Code::Unwanted));
    left.filter(|finding| finding.alloc_id.as_ref().is_some_and(&is_meant)).cloned().collect()
}

fn is_about_to_be_killed(report: &Report, finding: &Finding) -> bool {
    let run = finding.run.as_ref().and_then(|id| report.analysis.attribution.run(id));
    run.is_some_and(|run| cgroup_kill::is_imminent(&report.analysis, run))
}

/// Fails if a process of one of them is alive on this host.
pub(super) async fn check(
    ended: &[Allocation],
    execution: &mut Execution<'_>,
) -> Result<(), Abort> {
    let Execution { plan, surveyor, outcome, progress, .. } = execution;
    let Details { unchecked, findings, .. } = &mut *outcome.details;
    let (here, elsewhere): (Vec<_>, Vec<_>) =
        ended.iter().partition(|it| plan.agent.node_id.as_ref() == Some(&it.node_id));
    if !elsewhere.is_empty() {
        let what = format!("the processes of {}", count(elsewhere.len(), "allocation"));
        unchecked.push(Unchecked::note(what, "they are not known to be on this host"));
    }
    if here.is_empty() {
        return Ok(());
    }
    let is_meant = |id: &AllocId| here.iter().any(|it| it.id == *id);
    let mut report = surveyor.survey(&Options::default()).await;
    // Each survey of a stray takes a second, so this does not spin.
    while find(&report, is_meant).iter().any(|it| is_about_to_be_killed(&report, it)) {
        progress("waiting for Nomad to kill what the tasks have left".into());
        report = surveyor.survey(&Options::default()).await;
    }
    unchecked.extend_from_slice(&report.unchecked);
    unchecked.extend(report.error.iter().map(|it| Unchecked::gap("this node", &it.message)));
    if !report.is_complete() {
        let warning = "not every process could be checked; `opsctl doctor` says why";
        outcome.warnings.push(warning.to_owned());
    }
    *findings = find(&report, is_meant);
    if findings.is_empty() {
        return Ok(());
    }
    let pids = || findings.iter().flat_map(|finding| &finding.pids);
    let survivors = pids().filter_map(|&pid| report.analysis.process(pid));
    outcome.survivors.extend(ProcessSummary::of(&report.analysis, survivors));
    let ids = findings.iter().map(|it| it.id.as_str());
    let reap: Vec<_> = ["opsctl", "reap"].into_iter().chain(ids).collect();
    let message =
        format!("the agent says that it has ended, but these processes live on: {}", list(pids()));
    Err(Abort::new(Ending::Survived, message, format!("end them with `{}`", shell_words(&reap))))
}
