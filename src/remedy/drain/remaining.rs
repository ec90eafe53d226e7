//! What is left of a node's work during a drain, and what to do about the strays among it.

use std::collections::BTreeSet;

use super::DrainRequest;
use crate::attribute::{Analysis, Run};
use crate::diagnose::Options;
use crate::model::text::{count, list};
use crate::model::{self, AllocId, Problem};
use crate::remedy::plan::Work;
use crate::remedy::{Abort, Action, Ending, Execution, ProcessSummary, Reap, Selection, reap};

/// The runs with a live process that this drain is to end.
pub(super) fn runs_left<'a>(
    analysis: &'a Analysis,
    scope: &model::Drain,
) -> impl Iterator<Item = &'a Run> {
    let stays =
        |run| analysis.allocation_of(run).is_some_and(|it| it.is_wanted() && !scope.covers(it));
    analysis.attribution.runs.iter().filter(move |run| !run.members.is_empty() && !stays(run))
}

pub(super) fn strays<'a>(
    analysis: &'a Analysis,
    scope: &model::Drain,
) -> impl Iterator<Item = &'a Run> {
    runs_left(analysis, scope).filter(|run| run.is_stray())
}

/// What one observation says of the drain.
pub(super) struct State {
    /// What the agent is still working on, the most useful first.
    pub(super) waits: Vec<String>,
    /// The allocations that are unfinished, or still have a supervised process.
    pub(super) open: BTreeSet<(String, AllocId)>,
    /// A stray stands in the way of an allocation that has been told to stop.
    pub(super) is_blocked: bool,
}

pub(super) fn state(analysis: &Analysis, scope: &model::Drain) -> State {
    let observation = &analysis.observation;
    let mut state = State { waits: Vec::new(), open: BTreeSet::new(), is_blocked: false };
    let Some(node) = observation.node.as_ref().filter(|_| observation.is_local()) else {
        state.waits.push(
            observation
                .error
                .as_ref()
                .map_or("the node cannot be seen".to_owned(), Problem::to_string),
        );
        return state;
    };
    let runs: Vec<_> = runs_left(analysis, scope).collect();
    for allocation in observation.listed().iter().filter(|it| scope.covers(it)) {
        let its = || {
            runs.iter()
                .filter(|run| run.task.as_ref().is_some_and(|task| task.alloc == allocation.id))
        };
        let alive: Vec<_> =
            its().filter(|run| !run.is_stray()).flat_map(|run| run.pids()).collect();
        if allocation.client_status.is_finished() && alive.is_empty() {
            continue;
        }
        state.open.insert((allocation.name.clone(), allocation.id.clone()));
        match its().find(|run| run.blocks_its_slot()).filter(|_| !allocation.is_wanted()) {
            Some(_) => state.is_blocked = true,
            None if allocation.is_wanted() || alive.is_empty() => {
                state.waits.push(format!("{}: {}", allocation.name, allocation.why_not_drained()));
            }
            None => state
                .waits
                .insert(0, format!("{}: still stopping, pid {}", allocation.name, list(alive))),
        }
    }
    let unlisted =
        runs.iter().filter(|run| !run.is_stray() && analysis.allocation_of(run).is_none());
    state.waits.extend(
        unlisted
            .map(|run| format!("{}: still running, pid {}", analysis.name(run), list(run.pids()))),
    );
    if node.drain.is_some() && state.waits.is_empty() && !state.is_blocked {
        state.waits.push("the servers to call the drain complete".to_owned());
    }
    state
}

/// Reaps the remaining strays if that was asked for, and otherwise fails for them. Returns whether
/// it has reaped any.
pub(super) async fn deal_with_strays(
    drain: &DrainRequest,
    scope: &model::Drain,
    execution: &mut Execution<'_>,
) -> Result<bool, Abort> {
    (execution.progress)("looking for strays".into());
    let report = execution.surveyor.survey(&Options::default()).await;
    let (analysis, observation) = (&report.analysis, report.observation());
    // One whose allocation is still wanted may be serving, so it is left until that allocation stops.
    let is_here = |it: &&model::Allocation| {
        observation.node.as_ref().is_some_and(|node| node.id == it.node_id)
    };
    let is_given_up =
        |run: &&Run| analysis.allocation_of(run).filter(is_here).is_none_or(|it| !it.is_wanted());
    let strays: Vec<_> = strays(analysis, scope).filter(is_given_up).collect();
    if strays.is_empty() {
        return match report.is_complete() {
            true => Ok(false),
            false => Err(Abort(Ending::Unverified, crate::remedy::Refusal::blind(&report).problem)),
        };
    }
    let mut hint = "end them with `opsctl drain --reap`, or see `opsctl doctor`".to_owned();
    let mut has_reaped = false;
    for run in strays.iter().filter(|_| drain.reap) {
        let Some(pid) = run.pids().next() else { continue };
        match Action::Reap(Reap { selection: Selection::Pid(pid), force: false }).plan(&report) {
            Ok(plan) => {
                execution.entry.record(&plan)?;
                if let Work::Reap(victims) = &plan.work {
                    reap::apply(victims, execution).await?;
                    has_reaped = true;
                }
            }
            Err(refusal) => hint = format!("{}; {}", refusal.problem.message, refusal.problem.hint),
        }
    }
    if has_reaped {
        return Ok(true);
    }
    let survivors = strays.iter().flat_map(|run| analysis.processes(run));
    execution
        .outcome
        .survivors
        .extend(survivors.map(|process| ProcessSummary::of(observation, process)));
    let names =
        list(strays.iter().map(|run| format!("{} ({})", analysis.name(run), run.supervision)));
    Err(Abort(
        Ending::Survived,
        Problem::new(
            format!("the drain cannot end {}: {names}", count(strays.len(), "stray run")),
            hint,
        ),
    ))
}
