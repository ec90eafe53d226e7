//! Nomad's processes on Windows, once their parents are gone. `docs/windows.md` has the rules.

use std::collections::HashSet;

use super::birth::{Birth, birth};
use super::scope::Scope;
use super::sign::{self, Sign};
use super::{Attribution, Link, TaskRef};
use crate::model::{AgentKind, Locality, Pid, Process};

/// They have no parent, and not even an administrator may read them.
const OF_THE_SYSTEM: [&str; 2] = ["csrss.exe", "wininit.exe"];

impl Scope<'_> {
    fn is_parentless(&self, process: &Process) -> bool {
        self.is_windows()
            && self.concerns(AgentKind::Nomad)
            && !self.tree.parent(process.pid()).is_some_and(Process::is_alive)
    }

    /// The task of this agent that it names, and the allocation folder.
    fn claim(&self, process: &Process) -> Option<(TaskRef, String)> {
        let (task, alloc_dir) = sign::claimed_task(process)?;
        let is_nomads =
            process.task_variable("OPSCTL_RUN_ID").is_none() && !self.has_other_driver(&task);
        Some((task, alloc_dir.filter(|dir| is_nomads && self.is_our_dir(dir) != Some(false))?))
    }

    /// Variables can be copied, so the system must vouch for the logon, and the agent for the time.
    pub fn born_of_a_task(&self, process: &Process) -> Option<(Sign, Birth)> {
        let (task, alloc_dir) = self.is_parentless(process).then(|| self.claim(process))??;
        // After a backward step of the clock, a true parent looks younger than its child.
        let may_be_parent = |holder: &Process| {
            let executor = self.executors.get(&holder.pid()).map(|it| it.task.clone());
            let its_task = executor.or_else(|| Some(sign::claimed_task(holder)?.0));
            holder.is_alive() && its_task.as_ref() == Some(&task)
        };
        if self.tree.get(process.parent).is_some_and(may_be_parent) {
            return None;
        }
        let birth = self.birth(process, &task)?;
        let (task, alloc_dir) = (Some(task), Some(alloc_dir));
        Some((
            Sign { kind: AgentKind::Nomad, task, alloc_dir, bond: None, link: Link::Birth },
            birth,
        ))
    }

    fn birth(&self, process: &Process, task: &TaskRef) -> Option<Birth> {
        let Locality::Local { process: agent, .. } = self.observation.locality else { return None };
        let logon = self.tree.get(agent.pid)?.logon;
        // One that hides even its logon may be the agent's.
        let is_hidden = process.logon.is_none() && process.holdings.is_none();
        (logon.is_some() && (process.logon == logon || is_hidden)).then_some(())?;
        let allocation = self.allocation(&task.alloc)?;
        birth(
            self.observation.host.date_of(process.started())?,
            allocation,
            allocation.task(&task.name)?,
        )
    }

    /// Those that name a task, and those that cannot be read and were created as one started.
    pub fn unproven_parentless(&self, attribution: &Attribution) -> Vec<(TaskRef, Pid)> {
        let tasks = || {
            let listed = self.observation.listed().iter();
            listed.flat_map(|it| it.tasks.iter().map(move |task| TaskRef::of(it, task)))
        };
        let suspect = |process: &Process| match &process.holdings {
            Some(_) => Some(self.claim(process)?.0),
            None if OF_THE_SYSTEM.contains(&&*process.name) => None,
            None => tasks().find(|task| self.birth(process, task) == Some(Birth::AtStart)),
        };
        let placed: HashSet<_> = attribution.pids().collect();
        let others =
            self.alive().filter(|it| !placed.contains(&it.pid()) && self.is_parentless(it));
        others.filter_map(|process| Some((suspect(process)?, process.pid()))).collect()
    }
}
