//! Which allocations and cgroups this agent and its rivals are seen to have.
//!
//! Agents on one host share a cgroup parent, so a cgroup alone cannot tell whose a process is. The
//! executors, logmons and open logs around it can.

use std::collections::{HashMap, HashSet};

use super::TaskRef;
use super::evidence::Owner;
use super::scope::Scope;
use super::workload::is_agent;
use crate::model::{AllocId, Namespaces, Process};

#[derive(Default)]
pub(super) struct Claims<'a> {
    pub ours: Claimed<'a>,
    pub others: Claimed<'a>,
    /// The cgroups of this agent's supervised runs. `None`: several tasks share it.
    pub supervised_cgroups: HashMap<&'a str, Option<TaskRef>>,
    /// Where other agents, or their helpers, run. `None` stands for one whose place is not known.
    pub rivals: HashSet<Option<Namespaces>>,
}

#[derive(Default)]
pub(super) struct Claimed<'a> {
    allocations: HashSet<AllocId>,
    cgroups: HashSet<&'a str>,
}

impl Claimed<'_> {
    pub(super) fn cover(&self, allocation: Option<&AllocId>, cgroup: &str) -> bool {
        allocation.is_some_and(|id| self.allocations.contains(id)) || self.cgroups.contains(cgroup)
    }
}

impl<'a> Claims<'a> {
    pub(super) fn of(scope: &Scope<'a>) -> Self {
        let mut claims = Self::default();
        let executors = scope.executors.iter().filter_map(|(&pid, executor)| {
            Some((scope.tree.get(pid)?, executor.owner, Some(&executor.claim.task)))
        });
        let logmons = scope.logmons.iter().map(|(it, owner, task)| (*it, *owner, task.as_ref()));
        for (helper, owner, task) in executors.clone().chain(logmons) {
            claims.add(helper, owner, task);
            claims.rivals.extend((owner == Owner::Other).then_some(helper.namespaces));
        }
        for (executor, _, task) in executors.filter(|(_, owner, _)| *owner == Owner::Ours) {
            let children = scope.tree.children(executor.pid()).filter(|it| it.is_alive());
            for path in children.flat_map(|child| &child.cgroups) {
                let known = claims.supervised_cgroups.entry(path).or_insert_with(|| task.cloned());
                known.take_if(|known| Some(&*known) != task);
            }
        }
        for process in scope.alive().filter(|it| !scope.tree.is_led_by_another(it)) {
            for evidence in scope.output_evidence(process) {
                claims.add(process, evidence.owner, evidence.task.as_ref());
            }
        }
        claims.rivals.extend(rival_agents(scope).map(|agent| agent.namespaces));
        claims
    }

    fn add(&mut self, process: &'a Process, owner: Owner, task: Option<&TaskRef>) {
        let claimed = match owner {
            Owner::Ours => &mut self.ours,
            // In doubt it counts against this agent, so that it can make no victim.
            Owner::Unknown | Owner::Other => &mut self.others,
        };
        claimed.allocations.extend(task.map(|task| task.alloc.clone()));
        claimed.cgroups.extend(process.cgroups.iter().map(String::as_str));
    }
}

/// Other processes of the agent's program that may run tasks.
fn rival_agents<'a>(scope: &Scope<'a>) -> impl Iterator<Item = &'a Process> {
    let ours = scope.agent;
    scope.alive().filter(move |other| {
        let holds = |file: &str| other.locks().iter().any(|lock| lock.path.ends_with(file));
        let is_only_a_server = holds("/raft.db") && !holds("/state.db");
        ours.is_some_and(|ours| other.pid() != ours.pid() && other.name == ours.name)
            && is_agent(other)
            && !is_only_a_server
    })
}
