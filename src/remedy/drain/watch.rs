//! Following a drain to its end. Nomad calls one complete while its tasks are still stopping.

use std::collections::{BTreeSet, HashSet};
use std::time::{Duration, Instant};

use jiff::Timestamp;

use super::remaining::{deal_with_strays, state};
use super::timing::{Schedule, Timing};
use super::{DrainWork, can_defer, defers_system_jobs, forecast, was_eligible};
use crate::attribute::Analysis;
use crate::diagnose::{Options, cgroup_kill};
use crate::model::text::{count, list};
use crate::model::{
    self, AllocId, Allocation, DrainDeadline, DrainMeta, DrainRecord, DrainSpec, DrainStatus, Node,
    Problem, RunId, duration,
};
use crate::remedy::at_risk::{self, AtRisk, Risks};
use crate::remedy::{Abort, Ending, Execution, Measure, PollError, Progress};

/// How long past the deadline the last tasks get for stopping.
const AFTER_DEADLINE: Duration = Duration::from_mins(5);

pub(in crate::remedy) async fn apply(
    work: &DrainWork,
    execution: &mut Execution<'_>,
) -> Result<(), Abort> {
    let mut watch = Watch::start(work, execution).await?;
    let ended = watch.follow(execution).await;
    if matches!(ended, Err(Abort(Ending::GaveUp, _))) && !watch.later.is_empty() {
        let runs = list(watch.later.iter().map(|it| &it.run));
        execution.outcome.warnings.push(format!("run {runs} is still to be stopped: run the drain again before its deadline, or Nomad kills that run with SIGKILL"));
    }
    let client = execution.surveyor.client()?;
    forecast::report_unplaced(&client, &work.moving, &mut execution.outcome).await;
    ended
}

/// A drain in force.
struct Watch<'a> {
    work: &'a DrainWork,
    scope: model::Drain,
    meta: DrainMeta,
    give_up_at: Option<Instant>,
    /// The strays that Nomad would kill, and whose time has not come.
    later: Vec<AtRisk>,
    /// The runs that have been judged, whether or not they are in `later`.
    judged: HashSet<RunId>,
    /// The node's record of its latest drain, from before this one.
    former: Option<DrainRecord>,
    open: BTreeSet<(String, AllocId)>,
}

impl<'a> Watch<'a> {
    async fn start(work: &'a DrainWork, execution: &mut Execution<'_>) -> Result<Self, Abort> {
        let (client, drain) = (execution.surveyor.client()?, &work.request);
        let node = client.node(&work.node).await?;
        let allocations = client.node_allocations(&work.node).await?;
        let scope = drain.scope(&node);
        let meta = DrainMeta {
            was_eligible: was_eligible(&node),
            defers_system_jobs: defers_system_jobs(&node),
        };
        let is_covered = |stray: &&AtRisk| {
            allocations.iter().any(|it| it.id == stray.allocation && scope.covers(it))
        };
        let strays = &execution.plan.strays;
        let mut watch = Self {
            work,
            later: strays.iter().filter(is_covered).cloned().collect(),
            scope,
            meta,
            give_up_at: None,
            judged: strays.iter().map(|it| it.run.clone()).collect(),
            former: node.last_drain.clone(),
            open: BTreeSet::new(),
        };
        let time_left = drain.time_left(&node, Timestamp::now());
        let (due, system_must_wait) = watch.take_due(&allocations, time_left, can_defer(&node));
        at_risk::stop(&due, client.may_drain(&work.node), execution).await?;

        // Stopping the strays has taken time.
        let time_left = drain.time_left(&node, Timestamp::now());
        let has_work = allocations.iter().any(|it| it.is_wanted() && watch.scope.covers(it));
        let is_needed = match node.drain {
            Some(_) => drain.spec.deadline == DrainDeadline::Now,
            None => has_work || node.eligible,
        };
        watch.scope.deadline = time_left.and_then(|left| Timestamp::now().checked_add(left).ok());
        if is_needed {
            watch.request(drain.spec.deadline, system_must_wait, execution).await?;
        }
        let limit = drain.timeout.or(time_left.map(|time| time.saturating_add(AFTER_DEADLINE)));
        watch.give_up_at = limit.and_then(|limit| Instant::now().checked_add(limit));
        Ok(watch)
    }

    async fn request(
        &mut self,
        deadline: DrainDeadline,
        defers_system_jobs: bool,
        execution: &mut Execution<'_>,
    ) -> Result<(), Abort> {
        let ignore_system_jobs = self.scope.ignore_system_jobs;
        let spec = DrainSpec { deadline, ignore_system_jobs, ..self.work.request.spec.clone() };
        self.meta.defers_system_jobs = defers_system_jobs;
        execution.surveyor.client()?.start_drain(&self.work.node, &spec, self.meta).await?;
        execution.outcome.changed = true;
        Ok(())
    }

    fn time_left(&self) -> Option<Duration> {
        self.scope.deadline.map(|it| duration::between(Timestamp::now(), it))
    }

    /// Removes the strays that are to be stopped now. Also says whether one of a system job is left.
    fn take_due(
        &mut self,
        allocations: &[Allocation],
        time_left: Option<Duration>,
        can_defer: bool,
    ) -> (Vec<AtRisk>, bool) {
        let schedule = Schedule::new(allocations, &self.later, time_left, can_defer);
        let due = self.later.extract_if(.., |it| schedule.timing(it) == Timing::Now).collect();
        (due, self.later.iter().any(|it| schedule.timing(it) == Timing::AfterOtherWork))
    }

    async fn follow(&mut self, execution: &mut Execution<'_>) -> Result<(), Abort> {
        loop {
            // Others may act while this only watches.
            execution.entry.unlock();
            let mut next = Next::Finish;
            let limit = self.give_up_at.map(|at| at.saturating_duration_since(Instant::now()));
            let waits_for = async |execution: &mut Execution| self.poll(&mut next, execution).await;
            execution.poll(limit, waits_for).await?;
            execution.entry.lock(execution.progress).await?;
            if let Next::StopStrays { due, resume } = next {
                let client = execution.surveyor.client()?;
                // The wait for the lock may have been a wait for `drain --undo`.
                self.check_not_undone(&client.node(&self.work.node).await?)?;
                at_risk::stop(&due, client.may_drain(&self.work.node), execution).await?;
                if resume {
                    let unchanged =
                        self.time_left().map_or(DrainDeadline::Never, DrainDeadline::After);
                    self.request(unchanged, false, execution).await?;
                }
            } else if let Next::Judge(runs) = next {
                self.judge(runs, execution).await?;
            } else if !deal_with_strays(&self.work.request, &self.scope, execution).await?
                && matches!(next, Next::Finish)
            {
                return Ok(());
            }
        }
    }

    /// A drain can be cancelled without making the node eligible.
    fn check_not_undone(&self, node: &Node) -> Result<(), Problem> {
        let is_cancelled = node.drain.is_none()
            && node.last_drain != self.former
            && node.last_drain.as_ref().is_some_and(|it| it.status == DrainStatus::Canceled);
        let undone =
            Problem::new("somebody has undone the drain", "run it again if that was a mistake");
        if node.eligible || is_cancelled { Err(undone) } else { Ok(()) }
    }

    /// Confirms strays that have appeared since the plan, and schedules those that opsctl may stop.
    async fn judge(
        &mut self,
        runs: Vec<RunId>,
        execution: &mut Execution<'_>,
    ) -> Result<(), Abort> {
        let report = execution.surveyor.survey(&Options::default()).await;
        for stray in Risks::find(&report, |_, _| true).stoppable {
            if runs.contains(&stray.run) {
                execution.entry.record(&stray.reap)?;
                self.later.push(stray);
            }
        }
        self.judged.extend(runs);
        Ok(())
    }

    /// Says what the drain waits for, or else sets `next`.
    async fn poll(
        &mut self,
        next: &mut Next,
        execution: &mut Execution<'_>,
    ) -> Result<Option<Progress>, PollError> {
        let analysis = Analysis::new(execution.surveyor.observe().await);
        let now = state(&analysis, &self.scope);
        if let Some(node) = &analysis.observation.node {
            self.check_not_undone(node)?;
            for (name, id) in self.open.difference(&now.open) {
                execution.note(format!("stopped {name} ({})", id.short()));
            }
            self.open = now.open;
            // Nomad reports a forced drain as one without a deadline.
            let is_forced = self.work.request.spec.deadline == DrainDeadline::Now;
            if let Some(in_force) = node.drain.as_ref().filter(|_| !is_forced) {
                self.scope.deadline = in_force.deadline;
            }
            let (listed, defers) = (analysis.observation.listed(), self.meta.defers_system_jobs);
            let (due, system_must_wait) = self.take_due(listed, self.time_left(), defers);
            let resume = defers && !system_must_wait;
            if resume || !due.is_empty() {
                *next = Next::StopStrays { due, resume };
                return Ok(None);
            }
            let at_risk = analysis.attribution.runs.iter().filter(|run| {
                let is_going = analysis.allocation_of(run).is_some_and(|it| self.scope.covers(it));
                is_going && cgroup_kill::of_run(&analysis, run).is_some()
            });
            let new: Vec<_> =
                at_risk.map(|run| run.id.clone()).filter(|id| !self.judged.contains(id)).collect();
            if !new.is_empty() {
                *next = Next::Judge(new);
                return Ok(None);
            }
        }
        *next = if now.is_blocked { Next::Unblock } else { Next::Finish };
        let measure = self.time_left().filter(|left| !left.is_zero()).map(Measure::DeadlineIn);
        let left = count(self.open.len(), "allocation");
        let wait = now.waits.first().filter(|_| !(now.is_blocked && self.work.request.reap));
        Ok(wait.map(|wait| Progress { step: format!("{left} left, waiting for {wait}"), measure }))
    }
}

/// Why a wait has ended.
enum Next {
    /// Nomad is about to kill these. With `resume`, the system jobs then join the drain.
    StopStrays {
        due: Vec<AtRisk>,
        resume: bool,
    },
    /// These runs look like new strays that Nomad would kill.
    Judge(Vec<RunId>),
    /// A stray keeps an allocation from stopping.
    Unblock,
    Finish,
}
