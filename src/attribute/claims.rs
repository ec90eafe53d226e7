//! Which allocations and cgroups this agent and its rivals are seen to have.
//!
//! Agents on one host share a cgroup parent, so a cgroup alone cannot tell whose a process is. The
//! executors, logmons and open logs around it can.

use std::collections::{HashMap, HashSet};

use super::evidence::Owner;
use super::scope::Scope;
use super::workload::is_agent;
use crate::model::{AllocId, Namespaces, Process, TaskRef};

#[derive(Default)]
pub(super) struct Claims<'a> {
    by_allocation: HashMap<AllocId, Owner>,
    by_cgroup: HashMap<&'a str, Owner>,
    /// The cgroups of this agent's supervised runs. `None`: several tasks share it.
    pub supervised_cgroups: HashMap<&'a str, Option<TaskRef>>,
    /// Where other agents, or their helpers, run. `None` stands for one whose place is not known.
    pub rivals: HashSet<Option<Namespaces>>,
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
        let join = |known: &mut Owner| *known = agreed(*known, owner);
        if let Some(task) = task {
            self.by_allocation.entry(task.alloc.clone()).and_modify(join).or_insert(owner);
        }
        for path in &process.cgroups {
            self.by_cgroup.entry(path).and_modify(join).or_insert(owner);
        }
    }

    /// `None`: nobody claims either.
    pub(super) fn owner(&self, allocation: Option<&AllocId>, cgroup: &str) -> Option<Owner> {
        let by_allocation = allocation.and_then(|id| self.by_allocation.get(id));
        by_allocation.into_iter().chain(self.by_cgroup.get(cgroup)).copied().reduce(agreed)
    }
}

fn agreed(one: Owner, other: Owner) -> Owner {
    if one == other { one } else { Owner::Unknown }
}

/// Other agents of the same kind that may run tasks. One whose program has another name is known by
/// its lock on a state file of the same name.
fn rival_agents<'a>(scope: &Scope<'a>) -> impl Iterator<Item = &'a Process> {
    let locks =
        |process: &'a Process| process.locks().iter().filter_map(|it| it.path.rsplit('/').next());
    let ours = scope.agent;
    scope.trusted().filter(|it| is_agent(it)).filter(move |other| {
        let holds = |file| locks(other).any(|it| it == file);
        let is_only_a_server = holds("raft.db") && !holds("state.db");
        let is_alike = |ours: &'a Process| other.name == ours.name || locks(ours).any(holds);
        ours.is_some_and(|ours| other.pid() != ours.pid() && is_alike(ours)) && !is_only_a_server
    })
}
