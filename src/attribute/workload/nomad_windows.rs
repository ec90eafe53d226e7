//! Nomad's `raw_exec` tasks on Windows, which has no cgroups or sessions, and does not show open
//! files. `docs/windows.md` has the rules.

use std::collections::HashSet;

use super::Workload;
use super::birth::{Birth, birth};
use super::nomad::{Nomad, tasks_without_cgroup};
use crate::attribute::evidence::{Evidence, Owner, TaskFile, claimed_task};
use crate::attribute::scope::Scope;
use crate::attribute::{Analysis, Attribution, Link};
use crate::model::{Observation, Pid, Process, ProcessTree, RUN_ID_VARIABLE, RunId, TaskRef};

/// They have no parent, and not even an administrator may read them.
const SYSTEM_PROCESSES: [&str; 2] = ["csrss.exe", "wininit.exe"];

pub(super) struct NomadOnWindows;

impl Workload for NomadOnWindows {
    fn executor(&self, process: &Process) -> Option<TaskFile> {
        Nomad.executor(process)
    }

    fn why_unmanaged(
        &self,
        scope: &Scope,
        executor: &Process,
        run: &RunId,
    ) -> Option<&'static str> {
        Nomad.why_unmanaged(scope, executor, run)
    }

    fn evidence(&self, scope: &Scope, process: &Process) -> Vec<Evidence> {
        born_of_a_task(scope, process).map(|(evidence, _)| evidence).into_iter().collect()
    }

    fn is_lost_main(&self, scope: &Scope, process: &Process) -> bool {
        born_of_a_task(scope, process).is_some_and(|(_, birth)| birth == Birth::AtStart)
    }

    /// Those that name a task, and those that cannot be read and were created just as a task
    /// started.
    fn suspects(&self, scope: &Scope, attribution: &Attribution) -> Vec<(TaskRef, Pid)> {
        let tasks = || {
            let listed = scope.observation.listed().iter();
            listed.flat_map(|it| it.tasks.iter().map(move |task| TaskRef::of(it, task)))
        };
        let suspect = |process: &Process| match &process.holdings {
            Some(_) => Some(claim(scope, process)?.0),
            None if SYSTEM_PROCESSES.contains(&&*process.name) => None,
            None => tasks().find(|task| birth_in(scope, process, task) == Some(Birth::AtStart)),
        };
        let placed: HashSet<_> = attribution.pids().collect();
        let others =
            scope.alive().filter(|it| !placed.contains(&it.pid()) && is_parentless(scope.tree, it));
        others.filter_map(|process| Some((suspect(process)?, process.pid()))).collect()
    }

    fn must_inspect(&self, _: &Observation, tree: &ProcessTree) -> Vec<Pid> {
        tree.processes().iter().filter(|it| is_parentless(tree, it)).map(Process::pid).collect()
    }

    fn untraceable<'a>(&self, analysis: &'a Analysis) -> (Vec<&'a str>, &'static str) {
        let why = "on Windows a process that has lost its parent and lacks the task's variables \
                   cannot be traced, and neither can a leaked logmon";
        (tasks_without_cgroup(analysis), why)
    }
}

fn is_parentless(tree: &ProcessTree, process: &Process) -> bool {
    !tree.parent(process.pid()).is_some_and(Process::is_alive)
}

/// The task of this agent that the process names, and the allocation folder.
fn claim(scope: &Scope, process: &Process) -> Option<(TaskRef, String)> {
    let (task, alloc_dir) = claimed_task(process)?;
    let is_nomads =
        process.task_variable(RUN_ID_VARIABLE).is_none() && !scope.has_other_driver(&task);
    Some((task, alloc_dir.filter(|dir| is_nomads && scope.is_our_path(dir) != Some(false))?))
}

/// Variables can be copied, so Windows must confirm the logon, and the agent the time.
fn born_of_a_task(scope: &Scope, process: &Process) -> Option<(Evidence, Birth)> {
    let (task, alloc_dir) = is_parentless(scope.tree, process).then(|| claim(scope, process))??;
    // After a backward step of the clock, a true parent looks younger than its child.
    let may_be_parent = |holder: &Process| {
        let executor = scope.executors.get(&holder.pid()).map(|it| it.claim.task.clone());
        let its_task = executor.or_else(|| Some(claimed_task(holder)?.0));
        holder.is_alive() && its_task.as_ref() == Some(&task)
    };
    if scope.tree.get(process.parent).is_some_and(may_be_parent) {
        return None;
    }
    let birth = birth_in(scope, process, &task)?;
    let evidence = Evidence::new(Owner::Ours, Some(task), Link::Birth);
    Some((Evidence { alloc_dir: Some(alloc_dir), ..evidence }, birth))
}

fn birth_in(scope: &Scope, process: &Process, task: &TaskRef) -> Option<Birth> {
    let logon = scope.agent?.logon;
    // One that hides even its logon may be the agent's.
    let is_hidden = process.logon.is_none() && process.holdings.is_none();
    (logon.is_some() && (process.logon == logon || is_hidden)).then_some(())?;
    let allocation = scope.allocation(&task.alloc)?;
    let created = scope.observation.host.date_of(process.started())?;
    birth(created, allocation, allocation.task(&task.name)?)
}
