//! From a snapshot to a report. One file per check, and no I/O.
//!
//! Health is proved by accounting for both sides, and whatever is left over is a finding:
//!
//! | What | Is accounted for if | Otherwise |
//! |---|---|---|
//! | An instance that a job wants | it has a live allocation | `down` |
//! | An allocation | its `phase` is settled, or is a wait that is not overdue | `stuck_pending`, `stuck_stopping`, `restart_loop` |
//! | A task that is said to run | it has a process that can run, a working log, and no failing check | `missing_process`, `frozen`, `log_broken`, `check_failing` |
//! | A run | it is supervised, and its allocation is wanted or stopping | `orphan`, `dead_executor`, `unmanaged`, `unwanted` |
//! | A helper | it serves a run | `leaked_helper` |
//! | The plugin of our driver | it can run | `plugin` |
//!
//! The other checks add what a fault breaks, or are about the node.

#[cfg(test)]
mod accounting_tests;
mod ambiguous;
mod batch_failed;
pub(crate) mod cgroup_kill;
mod check_failing;
mod collector;
mod coverage;
mod dead_executor;
mod death;
mod down;
mod draft;
mod drain_incomplete;
mod duplicate;
mod engine_down;
mod events;
mod explain;
mod focus;
mod frozen;
mod held;
pub(crate) mod last_copy;
mod leaked_helper;
mod leaked_resource;
mod log_broken;
mod missing_process;
mod network_broken;
mod node;
mod obstacle;
mod orphan;
mod over_count;
mod phase;
mod plugin;
mod report;
mod restart_loop;
mod stuck_pending;
mod stuck_stopping;
#[cfg(test)]
mod tests;
mod unmanaged;
pub(crate) mod unwanted;
mod zombie;

use std::collections::HashMap;
use std::sync::Arc;
use std::time::Duration;

pub(crate) use self::drain_incomplete::why_not_drained;
pub use self::explain::{Explanation, Role, explain};
pub use self::report::{AgentSummary, Ignore, Incident, Report, Verdict};
use crate::attribute::{Analysis, Supervision};
use crate::model::text::list;
use crate::model::{
    AllocId, Allocation, Code, Finding, FindingId, Observation, Snapshot, Ticks, Unchecked,
};

fn run_checks(analysis: &Analysis, options: &Options) -> Vec<Finding> {
    let mut findings = [
        ambiguous::check(analysis),
        batch_failed::check(analysis),
        check_failing::check(analysis, options.pending_after),
        collector::check(analysis),
        dead_executor::check(analysis),
        down::check(analysis),
        drain_incomplete::check(analysis, options.pending_after),
        duplicate::check(analysis),
        engine_down::check(analysis),
        frozen::check(analysis),
        held::check(analysis),
        leaked_helper::check(analysis),
        leaked_resource::check(analysis, options.pending_after),
        log_broken::check(analysis),
        missing_process::check(analysis),
        network_broken::check(analysis),
        node::check(analysis),
        orphan::check(analysis),
        over_count::check(analysis),
        plugin::check(analysis),
        restart_loop::check(analysis),
        stuck_pending::check(analysis, options.pending_after),
        stuck_stopping::check(analysis, options.pending_after),
        unmanaged::check(analysis),
        zombie::check(analysis),
    ]
    .concat();
    findings.extend(unwanted::check(analysis, options.pending_after, &findings));
    if let Some(query) = &options.only {
        focus::narrow(analysis, query, &mut findings);
    }
    let advised = findings.into_iter().map(|finding| obstacle::advise(analysis, finding));
    advised.map(|finding| death::explain(analysis, finding)).collect()
}

#[derive(Clone, Debug)]
pub struct Options {
    /// How long an allocation or a drain may wait beyond what its cause explains.
    pub pending_after: Duration,
    pub ignore: Vec<Ignore>,
    /// Reports only on the allocations that this [`AllocQuery`](crate::model::AllocQuery) names.
    pub only: Option<String>,
}

impl Default for Options {
    fn default() -> Self {
        Self { pending_after: Duration::from_mins(1), ignore: Vec::new(), only: None }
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
            let lasted = host.since(since) >= confirmation_time(&analysis, &finding);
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
        unchecked.extend(options.only.as_deref().map(focus::rest_of_node));
        Report { ignored, suspected, ..Report::new(analysis, unchecked, findings) }
    }
}

/// The key under which a finding must be seen again: normally its id.
fn suspicion(analysis: &Analysis, finding: &Finding) -> FindingId {
    let Finding { id, code, alloc_id, task, .. } = finding;
    let first = finding.pids.first();
    let is_left_over = first
        .and_then(|&pid| analysis.attribution.run_of(pid))
        .is_some_and(|run| run.supervision == Supervision::LeftOver);
    // An instance that is rescheduled again and again is `down` and `restart-loop` by turns.
    if let (Code::Down, _) | (Code::RestartLoop, None) = (code, task)
        && let Some(allocation) = alloc_id.as_ref().and_then(|id| find_allocation(analysis, id))
    {
        return FindingId::of(Code::Down, &down::place_of(allocation));
    }
    match (code, alloc_id.as_ref().zip(task.as_ref()), first.and_then(|&pid| analysis.process(pid)))
    {
        // A process that keeps replacing itself may get a new id each time.
        (Code::Ambiguous, Some((alloc, task)), _) => FindingId(format!("{code}-{alloc}/{task}")),
        (Code::Orphan, Some((alloc, task)), _) if is_left_over => {
            FindingId(format!("{code}-{alloc}/{task}"))
        }
        // One that is being traced, or is busy with a disk, often looks stuck but still gets CPU time.
        (Code::Frozen, _, Some(process)) => FindingId(format!("{id}-{}", process.cpu_ms)),
        _ => id.clone(),
    }
}

fn find_allocation<'a>(analysis: &'a Analysis, id: &AllocId) -> Option<&'a Allocation> {
    let of_jobs = analysis.observation.jobs.iter().flat_map(|job| &job.allocations);
    analysis.observation.listed().iter().chain(of_jobs).find(|it| it.id == *id)
}

/// How long a suspicion must last.
fn confirmation_time(analysis: &Analysis, finding: &Finding) -> Duration {
    let run = finding.run.as_ref().and_then(|id| analysis.attribution.run(id));
    Duration::from_secs(match finding.code {
        // Only the API says that a container is an orphan, and the API lags.
        Code::Orphan | Code::Duplicate | Code::PortHeld
            if run.is_some_and(|run| run.container.is_some()) =>
        {
            3
        }
        // These come from the kernel, where a healthy start or stop takes milliseconds.
        Code::Orphan | Code::DeadExecutor | Code::Duplicate | Code::Ambiguous => 1,
        Code::PortHeld | Code::LockHeld => 1,
        // These checks already allow for `--pending-after`.
        Code::StuckPending | Code::StuckStopping | Code::DrainIncomplete => 1,
        Code::DiskFull
        | Code::StateLost
        | Code::ScheduleStalled
        | Code::EngineDown
        | Code::SharedEngine => 1,
        // Information must not cost a healthy node a second observation.
        Code::BatchFailed | Code::Ineligible | Code::LeakedResource => 0,
        Code::ForeignContainer => 0,
        // These must outlast a handshake, a report to the servers, or a busy parent.
        Code::Unmanaged | Code::LeakedHelper | Code::MissingProcess | Code::OverCount => 3,
        Code::RestartLoop | Code::Zombie | Code::Unwanted | Code::Down => 3,
        Code::Frozen | Code::LogBroken | Code::NodeNotReady | Code::NetworkBroken => 3,
        Code::CheckFailing => 3,
    })
}
