//! The allocations that an operator has asked about, and the rivals for their slots.

use std::collections::{HashMap, HashSet};

use super::evidence::Owner;
use super::family;
use super::scope::Scope;
use super::workload::{self, is_agent, is_helper, is_logmon};
use crate::model::path::undeleted;
use crate::model::{
    AllocId, AllocQuery, Allocation, ClientStatus, Observation, Pid, Process, ProcessTree,
};

pub(crate) struct Focus<'a> {
    observation: &'a Observation,
    query: &'a str,
    /// Empty if the query fits no allocation, or is the start of several ids.
    pub chosen: Vec<&'a Allocation>,
}

impl<'a> Focus<'a> {
    pub(crate) fn new(observation: &'a Observation, query: &'a str) -> Self {
        let chosen = AllocQuery(query).all(observation.listed()).unwrap_or_default();
        Self { observation, query, chosen }
    }

    /// Whether it is chosen, is the same instance as one that is, or is tied to one by an adoption.
    pub(crate) fn covers(&self, other: &Allocation) -> bool {
        let mut chosen = self.chosen.iter();
        chosen.any(|it| {
            it.is_same_instance(other) || it.keeps_orphan_of(other) || other.keeps_orphan_of(it)
        })
    }

    /// Whether the query names an allocation that is not listed. Its orphans can outlive it.
    pub(crate) fn names_unlisted(&self, id: &AllocId, job: Option<&str>) -> bool {
        let after_job = job.and_then(|job| self.query.strip_prefix(job));
        after_job.is_some_and(|rest| rest.is_empty() || rest.starts_with('.'))
            || (self.chosen.is_empty() && id.as_str().starts_with(&self.query.to_ascii_lowercase()))
    }

    /// The allocations that simply run, in other slots. Any other one may be a stray's, and a
    /// stand-in may keep anybody's process.
    pub(crate) fn unrelated(&self) -> Unrelated {
        let has_stand_in = self.chosen.iter().any(|it| !it.adopted.is_empty());
        let is_unrelated = |it: &&Allocation| {
            !has_stand_in
                && it.is_wanted()
                && it.client_status == ClientStatus::Running
                && it.adopted.is_empty()
                && !self.covers(it)
        };
        let listed = self.observation.listed().iter();
        Unrelated(listed.filter(is_unrelated).map(|it| it.id.clone()).collect())
    }
}

/// Allocations whose processes need not be read.
pub(crate) struct Unrelated(HashSet<AllocId>);

impl Unrelated {
    pub(crate) fn contains(&self, id: &AllocId) -> bool {
        self.0.contains(id)
    }

    /// Their live executors, each with its family, and their logmons. Descent and session come before
    /// all other evidence, so nothing that could be read of a family would put it into another run.
    ///
    /// `task_file` gives one of the files of a task that a process has open.
    pub(crate) fn processes(
        &self,
        observation: &Observation,
        task_file: impl Fn(&Process) -> Option<String>,
    ) -> HashSet<Pid> {
        let tree = &ProcessTree::new(&observation.processes);
        let scope = Scope::new(observation, tree);
        let is_unrelated = |executor: &Process| {
            let known = scope.executors.get(&executor.pid());
            known.is_some_and(|it| it.owner != Owner::Other && self.contains(&it.claim.task.alloc))
        };
        // A task may be an agent or a container engine, and then other tasks are among its descendants.
        let is_needed = |it: &Process| {
            is_agent(it)
                || is_helper(it)
                || it.container.is_some()
                || it.pid() == observation.host.observer
        };
        // Each process that could be left out, with the executor or logmon that it would go with.
        let (mut heads, mut in_families) = (HashMap::new(), HashSet::new());
        for (executor, members) in family::under_executors(&scope) {
            in_families.extend(members.iter().map(|it| it.pid()));
            if is_unrelated(executor) && !members.iter().copied().any(is_needed) {
                let family = members.into_iter().chain([executor]);
                heads.extend(family.map(|it| (it.pid(), executor.pid())));
            }
        }
        // A logmon is the agent's child, until a restart of the agent passes it to an ancestor.
        let above = scope.agent.into_iter().flat_map(|it| tree.ancestors(it.pid()).chain([it]));
        let above: HashSet<_> = above.map(Process::pid).chain([Pid::INIT]).collect();
        let logmons = scope.alive().filter(|it| {
            is_logmon(it) && above.contains(&it.parent) && !in_families.contains(&it.pid())
        });
        let theirs = logmons.filter(|it| task_file(it).is_some_and(|path| self.has_file(&path)));
        heads.extend(theirs.map(|it| (it.pid(), it.pid())));

        // Without its parent or its session's leader, a process would be judged differently.
        let mut relied_on = HashSet::new();
        for process in scope.alive() {
            let of_relatives = [process.parent, process.session].map(|it| heads.get(&it));
            let own = heads.get(&process.pid());
            relied_on.extend(of_relatives.into_iter().filter(|it| *it != own).flatten().copied());
        }
        heads
            .into_iter()
            .filter(|(_, head)| !relied_on.contains(head))
            .map(|(pid, _)| pid)
            .collect()
    }

    fn has_file(&self, path: &str) -> bool {
        let file = workload::ALL.iter().find_map(|it| it.task_file(undeleted(path)));
        file.is_some_and(|it| self.contains(&it.task.alloc))
    }
}
