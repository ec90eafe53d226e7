//! From a snapshot to a report. One file per check, and no I/O.

mod ambiguous;

pub(crate) mod cgroup_kill;
mod coverage;
mod dead_executor;
mod draft;
mod drain_incomplete;
mod duplicate;
mod events;
mod explain;
mod held;
pub(crate) mod last_copy;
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
use std::sync::Arc;
use std::time::Duration;

pub use self::explain::{Explanation, Role, explain};
pub use self::report::{AgentSummary, Ignore, Incident, Report, Verdict};
use crate::attribute::{Analysis, Supervision, TaskRef};
use crate::model::text::list;
use crate::model::{Code, Finding, FindingId, Observation, Snapshot, Ticks, Unchecked};

fn run_checks(analysis: &Analysis, options: &Options) -> Vec<Finding> {
    [
        ambiguous::check(analysis),
        dead_executor::check(analysis),
        drain_incomplete::check(analysis, options.pending_after),
        duplicate::check(analysis),
        held::check(analysis),
        leaked_helper::check(analysis),
        missing_process::check(analysis),
        orphan::check(analysis),
        over_count::check(analysis),
        restart_loop::check(analysis),
        stuck_pending::check(analysis, options.pending_after),
        unmanaged::check(analysis),
        zombie::check(analysis),
    ]
    .concat()
}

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

pub fn diagnose(Snapshot { earlier, latest }: Snapshot, options: &Options) -> Report {
    let mut suspicions = Suspicions::default();
    let earlier = earlier.map(|it| suspicions.observe(it, options).analysis.observation);
    let mut report = Report { earlier, ..suspicions.observe(latest, options) };
    if report.earlier.is_none() && !report.suspected.is_empty() {
        let reason = "there is only one observation, and it takes two to tell a fault from a start or a stop";
        report.unchecked.push(Unchecked::gap(list(&report.suspected), reason));
    }
    report
}

/// The possible faults, each with the time since which every observation has shown it.
///
/// Starts, stops and API lag all look like faults at first. So a suspicion becomes a finding only
/// once it has lasted for its `confirmation_time`.
#[derive(Clone, Debug, Default)]
pub struct Suspicions {
    since: HashMap<FindingId, Ticks>,
    /// Whether the previous observation had a process in doubt. `None` before the first.
    had_doubts: Option<bool>,
}

impl Suspicions {
    pub fn observe(
        &mut self,
        observation: impl Into<Arc<Observation>>,
        options: &Options,
    ) -> Report {
        let analysis = Analysis::new(observation);
        let host = &analysis.observation.host;
        let earlier = std::mem::take(&mut self.since);
        let (mut findings, mut ignored, mut suspected) = (Vec::new(), Vec::new(), Vec::new());
        for finding in run_checks(&analysis, options) {
            let suspicion = suspicion(&analysis, &finding);
            let since = earlier.get(&suspicion).copied().unwrap_or(host.now);
            self.since.insert(suspicion.clone(), since);
            let lasted = host.since(since) >= confirmation_time(finding.code);
            match (options.ignore.iter().any(|rule| rule.covers(&finding)), lasted) {
                (false, true) => findings.push(finding),
                (false, false) => suspected.push(suspicion),
                (true, true) => ignored.push(finding),
                (true, false) => {}
            }
        }
        let (mut unchecked, doubts) = (coverage::unchecked(&analysis), coverage::doubts(&analysis));
        let had_doubts = self.had_doubts.replace(!doubts.is_empty());
        if !doubts.is_empty() && had_doubts != Some(true) {
            suspected.push("unplaced-process".into());
        }
        // A lone observation must show its doubts, since no second one may follow.
        unchecked.extend(doubts.into_iter().filter(|_| had_doubts != Some(false)));
        Report { ignored, suspected, ..Report::new(analysis, unchecked, findings) }
    }
}

/// The key under which a finding must be seen again: normally its id. A left-over process may keep
/// replacing itself and so get a new id each time, so that is keyed by its task.
fn suspicion(analysis: &Analysis, finding: &Finding) -> FindingId {
    let run = finding.pids.first().and_then(|&pid| analysis.attribution.run_of(pid));
    let left =
        run.filter(|run| finding.code == Code::Orphan && run.supervision == Supervision::LeftOver);
    let of_task =
        |task: &TaskRef| FindingId(format!("{}-{}/{}", finding.code, task.alloc, task.name));
    left.and_then(|run| run.task.as_ref()).map_or_else(|| finding.id.clone(), of_task)
}

/// How long a suspicion must last.
fn confirmation_time(code: Code) -> Duration {
    Duration::from_secs(match code {
        // These come from the kernel, where a healthy start or stop takes milliseconds.
        Code::Orphan | Code::DeadExecutor | Code::Duplicate | Code::Ambiguous => 1,
        Code::PortHeld | Code::LockHeld => 1,
        // These checks already allow for `--pending-after`.
        Code::StuckPending | Code::DrainIncomplete => 1,
        // These must outlast a handshake, a report to the servers, or a busy parent.
        Code::Unmanaged | Code::LeakedHelper | Code::MissingProcess | Code::OverCount => 3,
        Code::RestartLoop | Code::Zombie => 3,
    })
}
