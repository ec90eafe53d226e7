//! What is left of a node's work during a drain, and what to do about the strays among it.

use std::collections::BTreeSet;

use super::DrainRequest;
use crate::attribute::{Analysis, Run};
use crate::diagnose::{Options, why_not_drained};
use crate::model::text::{count, list};
use crate::model::{self, AllocId};
use crate::remedy::{Abort, Ending, Execution, ProcessSummary, Reap, Refusal, Selection, reap};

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
#[derive(Default)]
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
    let mut state = State::default();
    let Some(node) = observation.node.as_ref().filter(|_| observation.is_local()) else {
        let why = observation.error.as_ref().map_or("the node cannot be seen", |it| &it.message);
        state.waits.push(why.to_owned());
        return state;
    };
    let runs: Vec<_> = runs_left(analysis, scope).collect();
    let is_due = scope.deadline.is_some_and(|deadline| deadline <= observation.taken);
    for allocation in observation.listed().iter().filter(|it| scope.covers(it)) {
        let model::Allocation { id, name, .. } = allocation;
        let its = || runs.iter().filter(|run| run.task.as_ref().is_some_and(|it| it.alloc == *id));
        let alive: Vec<_> =
            its().filter(|run| !run.is_stray()).flat_map(|run| run.pids()).collect();
        if allocation.client_status.is_finished() && alive.is_empty() {
            continue;
        }
        state.open.insert((name.clone(), id.clone()));
        let is_wanted = allocation.is_wanted();
        if is_wanted && is_due {
            state.waits.push(format!("{name}: it is about to be told to stop"));
        } else if !is_wanted && its().any(|run| run.blocks_its_slot()) {
            state.is_blocked = true;
        } else if is_wanted || alive.is_empty() {
            state.waits.push(format!("{name}: {}", why_not_drained(observation, allocation)));
        } else {
            state.waits.insert(0, format!("{name}: still stopping, pid {}", list(alive)));
        }
    }
    for run in runs.iter().filter(|run| !run.is_stray() && analysis.allocation_of(run).is_none()) {
        state.waits.push(format!(
            "{}: still running, pid {}",
            analysis.name(run),
            list(run.pids())
        ));
    }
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
            false => Err(Abort(Ending::Unverified, Refusal::blind(&report).problem)),
        };
    }
    let mut hint = "end them with `opsctl drain --reap`, or see `opsctl doctor`".to_owned();
    let mut has_reaped = false;
    for run in strays.iter().filter(|_| drain.reap) {
        let Some(pid) = run.pids().next() else { continue };
        match Reap::of(Selection::Pid(pid)).plan(&report) {
            Ok(plan) => {
                execution.entry.record(&plan)?;
                reap::apply(plan.victims(), execution).await?;
                has_reaped = true;
            }
            Err(refusal) => hint = format!("{}; {}", refusal.problem.message, refusal.problem.hint),
        }
    }
    if has_reaped {
        return Ok(true);
    }
    let survivors = strays.iter().flat_map(|run| analysis.processes(run));
    execution.outcome.survivors.extend(ProcessSummary::of(analysis, survivors));
    let names =
        list(strays.iter().map(|run| format!("{} ({})", analysis.name(run), run.supervision)));
    let message = format!("the drain cannot end {}: {names}", count(strays.len(), "stray run"));
    Err(Abort::new(Ending::Survived, message, hint))
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::stage::Stage;

    #[test]
    fn at_the_deadline_a_service_no_longer_waits_for_replacements() {
        let mut stage = Stage::new();
        stage.run(20);
        stage.0.node = Some(model::Node::default());
        let analysis = stage.report().analysis;
        let wait = |deadline| {
            state(&analysis, &model::Drain { deadline, ignore_system_jobs: false }).waits.remove(0)
        };
        assert!(wait(None).ends_with("not been told to stop yet"));
        assert!(wait(Some(analysis.observation.taken)).ends_with("about to be told to stop"));
    }
}
