//! What a person must do before the repair that a finding advises can work.
//!
//! A `next` that is bound to fail costs time in an outage, so it gives way to advice.

use super::frozen::{freezer, resume, thaw};
use super::plugin;
use crate::attribute::{Analysis, Run};
use crate::model::{Code, Finding, Process, TaskRef};

pub(super) fn advise(analysis: &Analysis, mut finding: Finding) -> Finding {
    let Some(advice) = obstacle(analysis, &finding) else { return finding };
    if !finding.evidence.contains(&advice) {
        finding.evidence.push(advice);
    }
    match finding.pids.first() {
        Some(&pid) => finding.then_explain(pid),
        None => finding.then(&["doctor"]),
    }
}

fn obstacle(analysis: &Analysis, finding: &Finding) -> Option<String> {
    let observation = &analysis.observation;
    let words: Vec<_> = finding.next.iter().map(String::as_str).collect();
    let command = match words[..] {
        [_, verb @ ("reap" | "adopt"), ..] => verb,
        [_, "alloc", "restart", ..] => "alloc restart",
        [_, "alloc", "stop", ..] => "alloc stop",
        _ => return None,
    };
    let run = finding.run.as_ref().and_then(|id| analysis.attribution.run(id));
    // A frozen process cannot stop in good order, and on cgroups v1 it outlasts SIGKILL too. opsctl
    // changes no cgroup that is not its own.
    if let Some(control) = frozen(analysis, finding, run, command).and_then(Process::frozen_by) {
        return Some(thaw(control));
    }
    if let Some(helper) = awaited(analysis, finding, run, command).find(|it| it.is_frozen()) {
        return Some(helper.frozen_by().map_or_else(|| resume(analysis, helper), thaw));
    }
    let first = match run {
        // That check has already made sure that its advice works.
        _ if finding.code == Code::Unwanted && !lacks_engine(analysis, finding, run) => {
            return None;
        }
        _ if observation.agent.is_none() => "start the agent again",
        _ if lacks_engine(analysis, finding, run) => "bring the container engine back",
        Some(run) if !analysis.is_judged(run) && observation.allocations.is_none() => {
            "bring the servers back"
        }
        _ => return None,
    };
    Some(format!("{first}: until then, `opsctl {command}` cannot act safely"))
}

/// A process that the command would have to end, and that may be in a frozen cgroup.
fn frozen<'a>(
    analysis: &'a Analysis,
    finding: &Finding,
    run: Option<&'a Run>,
    command: &str,
) -> Option<&'a Process> {
    let of_run = run.and_then(|run| freezer(analysis, run));
    match command {
        "adopt" => None,
        "alloc stop" => {
            let allocation = analysis.allocation(finding.alloc_id.as_ref()?)?;
            analysis.runs_in(allocation).find_map(|run| freezer(analysis, run))
        }
        _ if run.is_some() => of_run,
        _ => analysis.process(*finding.pids.first()?),
    }
}

/// The helpers that a stop waits for: Docker for a container's proxies, and Nomad for the loggers
/// and for our driver's plugin.
fn awaited<'a>(
    analysis: &'a Analysis,
    finding: &Finding,
    run: Option<&'a Run>,
    command: &str,
) -> impl Iterator<Item = &'a Process> {
    let (runs, loggers) = (&analysis.attribution.runs, &analysis.attribution.logmons);
    let is_stopped = |task: &Option<TaskRef>| {
        task.as_ref().is_some_and(|task| match command {
            "alloc stop" => finding.alloc_id.as_ref() == Some(&task.alloc),
            "alloc restart" => run.is_some_and(|run| run.task.as_ref() == Some(task)),
            _ => false,
        })
    };
    let runs = runs.iter().filter(|it| is_stopped(&it.task));
    let plugins = runs.clone().filter_map(|it| plugin::frozen_for(analysis, it)).map(Process::pid);
    let proxies = runs.chain(run).filter_map(|it| it.container.as_ref()).flat_map(|it| &it.proxies);
    let loggers = loggers.iter().filter(|it| is_stopped(&it.task)).map(|it| it.pid);
    let pids: Vec<_> = proxies.map(|(_, pid)| *pid).chain(loggers).chain(plugins).collect();
    pids.into_iter().filter_map(|pid| analysis.process(pid))
}

fn lacks_engine(analysis: &Analysis, finding: &Finding, run: Option<&Run>) -> bool {
    let allocation = finding.alloc_id.as_ref().and_then(|id| analysis.allocation(id));
    let task = allocation.zip(finding.task.as_ref()).and_then(|(it, name)| it.task(name));
    let kind = match run {
        Some(run) => run.container.as_ref().map(|container| container.engine),
        None if finding.code == Code::LeakedHelper => None,
        None => task.and_then(|task| task.engine()),
    };
    kind.and_then(|it| analysis.observation.engine(it)).is_some_and(|it| it.containers().is_none())
}
