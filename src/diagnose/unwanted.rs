//! A supervised run that nothing accounts for: its allocation is lost, finished or gone.

use std::time::Duration;

use super::down::Group;
use super::draft::pids;
use super::phase::{self, Phase};
use crate::attribute::{Analysis, Run, Supervision};
use crate::model::{Allocation, ClientStatus, Code, Finding, Severity};

/// Nomad's default cap on kill timeouts.
const MAX_KILL_TIMEOUT: Duration = Duration::from_secs(30);

/// `others` are the findings of the other checks, which say more about the runs that they name.
pub(super) fn check(
    analysis: &Analysis,
    pending_after: Duration,
    others: &[Finding],
) -> Vec<Finding> {
    let is_named = |run: &Run| {
        let mut about =
            others.iter().filter(|it| matches!(it.code, Code::OverCount | Code::DrainIncomplete));
        about.any(|it| run.pids().any(|pid| it.pids.contains(&pid)))
    };
    let runs = analysis.attribution.runs.iter();
    runs.filter(|run| run.supervision == Supervision::Supervised && !run.members.is_empty())
        .filter_map(|run| Some((run, why_unwanted(analysis, run, pending_after)?)))
        .filter(|(run, _)| !is_named(run))
        .map(|(run, why)| finding(analysis, run, why))
        .collect()
}

fn why_unwanted(analysis: &Analysis, run: &Run, pending_after: Duration) -> Option<String> {
    let (observation, id) = (&analysis.observation, &run.task.as_ref()?.alloc);
    let Some(allocation) = analysis.allocation(id) else {
        let is_forgotten = analysis.is_gone(id) && !is_being_purged(analysis, run, pending_after);
        return is_forgotten.then(|| "the servers know of no such allocation".to_owned());
    };
    if observation.node.as_ref().is_some_and(|node| node.id != allocation.node_id) {
        // While the agent is down, this may be the run of a second agent on this host.
        let why = format!("its allocation belongs to node {}", allocation.node_id.short());
        return observation.agent.is_some().then_some(why);
    }
    let is_over = allocation.client_status.is_finished()
        && matches!(phase::of(analysis, allocation), Phase::Settled);
    is_over.then(|| format!("its allocation is {}", allocation.client_status))
}

/// A purge deletes the allocation at once, and its tasks still have their kill timeouts.
fn is_being_purged(analysis: &Analysis, run: &Run, pending_after: Duration) -> bool {
    let observation = &analysis.observation;
    let job = analysis.task_variable(run, "NOMAD_NAMESPACE").zip(analysis.job(run));
    let stopped = job.and_then(|(namespace, id)| observation.job(namespace, id)?.stopped_at);
    let cap = observation.agent.as_ref().and_then(|it| it.max_kill_timeout);
    let allowed = cap.unwrap_or(MAX_KILL_TIMEOUT).saturating_add(pending_after);
    stopped.is_some_and(|time| observation.since(time) <= allowed)
}

/// The allocation that the servers say is running in place of this run's.
fn running_replacement<'a>(analysis: &'a Analysis, run: &Run) -> Option<&'a Allocation> {
    let old = analysis.allocation_of(run)?;
    let is_newer = |it: &&Allocation| it.is_wanted() && it.created > old.created;
    let history = Group::of(&analysis.observation, old).history(old);
    history.into_iter().filter(is_newer).find(|it| it.client_status == ClientStatus::Running)
}

/// Whether an operator may end it by its finding's id. An agent that is down or cut off cannot
/// confirm that the run is over, so then the servers must name a running replacement.
pub(crate) fn may_be_ended(analysis: &Analysis, run: &Run) -> bool {
    let observation = &analysis.observation;
    let lost = analysis.allocation_of(run).filter(|it| it.client_status == ClientStatus::Lost);
    // With no agent to vouch for the executor, it must have a file of this allocation open.
    let executor = run.executor.and_then(|pid| analysis.process(pid)?.holdings.as_ref());
    let is_tied = |it: &Allocation| {
        let mut files = executor.iter().flat_map(|holdings| &holdings.task_files);
        // A container is one of its runs only by mounts from its folder.
        observation.is_local()
            || run.container.is_some()
            || files.any(|path| path.contains(it.id.as_str()))
    };
    let is_replaced = lost.is_some_and(is_tied) && running_replacement(analysis, run).is_some();
    run.supervision == Supervision::Supervised
        && why_unwanted(analysis, run, Duration::ZERO).is_some()
        && ((observation.is_local() && observation.is_agent_in_touch()) || is_replaced)
}

fn finding<'a>(analysis: &'a Analysis, run: &'a Run, why: String) -> Finding {
    let observation = &analysis.observation;
    let (allocation, elsewhere) = (analysis.allocation_of(run), running_replacement(analysis, run));
    let runs_twice = elsewhere.is_some() || analysis.replacement(run).is_some();
    let summary = format!("{} runs on, but {why}: {}", analysis.name(run), pids(run.pids()));
    let finding = Finding::of_run(Code::Unwanted, analysis, run, summary)
        .seen(elsewhere.map(|it| {
            format!("its replacement {} is running on node {}", it.id.short(), it.node_id.short())
        }))
        .seen(analysis.replacement(run).map(|_| analysis.agents_view(run)));
    let severity = if runs_twice { Severity::Critical } else { Severity::Warning };
    let finding = Finding { severity, began: allocation.map(|it| it.modified), ..finding };
    let finding = match (&observation.agent, allocation) {
        (None, _) => finding
            .caused_by("the agent is down, so nobody has stopped it")
            .seen(["start the agent again: it stops the run".to_owned()]),
        _ if !observation.is_agent_in_touch() => finding
            .caused_by("the agent is cut off from its servers")
            .seen(["once the agent reaches its servers again, it stops the run".to_owned()]),
        (_, None) => finding.caused_by("the agent missed the deletion of its allocation").seen([
            "servers that were restored from an old backup do not know healthy work either, so only this finding's id ends it".to_owned(),
            "the agent may start it again, by its restart policy, until the agent is restarted or another allocation here changes".to_owned(),
        ]),
        (_, Some(_)) => finding.caused_by("the agent has not stopped it"),
    };
    match (may_be_ended(analysis, run), &observation.server) {
        (true, None) => finding,
        (true, Some(server)) => {
            let id = finding.id.clone();
            finding.then(&["reap", id.as_str(), "--server", server])
        }
        (false, _) => finding
            .seen([
                "no replacement is known to run, so it may be the only copy that serves".to_owned()
            ])
            .then_explain(run.main.or(run.pids().next()).unwrap_or_default()),
    }
}
