//! From a snapshot to a report. One file per check, and no I/O.

mod ambiguous;
mod case;
mod coverage;
mod dead_executor;
mod draft;
mod drain_incomplete;
mod duplicate;
mod explain;
mod held;
mod leaked_helper;
mod missing_process;
mod orphan;
mod over_count;
mod report;
mod restart_loop;
mod stuck_pending;
#[cfg(test)]
mod tests;
mod unmanaged;
mod zombie;

use std::collections::HashMap;
use std::time::Duration;

pub use self::case::{Case, Wanted};
pub use self::explain::{Explanation, Role, explain};
pub use self::report::{AgentSummary, Ignore, Incident, Report, Verdict};
use crate::attribute::{Supervision, TaskRef, attribute};
use crate::model::text::list;
use crate::model::{Code, Finding, FindingId, Look, ProcessTree, Snapshot, Ticks, Unchecked};

const CHECKS: [fn(&Case) -> Vec<Finding>; 13] = [
    ambiguous::check,
    dead_executor::check,
    drain_incomplete::check,
    duplicate::check,
    held::check,
    leaked_helper::check,
    missing_process::check,
    orphan::check,
    over_count::check,
    restart_loop::check,
    stuck_pending::check,
    unmanaged::check,
    zombie::check,
];

#[derive(Clone, Debug)]
pub struct Options {
    /// How long an allocation or a drain may wait beyond what its cause explains.
    pub pending_after: Duration,
    pub ignore: Vec<Ignore>,
}

impl Default for Options {
    fn default() -> Self {
        Self { pending_after: Duration::from_mins(1), ignore: Vec::new() }
    }
}

pub fn diagnose(snapshot: &Snapshot, options: &Options) -> Report {
    let mut suspicions = Suspicions::default();
    if let Some(earlier) = &snapshot.earlier {
        suspicions.observe(earlier, options);
    }
    let mut report = suspicions.observe(&snapshot.latest, options);
    if snapshot.earlier.is_none() && !report.suspected.is_empty() {
        let reason = "there is only one look, which cannot tell a fault from a start or a stop";
        report.unchecked.push(Unchecked::gap(list(&report.suspected), reason));
    }
    report
}

/// What has looked wrong in every look since some moment. Starts, stops and API lag all look like
/// faults at first, so a suspicion becomes a finding only by lasting.
#[derive(Clone, Debug, Default)]
pub struct Suspicions {
    since: HashMap<FindingId, Ticks>,
}

impl Suspicions {
    pub fn observe(&mut self, look: &Look, options: &Options) -> Report {
        let tree = ProcessTree::new(&look.processes);
        let attribution = attribute(look, &tree);
        let case = Case::new(look, &tree, &attribution, options.pending_after);
        let earlier = std::mem::take(&mut self.since);
        let (mut findings, mut ignored, mut suspected) = (Vec::new(), Vec::new(), Vec::new());
        for finding in CHECKS.iter().flat_map(|check| check(&case)) {
            let suspicion = suspicion(&case, &finding);
            let since = earlier.get(&suspicion).copied().unwrap_or(look.host.now);
            self.since.insert(suspicion.clone(), since);
            let lasted = look.host.since(since) >= patience(finding.code);
            match (options.ignore.iter().any(|rule| rule.covers(&finding)), lasted) {
                (false, true) => findings.push(finding),
                (false, false) => suspected.push(suspicion),
                (true, true) => ignored.push(finding),
                (true, false) => {}
            }
        }
        let unchecked = coverage::unchecked(&case);
        Report { ignored, suspected, ..Report::new(look, unchecked, findings, attribution) }
    }
}

/// What must be seen again. That is the finding itself, except for what a run has left behind: such
/// a process may keep replacing itself, and so be a new one in every look.
fn suspicion(case: &Case, finding: &Finding) -> FindingId {
    let run = finding.pids.first().and_then(|&pid| case.attribution.run_of(pid));
    let left =
        run.filter(|run| finding.code == Code::Orphan && run.supervision == Supervision::Over);
    let of_task =
        |task: &TaskRef| FindingId(format!("{}-{}/{}", finding.code, task.alloc, task.name));
    left.and_then(|run| run.task.as_ref()).map_or_else(|| finding.id.clone(), of_task)
}

/// How long a suspicion must last.
fn patience(code: Code) -> Duration {
    Duration::from_secs(match code {
        // The kernel alone shows these, and the healthy version lasts for milliseconds.
        Code::Orphan | Code::DeadExecutor | Code::Duplicate | Code::Ambiguous => 1,
        Code::PortHeld | Code::LockHeld => 1,
        // These have a waiting time of their own.
        Code::StuckPending | Code::DrainIncomplete => 1,
        // These must outlast a handshake, a report to the servers, or a busy parent.
        Code::Unmanaged | Code::LeakedHelper | Code::MissingProcess | Code::OverCount => 3,
        Code::RestartLoop | Code::Zombie => 3,
    })
}
