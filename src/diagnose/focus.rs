//! A report on some allocations only, for `alloc status --only`.

use std::collections::HashSet;

use super::events::failures_in_a_row;
use super::{Report, find_allocation};
use crate::attribute::{Analysis, Focus};
use crate::model::{Allocation, Code, Finding, LockState, Process, TaskState, Unchecked};

/// Keeps each incident whole: one of its findings may warn against the cure of another.
pub(super) fn narrow(analysis: &Analysis, query: &str, findings: &mut Vec<Finding>) {
    let focus = Focus::new(&analysis.observation, query);
    let direct = findings.iter().filter(|it| concerns(analysis, &focus, it));
    let runs: HashSet<_> = direct.filter_map(|it| it.run.clone()).collect();
    findings.retain(|it| {
        it.run.as_ref().is_some_and(|run| runs.contains(run)) || concerns(analysis, &focus, it)
    });
}

/// Whether the finding is about a chosen allocation, a rival for its slots, or all that runs here.
fn concerns(analysis: &Analysis, focus: &Focus, finding: &Finding) -> bool {
    let mut chosen = focus.chosen.iter();
    let Some(id) = &finding.alloc_id else {
        // This includes a stray whose task is not known, since it may be a chosen one's.
        let is_its_job = |it: &&Allocation| {
            finding.job.as_ref() == Some(&it.job)
                && finding.namespace.as_ref().is_none_or(|name| *name == it.namespace)
        };
        return finding.code != Code::LeakedResource
            && (finding.job.is_none() || chosen.any(is_its_job));
    };
    match analysis.allocation(id).or_else(|| find_allocation(analysis, id)) {
        // It names only one of the group's instances.
        Some(named) if finding.code == Code::OverCount => chosen.any(|it| {
            (&it.namespace, &it.job, &it.group) == (&named.namespace, &named.job, &named.group)
        }),
        Some(named) => focus.covers(named),
        None => {
            let run = finding.run.as_ref().and_then(|id| analysis.attribution.run(id));
            let slot = run.and_then(|run| analysis.slot(run));
            slot.is_some_and(|slot| chosen.any(|it| slot.is_of_instance(it)))
                || focus.names_unlisted(id, finding.job.as_deref())
        }
    }
}

pub(super) fn rest_of_node(query: &str) -> Unchecked {
    let reason = format!(
        "--only checks {query} and the rivals for its slots; `opsctl doctor` checks everything"
    );
    Unchecked::note("the rest of the node", reason)
}

impl Report {
    /// Whether nothing is wrong with these allocations, and none of their tasks can be held up by
    /// another's port or lock. Only such a report may rest on an observation that leaves out others.
    pub(crate) fn is_calm(&self, query: &str) -> bool {
        let analysis = &self.analysis;
        let focus = Focus::new(&analysis.observation, query);
        let may_be_held_up = |allocation: &Allocation| {
            let members = analysis.runs_in(allocation).flat_map(|run| analysis.processes(run));
            members.flat_map(Process::locks).any(|lock| lock.state == LockState::Waiting)
                || allocation.tasks.iter().any(|task| {
                    (task.state == TaskState::Pending && task.hook.is_none())
                        || !failures_in_a_row(analysis, allocation, task).is_empty()
                })
        };
        let mut wanted = analysis.observation.listed().iter().filter(|it| it.is_wanted());
        self.findings.is_empty()
            && self.ignored.is_empty()
            && self.suspected.is_empty()
            && !wanted.any(|it| focus.covers(it) && may_be_held_up(it))
    }
}
