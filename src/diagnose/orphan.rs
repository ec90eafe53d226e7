//! Processes of a run that is over or has lost its executor.

use super::cgroup_kill::{self, KillPoint};
use super::collector;
use super::death::EXECUTOR_DIED;
use super::draft::pids;
use super::last_copy::is_only_serving_copy;
use crate::attribute::{Analysis, Run, Supervision};
use crate::model::text::span;
use crate::model::{Code, Finding, Scheduler};

pub(super) fn check(analysis: &Analysis) -> Vec<Finding> {
    let orphans = analysis.attribution.runs.iter().filter(|run| run.is_orphan());
    // `dead-executor` reports a run that only waits for its next executor.
    orphans.filter(|run| !analysis.awaits_adoption(run)).map(|run| finding(analysis, run)).collect()
}

fn finding(analysis: &Analysis, run: &Run) -> Finding {
    let (name, pids) = (analysis.name(run), pids(run.pids()));
    let (summary, cause) = match (&run.container, run.supervision) {
        (Some(container), _) => (
            format!("{name} runs on in {container}, though its allocation is over: {pids}"),
            "the agent lost hold of the container, and did not stop it",
        ),
        (None, Supervision::Orphaned) => {
            (format!("{name} runs without an executor: {pids}"), EXECUTOR_DIED)
        }
        _ => (
            format!("an earlier run of {name} left {pids} behind"),
            "the run ended, and its detached processes were not stopped",
        ),
    };
    let finding = Finding::of_run(Code::Orphan, analysis, run, summary)
        .seen(analysis.links(&run.members))
        .seen([analysis.agents_view(run)])
        .seen(collector::outlook(analysis, run))
        .caused_by(cause);
    let Some(point) = cgroup_kill::of_run(analysis, run) else { return finding };
    if !is_only_serving_copy(analysis, run) {
        return finding.seen([format!("Nomad will kill it with SIGKILL {point}")]);
    }
    let deadline = cgroup_kill::time_left(analysis, run, point);
    let when = match (deadline, point) {
        (None, _) => point.to_string(),
        (Some(left), KillPoint::AllocationEnds) => {
            let is_batch = analysis
                .allocation_of(run)
                .is_some_and(|it| matches!(it.scheduler, Scheduler::Batch | Scheduler::Sysbatch));
            let sooner = if is_batch { ", or as soon as one succeeds" } else { "" };
            format!("in about {}, if the task's restarts keep failing{sooner}", span(left))
        }
        (Some(left), _) => format!("in about {}, {point}", span(left)),
    };
    let id = finding.id.clone();
    let finding = finding
        .seen([format!("it is the only serving copy, and Nomad will kill it with SIGKILL {when}")]);
    if analysis.observation.node.as_ref().is_some_and(|node| !node.eligible) {
        return finding.seen(["`adopt` would keep it, but needs an eligible node".to_owned()]);
    }
    finding
        .seen(["`adopt` keeps it running; `reap` stops it in good order".to_owned()])
        .then(&["adopt", id.as_str()])
}
