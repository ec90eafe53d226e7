//! Which run each family comes from.
//!
//! A bond settles it. Without one, start ticks do: a family can only come from a run that began
//! before it. Where that leaves both an orphaned and a healthy run, it is ambiguous.

use std::collections::HashMap;

use super::family::Family;
use super::helper;
use super::scope::Scope;
use super::sign::{self, Bond};
use super::{Ambiguous, Link, Run, Supervision, TaskRef};
use crate::model::{
    AgentKind, Identity, Process, ProcessState, RunId, RunRecord, Unlisted, digest,
};

/// The runs, oldest first, and the families that fit two of them.
pub fn into_runs(scope: &Scope, families: Vec<Family>) -> (Vec<Run>, Vec<Ambiguous>) {
    let records = scope.observation.records.iter().flatten();
    let mut sorter = Sorter {
        scope,
        records: records.map(|record| (&record.id, record)).collect(),
        runs: Vec::new(),
        bonds: HashMap::new(),
        by_task: HashMap::new(),
        ambiguous: Vec::new(),
    };
    for family in &families {
        match family.executor {
            Some(executor) => sorter.begin_under(executor, family),
            None => sorter.place(family),
        }
    }
    let Sorter { mut runs, ambiguous, .. } = sorter;
    for run in &mut runs {
        run.members.sort_by_key(|it| (scope.tree.get(it.pid).map(Process::started), it.pid));
    }
    runs.sort_by_key(|run| run.began);
    (runs, ambiguous)
}

struct Sorter<'s> {
    scope: &'s Scope<'s>,
    records: HashMap<&'s RunId, &'s RunRecord>,
    runs: Vec<Run>,
    bonds: HashMap<Bond, usize>,
    by_task: HashMap<TaskRef, Vec<usize>>,
    ambiguous: Vec<Ambiguous>,
}

impl Sorter<'_> {
    fn begin_under(&mut self, process: &Process, family: &Family) {
        let Some(executor) = self.scope.executors.get(&process.pid()) else { return };
        let mut members = family.members.iter().map(|(member, _)| *member);
        // `alloc exec` and script checks are its children too, but stay in its process group.
        // Windows shows no groups, and there the oldest child has to do.
        let has_own_group = |it: &Process| it.group == it.pid() || self.scope.is_windows();
        let main = members.find(|it| it.parent == process.pid() && has_own_group(it));
        let id = run_id(executor.bond.iter().chain(family.bonds()), main.unwrap_or(process));
        let is_held = match executor.kind {
            AgentKind::Nomad => helper::is_connected(process) != Some(false),
            AgentKind::Embedded => {
                self.scope.observation.records.is_none() || self.records.contains_key(&id)
            }
        };
        let supervision = match process.state {
            ProcessState::Stopped => Supervision::Frozen,
            // While an agent is down, all its executors are cut off, and that is no fault of theirs.
            _ if !is_held && self.scope.observation.is_local() => Supervision::Unmanaged,
            _ => Supervision::Supervised,
        };
        let at = self.begin(Run {
            task: Some(executor.task.clone()),
            alloc_dir: Some(executor.alloc_dir.clone()),
            executor: Some(process.pid()),
            main: main.map(Process::pid).filter(|_| self.recorded_main(&id).is_none()),
            ..self.run(id, supervision, family)
        });
        self.bonds.extend(executor.bond.clone().map(|bond| (bond, at)));
        self.join(at, family);
    }

    fn place(&mut self, family: &Family) {
        let Some(&(oldest, _)) = family.members.first() else { return };
        // Runs with an executor come first, so a family with two bonds errs towards the healthy.
        if let Some(at) = family.bonds().filter_map(|bond| self.bonds.get(bond)).copied().min() {
            return self.join(at, family);
        }
        let (task, alloc_dir) = task_of(family);
        let run = |supervision| Run {
            task: task.clone(),
            alloc_dir: alloc_dir.clone(),
            ..self.run(run_id(family.bonds(), oldest), supervision, family)
        };
        if task.as_ref().is_some_and(|task| self.may_have_other_driver(task, family)) {
            let known = task.as_ref().and_then(|task| self.by_task.get(task)?.first().copied());
            let run = Run { main: Some(oldest.pid()), ..run(Supervision::OtherDriver) };
            let at = known.unwrap_or_else(|| self.begin(run));
            return self.join(at, family);
        }

        let is_own_run = family.bonds().any(|bond| !matches!(bond, Bond::Opening(_)));
        let sources = task.as_ref().filter(|_| !is_own_run).and_then(|task| self.by_task.get(task));
        let newest = |fits: fn(&Run) -> bool| {
            let sources = sources.into_iter().flatten().copied();
            sources
                .filter(|&at| self.runs[at].began <= family.began() && fits(&self.runs[at]))
                .max_by_key(|&at| self.runs[at].began)
        };
        let run = run(Supervision::Over);
        let main = self.main_of(&run, family);
        match (newest(|run| !run.is_orphan()), newest(Run::is_orphan)) {
            (Some(healthy), Some(orphaned)) => self.ambiguous.push(Ambiguous {
                members: family.listing().collect(),
                orphaned: self.runs[orphaned].id.clone(),
                healthy: self.runs[healthy].id.clone(),
            }),
            (Some(healthy), None) => self.join(healthy, family),
            (None, _) => {
                let lost =
                    newest(|run| run.supervision == Supervision::Lost).filter(|_| main.is_none());
                let at = lost.unwrap_or_else(|| self.begin(run));
                self.join(at, family);
                if let Some(main) = main {
                    self.orphan(at, main);
                }
            }
        }
    }

    /// The main process of a run that has no executor, if it is in this family.
    fn main_of<'f>(&self, run: &Run, family: &Family<'f>) -> Option<&'f Process> {
        let mut members = family.members.iter().map(|(member, _)| *member);
        // Under the exec driver it leads a session, and a PID namespace that keeps its daemons below it.
        let is_exec = run.task.as_ref().and_then(|task| self.scope.driver(task)) == Some("exec");
        let is_main =
            |it: &&Process| self.scope.is_detached_main(it) || (is_exec && it.leads_session());
        match self.recorded_main(&run.id) {
            Some(recorded) => members.find(|member| member.identity.is(recorded)),
            None => members.next().filter(is_main),
        }
    }

    fn recorded_main(&self, id: &RunId) -> Option<&Identity> {
        self.records.get(id)?.main.as_ref()
    }

    /// The process of a driver without executors looks like a daemon that was left behind. Where
    /// the API cannot name the driver, it takes a trace of an executor to call it one.
    fn may_have_other_driver(&self, task: &TaskRef, family: &Family) -> bool {
        if self.scope.allocation(&task.alloc).is_some() {
            return self.scope.has_other_driver(task);
        }
        let Some(&(oldest, _)) = family.members.first() else { return false };
        let mut runs = self.by_task.get(task).into_iter().flatten().map(|&at| &self.runs[at]);
        let had_executor = self.scope.is_detached_main(oldest)
            || family.bonds().any(|bond| !matches!(bond, Bond::Opening(_)))
            || runs.any(|run| run.supervision != Supervision::OtherDriver);
        let parent = self.scope.tree.parent(oldest.pid());
        let is_container =
            parent.is_some_and(|it| it.name.starts_with("containerd-shim") || it.name == "conmon");
        let is_gone = self.scope.observation.unlisted.get(&task.alloc) == Some(&Unlisted::Gone);
        !had_executor && (is_container || !is_gone)
    }

    fn run(&self, id: RunId, supervision: Supervision, family: &Family) -> Run {
        Run {
            standing: self.records.get(&id).map(|record| record.standing),
            id,
            task: None,
            alloc_dir: None,
            supervision,
            executor: None,
            lost_executor: None,
            main: None,
            members: Vec::new(),
            began: family.began(),
        }
    }

    fn begin(&mut self, run: Run) -> usize {
        let at = self.runs.len();
        if let Some(task) = &run.task {
            self.by_task.entry(task.clone()).or_default().push(at);
        }
        self.runs.push(run);
        at
    }

    fn join(&mut self, at: usize, family: &Family) {
        for bond in family.bonds() {
            self.bonds.entry(bond.clone()).or_insert(at);
        }
        let recorded = self.recorded_main(&self.runs[at].id).copied();
        let run = &mut self.runs[at];
        run.members.extend(family.listing());
        // An executor that adopts is younger than its run.
        run.began = run.began.min(family.began());
        if run.task.is_none() {
            (run.task, run.alloc_dir) = task_of(family);
        }
        let mut members = family.members.iter().map(|(member, _)| member);
        if let Some(main) = members.find(|it| recorded.is_some_and(|main| it.identity.is(&main))) {
            run.main = Some(main.pid());
        }
    }

    fn orphan(&mut self, at: usize, main: &Process) {
        let run = &mut self.runs[at];
        run.supervision = Supervision::Lost;
        run.main = Some(main.pid());
        let executor = if self.scope.is_windows() { main.parent } else { main.session };
        run.lost_executor = self.scope.is_detached_main(main).then_some(executor);
    }
}

/// Anchored on the main process, and so the same before and after the executor's death.
fn run_id<'b>(mut bonds: impl Iterator<Item = &'b Bond>, anchor: &Process) -> RunId {
    let own = bonds.find_map(|bond| match bond {
        Bond::Run(id) => Some(id.clone()),
        Bond::Cgroup(name) => Some(RunId(digest(name))),
        Bond::Opening(_) => None,
    });
    own.unwrap_or_else(|| RunId(digest(&anchor.identity.to_string())))
}

/// Membership is proved by now, so the members' own word may fill in what the signs leave open.
fn task_of(family: &Family) -> (Option<TaskRef>, Option<String>) {
    let signed = family.signs.iter().filter(|sign| sign.link != Link::Marks);
    let signed = signed.filter_map(|sign| Some((sign.task.clone()?, sign.alloc_dir.clone())));
    let claimed = family.members.iter().filter_map(|(member, _)| sign::claimed_task(member));
    let mut named = signed.chain(claimed);
    let Some((task, alloc_dir)) = named.next() else { return (None, None) };
    let alloc_dir =
        alloc_dir.or_else(|| named.filter(|(it, _)| *it == task).find_map(|(_, dir)| dir));
    (Some(task), alloc_dir)
}
