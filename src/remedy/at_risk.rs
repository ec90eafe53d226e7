//! Strays that Nomad would kill as a side effect of a stop, a restart or a drain.
//!
//! Nomad uses SIGKILL, which costs a database its clean shutdown. So those actions first stop such
//! strays as `reap` would, with all of its checks.

use std::time::Duration;

use super::reap::{self, describe};
use super::{Abort, Ending, Execution, Plan, Reap, Selection};
use crate::attribute::{Analysis, Run};
use crate::client::ClientError;
use crate::diagnose::Report;
use crate::diagnose::cgroup_kill::{self, KillPoint};
use crate::diagnose::last_copy::is_only_serving_copy;
use crate::model::termination::Termination;
use crate::model::text::list;
use crate::model::{AllocId, Pid, RunId, TaskRef};

/// A stray that opsctl stops before Nomad can kill it.
#[derive(Clone, Debug)]
pub(super) struct AtRisk {
    pub(super) allocation: AllocId,
    pub(super) run: RunId,
    /// The plan of `reap` for it.
    pub(super) reap: Plan,
}

/// What one action puts at risk.
#[derive(Default)]
pub(super) struct Risks {
    pub(super) stoppable: Vec<AtRisk>,
    /// Every run that Nomad would kill, whether opsctl can stop it first or not.
    runs: Vec<RunId>,
    pub(super) warnings: Vec<String>,
}

impl Risks {
    /// `is_reached` says whether the action brings a task to the point at which Nomad kills.
    pub(super) fn find(report: &Report, is_reached: impl Fn(&TaskRef, KillPoint) -> bool) -> Self {
        let (analysis, mut risks) = (&report.analysis, Self::default());
        for run in &analysis.attribution.runs {
            let Some((task, pid)) = run.task.as_ref().zip(run.pids().next()) else { continue };
            let name = || describe(analysis, run);
            if cgroup_kill::is_unknown(analysis, run) && is_reached(task, KillPoint::AllocationEnds)
            {
                risks.runs.push(run.id.clone());
                risks.warnings.push(format!(
                    "Nomad may kill {} with SIGKILL. To stop it in good order first, opsctl needs \
                     a token that can read the agent, the node and the job",
                    name()
                ));
                continue;
            }
            if !cgroup_kill::of_run(analysis, run).is_some_and(|point| is_reached(task, point)) {
                continue;
            }
            risks.runs.push(run.id.clone());
            let allocation = task.alloc.clone();
            match reap_plan(report, run, pid) {
                Ok(reap) => risks.stoppable.push(AtRisk { allocation, run: run.id.clone(), reap }),
                Err(why) => risks.warnings.push(format!(
                    "Nomad kills {} with SIGKILL; opsctl cannot stop it first: {why}",
                    name()
                )),
            }
            risks.warnings.extend(last_copy_warning(analysis, run));
        }
        for family in &analysis.attribution.ambiguous {
            let healthy = analysis.attribution.run(&family.healthy);
            let Some(task) = healthy.and_then(|run| run.task.as_ref()) else { continue };
            let is_killed = |pid: &Pid| {
                cgroup_kill::of_process(analysis, task, *pid).is_some_and(|it| is_reached(task, it))
            };
            let pids: Vec<_> = family.members.iter().map(|it| it.pid).filter(is_killed).collect();
            risks.warnings.extend(pids.first().map(|first| {
                format!(
                    "Nomad kills pid {} with SIGKILL. It may belong to the healthy run, so opsctl does \
                     not signal it; `opsctl reap --pid {first}` stops it in good order",
                    list(&pids)
                )
            }));
        }
        risks
    }

    pub(super) fn includes(&self, run: &Run) -> bool {
        self.runs.contains(&run.id)
    }
}

impl AtRisk {
    /// Adds the steps that stop this stray. `when` begins each, as in "first".
    pub(super) fn add_steps(&self, plan: &mut Plan, when: &str) {
        let step = |step| format!("{when}, since Nomad would kill it with its cgroup, {step}");
        plan.steps.extend(self.reap.steps.iter().map(step));
        plan.processes.extend_from_slice(&self.reap.processes);
        plan.findings.extend_from_slice(&self.reap.findings);
    }
}

/// Adds the strays of the tasks that an action stops: as first steps if Nomad would kill them, and
/// otherwise as left alone. `is_reached` says which of Nomad's cleanups the action causes.
pub(super) fn add_strays(
    plan: &mut Plan,
    report: &Report,
    is_meant: impl Fn(&TaskRef) -> bool,
    is_reached: impl Fn(KillPoint) -> bool,
) {
    let analysis = &report.analysis;
    let risks = Risks::find(report, |task, point| is_meant(task) && is_reached(point));
    risks.stoppable.iter().for_each(|stray| stray.add_steps(plan, "first"));
    let is_left = |run: &&Run| {
        run.is_stray() && !risks.includes(run) && run.task.as_ref().is_some_and(&is_meant)
    };
    for run in analysis.attribution.runs.iter().filter(is_left) {
        let outlook = match analysis.observation.kind() {
            _ if run.blocks_its_slot() => "the agent may wait for until it is reaped",
            _ if analysis.attribution.plugin_of(run).is_some() => {
                "its driver ends once it learns that the allocation has stopped"
            }
            Some(kind) if !kind.has_our_executors() => "Nomad does not end",
            _ => "the agent may not be able to end",
        };
        let name = describe(analysis, run);
        plan.left_alone.push(format!("{name}, which {outlook}: see `opsctl doctor`"));
    }
    plan.follows.extend(risks.warnings);
    plan.strays = risks.stoppable;
}

fn reap_plan(report: &Report, run: &Run, pid: Pid) -> Result<Plan, String> {
    let analysis = &report.analysis;
    let observer = analysis.process(analysis.observation.host.observer);
    if observer.is_some_and(|me| analysis.processes(run).any(|it| !me.user.may_signal(it.user))) {
        return Err("it belongs to another user; run opsctl as root".to_owned());
    }
    Reap::of(Selection::Pid(pid)).plan(report).map_err(|refusal| refusal.problem.message)
}

fn last_copy_warning(analysis: &Analysis, run: &Run) -> Option<String> {
    let (name, main) = (analysis.name(run), run.main.filter(|_| run.is_orphan())?);
    let role = match is_only_serving_copy(analysis, run) {
        true => format!("is the only serving copy of {name} on this node, which is then down"),
        false => format!("is a second copy of {name}"),
    };
    let is_eligible = analysis.observation.node.as_ref().is_some_and(|node| node.eligible);
    let undo = if is_eligible { "" } else { "make the node eligible and " };
    Some(format!(
        "pid {main} {role}; to keep it running, {undo}run `opsctl adopt --pid {main}` instead"
    ))
}

/// The longest that stopping these one after another takes.
pub(super) fn time_to_stop(strays: &[AtRisk]) -> Duration {
    let policies = strays.iter().flat_map(|it| it.reap.victims()).filter_map(|victim| victim.stop);
    policies
        .map(|it| Termination::longest(it.timeout))
        .fold(Duration::ZERO, Duration::saturating_add)
}

/// `permission` checks that Nomad will accept the request that follows, so that a refused action
/// ends nothing. It is not awaited if there is nothing to stop.
pub(super) async fn stop(
    strays: &[AtRisk],
    permission: impl Future<Output = Result<(), ClientError>>,
    execution: &mut Execution<'_>,
) -> Result<(), Abort> {
    let victims: Vec<_> = strays.iter().flat_map(|it| it.reap.victims().to_vec()).collect();
    if victims.is_empty() {
        return Ok(());
    }
    permission.await?;
    match reap::apply(&victims, execution).await {
        // The action goes on, and its own check afterwards lists what is still alive then.
        Err(Abort(Ending::Survived, problem)) => {
            execution.outcome.survivors.clear();
            execution.note(format!("{problem}, and is left to Nomad's SIGKILL"));
            Ok(())
        }
        other => other,
    }
}
