//! Nomad's collector of dangling containers: when it will remove one, and whom it harms.
//!
//! It removes, with SIGKILL, every running container that has Nomad's label and that its own agent
//! does not track. That includes a person's, and those of another client on the same engine.

use std::collections::BTreeMap;
use std::time::Duration;

use crate::attribute::{Analysis, ForeignContainer, Run};
use crate::model::text::{count, list, span};
use crate::model::{Code, Collector, EngineKind, Finding, Pid, Severity};

pub(super) fn check(analysis: &Analysis) -> Vec<Finding> {
    let mut by_client: BTreeMap<_, Vec<_>> = BTreeMap::new();
    let mut findings = Vec::new();
    let foreign = analysis.attribution.foreign_containers.iter();
    for foreign in foreign.filter(|it| it.container.engine.has_collector()) {
        match &foreign.other_client {
            Some(folder) => by_client.entry(folder).or_default().push(foreign),
            None => findings.push(labelled(analysis, foreign)),
        }
    }
    findings.extend(by_client.iter().map(|(folder, theirs)| shared(analysis, folder, theirs)));
    findings.retain(|_| analysis.observation.is_local());
    findings
}

fn collector(analysis: &Analysis) -> Option<Collector> {
    analysis.observation.engine_settings(EngineKind::Docker)?.collector
}

fn agent_age(analysis: &Analysis) -> Duration {
    analysis.observation.agent_process().map(|it| analysis.age(it.pid)).unwrap_or_default()
}

/// How long until the first pass that finds a container of this age old enough. The passes count
/// from the agent's start.
fn time_to_pass(collector: Collector, agent_age: Duration, age: Duration) -> Duration {
    let Collector { period, grace } = collector;
    let (first, ripe) = (period.max(grace), agent_age.saturating_add(grace.saturating_sub(age)));
    let passes = ripe.saturating_sub(first).as_millis().div_ceil(period.as_millis().max(1));
    let later = period.saturating_mul(passes.try_into().unwrap_or(u32::MAX));
    first.saturating_add(later).saturating_sub(agent_age)
}

fn removal(analysis: &Analysis, first: Option<Pid>) -> String {
    let Some(collector) = collector(analysis) else {
        return "Nomad will not remove it: its collector of dangling containers is off".to_owned();
    };
    let age = first.map(|pid| analysis.age(pid)).unwrap_or_default();
    let left = span(time_to_pass(collector, agent_age(analysis), age));
    format!("Nomad's collector of dangling containers will remove it in about {left}, with SIGKILL")
}

/// What Nomad will do about a stray container if nobody else does anything.
pub(super) fn outlook(analysis: &Analysis, run: &Run) -> Option<String> {
    let engine = run.container.as_ref()?.engine;
    if !engine.has_collector() {
        return Some(format!("Nomad will not remove it: it collects no containers of {engine}"));
    }
    // The driver goes on tracking a container that it has held since the agent started.
    let since_start = |time| analysis.observation.since(time) < agent_age(analysis);
    let events = run.task.as_ref().and_then(|task| analysis.status(task)).map(|it| &it.events);
    let saw_it_end =
        events.into_iter().flatten().any(|it| it.kind == "Terminated" && since_start(it.time));
    let is_tracked = saw_it_end || analysis.observation.host.since(run.began) < agent_age(analysis);
    Some(match collector(analysis) {
        Some(_) if is_tracked => {
            "Nomad's collector of dangling containers skips it until the agent restarts".to_owned()
        }
        _ => removal(analysis, run.main),
    })
}

fn labelled(analysis: &Analysis, foreign: &ForeignContainer) -> Finding {
    let ForeignContainer { container, pids, .. } = foreign;
    let summary = format!("{container} has Nomad's label, but is no client's task");
    Finding::new(Code::ForeignContainer, Severity::Info, container.id.as_str(), summary)
        .with_pids(pids.iter().copied())
        .caused_by("a person has started it, as from an image of a task's container, or renamed it")
        .seen([removal(analysis, pids.first().copied()), "opsctl will not end it".to_owned()])
        .then(&["explain", "--container", container.id.short()])
}

fn shared(analysis: &Analysis, folder: &str, theirs: &[&ForeignContainer]) -> Finding {
    let containers = count(theirs.len(), "container");
    let summary =
        format!("another client, with its allocations in {folder}, has {containers} here");
    let (severity, harm) = match collector(analysis) {
        Some(_) => (Severity::Warning, "this agent's collector removes them, again and again"),
        None => (Severity::Info, "this agent's collector is off, and spares them"),
    };
    Finding::new(Code::SharedEngine, severity, folder, summary)
        .with_pids(theirs.iter().flat_map(|it| &it.pids).copied())
        .caused_by("two clients use one Docker engine")
        .seen([
            format!("they are {}", list(theirs.iter().map(|it| &it.container))),
            harm.to_owned(),
            "unless it is off, the other client's collector removes this agent's containers".into(),
            "give each client its own engine, or set `gc { dangling_containers { enabled = false } }` \
             in the docker plugin of both"
                .to_owned(),
        ])
        .then(&["doctor"])
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_container_goes_at_the_first_pass_after_its_grace() {
        let seconds = Duration::from_secs;
        let left = |period, grace, agent, age| {
            let collector = Collector { period: seconds(period), grace: seconds(grace) };
            time_to_pass(collector, seconds(agent), seconds(age)).as_secs()
        };
        assert_eq!(left(300, 300, 10, 1000), 290);
        assert_eq!(left(60, 300, 10, 1000), 290);
        assert_eq!(left(300, 300, 700, 1000), 200);
        assert_eq!(left(300, 300, 700, 10), 500);
        assert_eq!(left(0, 0, 700, 10), 0);
    }
}
