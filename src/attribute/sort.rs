//! Which run each of this agent's families comes from.
//!
//! A fingerprint settles it. Without one, start times do: a family can only come from a run that
//! began before it. Where that leaves both an orphaned and a healthy run, it is ambiguous.

use std::collections::HashMap;

use super::evidence::{Fingerprint, Owner, claimed_task};
use super::family::Family;
use super::origin::{Origin, origin};
use super::scope::Scope;
use super::workload::{driver, is_connected};
use super::{Ambiguous, Link, Run, Supervision};
use crate::model::{Identity, Process, RunId, TaskRef, TaskStatus, Unlisted, digest};

/// The runs, and the families that fit two of them.
pub(super) fn into_runs(scope: &Scope, families: &[Family]) -> (Vec<Run>, Vec<Ambiguous>) {
    let mut sorter = Sorter {
        scope,
        runs: Vec::new(),
        fingerprints: HashMap::new(),
        by_task: HashMap::new(),
        ambiguous: Vec::new(),
    };
    // A run that our driver has taken over has two executors, and ours begins it.
    let (taken_over, others): (Vec<_>, Vec<_>) =
        families.iter().partition(|it| sorter.taken_over(it).is_some());
    let (supervised, detached): (Vec<_>, Vec<_>) =
        others.into_iter().partition(|it| it.executor.is_some());
    for family in [supervised, taken_over, detached].concat() {
        match family.executor {
            Some(executor) => sorter.begin_under(executor, family),
            None => sorter.place(family),
        }
    }
    let Sorter { mut runs, ambiguous, .. } = sorter;
    for run in &mut runs {
        // The paths of the driver's own files do not say where the allocation folder is.
        run.alloc_dir.take_if(|it| driver::data_folder(it).is_some());
        let recorded = || scope.records.of_driver(&run.id)?.1.alloc_dir.clone();
        run.alloc_dir = run.alloc_dir.clone().or_else(recorded);
        run.members.sort_by_key(|it| (scope.tree.get(it.pid).map(Process::started), it.pid));
    }
    (runs, ambiguous)
}

struct Sorter<'s> {
    scope: &'s Scope<'s>,
    runs: Vec<Run>,
    fingerprints: HashMap<Fingerprint, usize>,
    by_task: HashMap<TaskRef, Vec<usize>>,
    ambiguous: Vec<Ambiguous>,
}

impl Sorter<'_> {
    fn begin_under(&mut self, process: &Process, family: &Family) {
        let Some(executor) = self.scope.executors.get(&process.pid()) else { return };
        let adopted = self.taken_over(family).map(Fingerprint::Run);
        if let Some(&at) = adopted.and_then(|it| self.fingerprints.get(&it)) {
            let run = &mut self.runs[at];
            run.built_in_executor = Some(process.pid());
            // After a switch back, the built-in driver holds the task again.
            if run.supervision == Supervision::Unmanaged && is_connected(process) == Some(true) {
                (run.supervision, run.unmanaged_because) = (Supervision::Supervised, None);
            }
            return self.join(at, family);
        }
        let mut members = family.processes();
        // `alloc exec` and script checks are its children too, but stay in its process group.
        // Windows shows no groups, and there the oldest child has to do.
        let has_own_group = |it: &Process| it.group == it.pid() || self.is_windows();
        let main = members.find(|it| it.parent == process.pid() && has_own_group(it));
        let own = executor.claim.run.clone().map(Fingerprint::Run);
        let id = run_id(
            own.iter().chain(family.fingerprints()),
            &main.unwrap_or(process).identity.to_string(),
        );
        // While an agent is down, all its executors are cut off, and that is no fault of theirs.
        let unmanaged_because = self
            .scope
            .agent
            .and_then(|_| executor.workload.why_unmanaged(self.scope, process, &id));
        let supervision = match unmanaged_because {
            _ if process.is_frozen() => Supervision::Frozen,
            Some(_) => Supervision::Unmanaged,
            None => Supervision::Supervised,
        };
        let at = self.begin(Run {
            task: Some(executor.claim.task.clone()),
            alloc_dir: Some(executor.claim.alloc_dir.clone()),
            executor: Some(process.pid()),
            main: main.map(Process::pid).filter(|_| self.recorded_main(&id).is_none()),
            unmanaged_because,
            ..self.run(id, supervision, family)
        });
        self.fingerprints.extend(own.map(|fingerprint| (fingerprint, at)));
        self.join(at, family);
    }

    /// The run of our driver whose main process is in this family, if its executor is Nomad's.
    fn taken_over(&self, family: &Family) -> Option<RunId> {
        let executor = self.scope.executors.get(&family.executor?.pid())?;
        let mut members = family.processes().filter(|_| executor.claim.run.is_none());
        let record = members.find_map(|it| self.scope.records.by_main(it))?;
        Some(record.id.clone())
    }

    fn place(&mut self, family: &Family) {
        let Some(oldest) = family.processes().next() else { return };
        // If the family fits two runs, the one with an executor is safer, and it has the lower index.
        if let Some(at) = family
            .fingerprints()
            .filter_map(|fingerprint| self.fingerprints.get(fingerprint))
            .copied()
            .min()
        {
            return self.join(at, family);
        }
        let (task, alloc_dir) = task_of(family);
        let run = |supervision| Run {
            task: task.clone(),
            alloc_dir: alloc_dir.clone(),
            ..self.run(
                run_id(family.fingerprints(), &self.anchor(oldest, task.as_ref())),
                supervision,
                family,
            )
        };
        let is_own_run = family.fingerprints().any(Fingerprint::is_unique);
        // Only an executor leaves such a fingerprint, whatever task the variables name.
        if !is_own_run && task.as_ref().is_some_and(|task| self.may_have_other_driver(task, family))
        {
            let known = task.as_ref().and_then(|task| self.by_task.get(task)?.first().copied());
            let run = Run { main: Some(oldest.pid()), ..run(Supervision::OtherDriver) };
            let at = known.unwrap_or_else(|| self.begin(run));
            return self.join(at, family);
        }

        let sources = task.as_ref().filter(|_| !is_own_run).and_then(|task| self.by_task.get(task));
        let newest = |fits: fn(&Run) -> bool| {
            let sources = sources.into_iter().flatten().copied();
            sources
                .filter(|&at| self.runs[at].began <= family.began() && fits(&self.runs[at]))
                .max_by_key(|&at| self.runs[at].began)
        };
        let run = run(Supervision::LeftOver);
        let main = self.main_of(&run, family);
        let healthy = newest(|run| !run.is_orphan())
            .map(|at| (at, origin(self.scope, &self.runs[at], family)));
        match (healthy, newest(Run::is_orphan)) {
            (Some((healthy, Origin::ThisRun)), None) => self.join(healthy, family),
            (Some((healthy, Origin::ThisRun | Origin::Unclear)), orphaned) => {
                self.ambiguous.push(Ambiguous {
                    members: family.listing().collect(),
                    orphaned: orphaned.map(|at| self.runs[at].id.clone()),
                    healthy: self.runs[healthy].id.clone(),
                })
            }
            (Some((_, Origin::EarlierRun)) | None, _) => {
                let lost = newest(|run| run.supervision == Supervision::Orphaned)
                    .filter(|_| main.is_none());
                let at = lost.unwrap_or_else(|| self.begin(run));
                self.join(at, family);
                if let Some(main) = main {
                    self.orphan(at, main);
                }
            }
        }
    }

    /// What names a run that has no executor. Workers may replace themselves, but keep their session.
    fn anchor(&self, oldest: &Process, task: Option<&TaskRef>) -> String {
        let is_worker = !self.is_windows()
            && oldest.group != oldest.pid()
            && self.scope.tree.session_leader(oldest).is_none();
        match task.filter(|_| is_worker) {
            Some(task) => format!("{}/{}/{}", task.alloc, task.name, oldest.session),
            None => oldest.identity.to_string(),
        }
    }

    /// The main process of a run that has no executor, if it is in this family.
    fn main_of<'f>(&self, run: &Run, family: &Family<'f>) -> Option<&'f Process> {
        let mut members = family.processes();
        // An isolated task's main process leads a session. Its daemons stay its descendants, because
        // it has a PID namespace of its own.
        let status = run.task.as_ref().and_then(|task| self.scope.status(task));
        let is_isolated = status.is_some_and(TaskStatus::is_isolated);
        let is_main =
            |it: &&Process| self.scope.is_lost_main(it) || (is_isolated && it.leads_session());
        match self.recorded_main(&run.id) {
            Some(recorded) => members.find(|member| member.identity.is(recorded)),
            None => members.next().filter(is_main),
        }
    }

    fn is_windows(&self) -> bool {
        !self.scope.observation.host.platform.is_linux()
    }

    fn recorded_main(&self, id: &RunId) -> Option<&Identity> {
        self.scope.records.by_id(id)?.main.as_ref()
    }

    /// A container's process looks like a daemon that was left behind. So where the API cannot name
    /// the driver, a family counts as an orphan only if there is some trace of an executor.
    fn may_have_other_driver(&self, task: &TaskRef, family: &Family) -> bool {
        if self.scope.allocation(&task.alloc).is_some() {
            return self.scope.has_other_driver(task);
        }
        let Some(oldest) = family.processes().next() else { return false };
        let mut runs = self.by_task.get(task).into_iter().flatten().map(|&at| &self.runs[at]);
        let had_executor = self.scope.is_lost_main(oldest)
            || runs.any(|run| run.supervision != Supervision::OtherDriver);
        let parent = self.scope.tree.parent(oldest.pid());
        let is_container =
            parent.is_some_and(|it| it.name.starts_with("containerd-shim") || it.name == "conmon");
        let is_gone = self.scope.observation.unlisted.get(&task.alloc) == Some(&Unlisted::Gone);
        !had_executor && (is_container || !is_gone)
    }

    fn run(&self, id: RunId, supervision: Supervision, family: &Family) -> Run {
        let driver = self.scope.records.of_driver(&id).map(|(folder, _)| folder.name);
        let record = self.scope.records.by_id(&id).filter(|_| driver.is_none());
        Run {
            standing: record.map(|record| record.standing),
            driver,
            built_in_executor: None,
            id,
            task: None,
            alloc_dir: None,
            supervision,
            unmanaged_because: None,
            executor: None,
            lost_executor: None,
            main: None,
            members: Vec::new(),
            began: family.began(),
            container: None,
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
        for fingerprint in family.fingerprints() {
            self.fingerprints.entry(fingerprint.clone()).or_insert(at);
        }
        let recorded = self.recorded_main(&self.runs[at].id).copied();
        let run = &mut self.runs[at];
        run.members.extend(family.listing());
        // An executor that has adopted a run started later than the run did.
        run.began = run.began.min(family.began());
        if run.task.is_none() {
            (run.task, run.alloc_dir) = task_of(family);
        }
        let mut members = family.processes();
        if let Some(main) = members.find(|it| recorded.is_some_and(|main| it.identity.is(&main))) {
            run.main = Some(main.pid());
        }
    }

    fn orphan(&mut self, at: usize, main: &Process) {
        let executor = if self.is_windows() { main.parent } else { main.session };
        let run = &mut self.runs[at];
        run.supervision = Supervision::Orphaned;
        run.main = Some(main.pid());
        run.lost_executor = self.scope.is_lost_main(main).then_some(executor);
    }
}

/// Without a fingerprint the id comes from `anchor`: for a run with a main process, that process's
/// identity, so that the id outlasts the executor.
fn run_id<'b>(mut fingerprints: impl Iterator<Item = &'b Fingerprint>, anchor: &str) -> RunId {
    let own = fingerprints.find_map(|fingerprint| match fingerprint {
        Fingerprint::Run(id) => Some(id.clone()),
        Fingerprint::Cgroup(name) => Some(RunId(digest(name))),
        Fingerprint::Opening(_) => None,
    });
    own.unwrap_or_else(|| RunId(digest(anchor)))
}

/// Membership is proved by now, so the members' own word may fill in what the evidence leaves open.
fn task_of(family: &Family) -> (Option<TaskRef>, Option<String>) {
    let facts =
        family.evidence.iter().filter(|it| it.owner == Owner::Ours && it.link != Link::Variables);
    let proved = facts.filter_map(|it| Some((it.task.clone()?, it.alloc_dir.clone())));
    let claimed = family.processes().filter_map(claimed_task);
    let mut named = proved.chain(claimed);
    let Some((task, alloc_dir)) = named.next() else { return (None, None) };
    let alloc_dir =
        alloc_dir.or_else(|| named.filter(|(it, _)| *it == task).find_map(|(_, dir)| dir));
    (Some(task), alloc_dir)
}
