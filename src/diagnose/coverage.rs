//! What a report has not checked, and why.

use std::collections::{BTreeMap, BTreeSet};

use super::draft::pids;
use super::{down, engine_down, plugin};
use crate::attribute::{Analysis, Supervision};
use crate::model::text::{count, list, span};
use crate::model::{Observation, Platform, Unchecked, Unlisted};

pub(super) fn unchecked(analysis: &Analysis) -> Vec<Unchecked> {
    let mut entries = analysis.observation.unchecked.clone();
    entries.extend(out_of_touch(analysis));
    entries.extend(hidden_allocations(analysis));
    entries.extend(without_agent(analysis));
    entries.extend(engine_down::unchecked(analysis));
    entries.extend(other_drivers(analysis));
    entries.extend(untraceable(analysis));
    entries.extend(down::undecided(&analysis.observation));
    entries
}

/// The processes that could not be read or placed. One that starts or exits while it is read shows
/// only part of its facts, so these must be confirmed like any suspicion.
pub(super) fn doubts(analysis: &Analysis) -> Vec<Unchecked> {
    let processes = unreadable(analysis).into_iter().chain(unattributed(analysis));
    processes.chain(plugin::silent(analysis)).collect()
}

fn out_of_touch(analysis: &Analysis) -> Option<Unchecked> {
    let silence = span(analysis.observation.agent.as_ref()?.out_of_touch?);
    let reason = format!("the agent has not reached its servers for {silence}");
    Some(Unchecked::gap("what the scheduler wants now", reason))
}

fn hidden_allocations(analysis: &Analysis) -> Vec<Unchecked> {
    let unknown = analysis.observation.unlisted.iter().filter_map(|(id, status)| match status {
        Unlisted::Unknown(reason) => {
            Some(Unchecked::gap(format!("allocation {}", id.short()), reason))
        }
        Unlisted::Gone | Unlisted::Elsewhere(_) => None,
    });
    unknown.collect()
}

/// Without an executor's sockets there is no telling whether the agent holds it.
fn unreadable(analysis: &Analysis) -> Option<Unchecked> {
    let executors =
        analysis.attribution.runs.iter().filter_map(|run| analysis.process(run.executor?));
    let hidden = executors.filter(|it| it.holdings.is_none());
    let hidden: Vec<_> = hidden.map(|it| it.pid()).collect();
    (analysis.observation.is_local() && !hidden.is_empty()).then(|| {
        Unchecked::gap(
            format!("the open files of {}", pids(hidden)),
            format!(
                "the kernel refused; run as {}",
                analysis.observation.host.platform.superuser()
            ),
        )
    })
}

fn unattributed(analysis: &Analysis) -> Vec<Unchecked> {
    let unproven = analysis.attribution.unproven.iter().map(|(task, pid)| {
        let lack = match analysis.observation.host.platform {
            Platform::Linux => "that task has neither a cgroup nor logs to prove it by",
            Platform::Windows => "what Windows shows of it does not prove it",
        };
        let (alloc, task) = (task.alloc.short(), &task.name);
        let reason = format!("it looks like an orphan of {alloc}/{task}, but {lack}");
        Unchecked::gap(analysis.describe(*pid), reason)
    });
    let lacks_records = analysis.observation.drivers.iter().any(|it| it.runs.is_none());
    let disputed =
        Some(&analysis.attribution.disputed).filter(|it| !it.is_empty()).map(|disputed| {
            if lacks_records {
                let reason = "without the driver's records nothing proves whose they are, so opsctl will not end them";
                return Unchecked::gap(pids(disputed.iter().copied()), reason);
            }
            let reason =
                "they look like a task's processes, but nothing proves that this agent started them, so opsctl will not end them. This happens when the data folder is moved, another agent is down, or a person renames or starts a task's container. Check them with `opsctl explain`, and end them by hand";
            Unchecked::gap(pids(disputed.iter().copied()), reason)
        });
    unproven.chain(disputed).collect()
}

fn without_agent(analysis: &Analysis) -> Option<Unchecked> {
    let runs = analysis
        .attribution
        .runs
        .iter()
        .filter(|run| run.supervision == Supervision::Supervised)
        .count();
    let Observation { agent, node, address, .. } = &*analysis.observation;
    (agent.is_none() && node.is_none() && runs > 0).then(|| {
        let reason = match address {
            None => "no agent was chosen",
            Some(_) => "the agent does not answer. Tasks normally outlive it, unless it exited during a drain: \
                      pass --server ADDRESS to ask the servers",
        };
        Unchecked::gap(format!("whether the agent still wants {}", count(runs, "run")), reason)
    })
}

fn other_drivers(analysis: &Analysis) -> impl Iterator<Item = Unchecked> {
    let reason = "only what the API says of them is checked, and not their processes";
    tasks_of_other_drivers(analysis).map(move |tasks| Unchecked::note(tasks, reason))
}

/// `2 tasks of the lxc driver`, for each driver whose processes are not understood.
pub(super) fn tasks_of_other_drivers(analysis: &Analysis) -> impl Iterator<Item = String> {
    let observation = &analysis.observation;
    let mut by_driver: BTreeMap<&str, usize> = BTreeMap::new();
    let live = observation.listed().iter().filter(|it| !it.client_status.is_finished());
    let tasks = live.flat_map(|allocation| &allocation.tasks);
    for task in tasks.filter(|task| task.is_defined() && !observation.can_check(task)) {
        *by_driver.entry(&task.driver).or_default() += 1;
    }
    let describe = |(driver, tasks)| format!("{} of the {driver} driver", count(tasks, "task"));
    by_driver.into_iter().map(describe)
}

fn untraceable(analysis: &Analysis) -> impl Iterator<Item = Unchecked> {
    analysis.untraceable().map(|(tasks, reason)| {
        let tasks: BTreeSet<_> = tasks.into_iter().collect();
        Unchecked::note(format!("hidden daemons of {}", list(tasks)), reason)
    })
}
