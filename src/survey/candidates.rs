//! Reads, of each process, as much as attribution asks for.
//!
//! There are two steps beyond the process table. To *describe* a process is to read its command,
//! cgroups and outputs. To *inspect* it is to read its variables and all its open files, which
//! costs far more. None of this is kept for the next observation, so none of it can be stale.

#[cfg(test)]
mod tests;

use std::collections::HashSet;
use std::io;

use super::Depth;
use super::pool::Pool;
use super::source::Source;
use crate::attribute::reading::{self, Shortcut};
use crate::attribute::{Unrelated, attribute, is_agent, is_helper};
use crate::model::{Observation, Pid, Process, ProcessTree, RunRecord, TaskState};
use crate::os;

/// Reads the processes of one observation, each at most once.
pub(super) struct Reader<S> {
    sources: Pool<S>,
    depth: Depth,
    described: HashSet<Pid>,
    inspected: HashSet<Pid>,
}

impl<S: Source> Reader<S> {
    pub(super) fn new(source: impl Fn() -> S, depth: Depth) -> Self {
        let sources = Pool::new(source);
        Self { sources, depth, described: HashSet::new(), inspected: HashSet::new() }
    }

    pub(super) fn describe(
        &mut self,
        processes: &mut [Process],
        is_wanted: impl Fn(&Process) -> bool,
    ) -> io::Result<()> {
        let new =
            processes.iter_mut().filter(|it| is_wanted(it) && self.described.insert(it.pid()));
        self.sources.read(new.collect(), S::describe)
    }

    /// Describes whoever can be an agent or a helper.
    ///
    /// An executor leads a session, and Nomad always has several threads. The embedded agent mostly
    /// has this program's name. If it has not, it is not found, and the caller describes everyone.
    ///
    /// With `has_focus`, a helper gets only its command until [`Self::leave_out`].
    pub(super) fn programs(
        &mut self,
        observation: &mut Observation,
        has_focus: bool,
    ) -> io::Result<()> {
        let (observer, describes_leaders) =
            (observation.host.observer, reading::describes_leaders(observation));
        let processes = &mut observation.processes;
        let may_be_program = |it: &Process| it.leads_session() || it.threads > 1;
        if has_focus || !describes_leaders {
            let possible = processes.iter_mut().filter(|it| may_be_program(it));
            self.sources.read(possible.collect(), S::recognise)?;
        }
        self.describe(processes, |it| match is_helper(it) {
            true => !has_focus,
            false => is_agent(it) || (describes_leaders && may_be_program(it)),
        })?;
        let known = processes.iter().filter(|it| it.pid() == observer || is_agent(it));
        let names: HashSet<_> = known.map(|process| process.name.clone()).collect();
        self.describe(processes, |it| names.contains(&it.name) && !is_helper(it))
    }

    /// Takes the runs and the logmons of these allocations out of the observation, and gives their PIDs.
    pub(super) fn leave_out(
        &mut self,
        unrelated: &Unrelated,
        observation: &mut Observation,
    ) -> io::Result<HashSet<Pid>> {
        let mut left_out = HashSet::new();
        if observation.is_local() && !matches!(reading::shortcut(observation), Shortcut::None) {
            left_out = unrelated.processes(observation, |it| self.sources.own.task_file(it));
            observation.processes.retain(|it| !left_out.contains(&it.pid()));
        }
        self.describe(&mut observation.processes, is_helper)?;
        Ok(left_out)
    }

    /// Reads all that attribution needs, and gives the processes that it has accounted for.
    /// `programs` and the run tags must have been read.
    pub(super) fn tasks(&mut self, observation: &mut Observation) -> io::Result<HashSet<Pid>> {
        // Reading changes no parent link.
        let links = ProcessTree::new(&observation.processes).links();
        let tree = ProcessTree::with_links(&observation.processes, &links);
        let passed_over = self.passed_over(observation, &tree);
        self.describe(&mut observation.processes, |it| !passed_over.contains(&it.pid()))?;

        let mut wanted = match self.depth == Depth::Everyone || seeks_port_holder(observation) {
            true => observation.processes.iter().map(Process::pid).collect(),
            false => {
                let tree = ProcessTree::with_links(&observation.processes, &links);
                reading::must_inspect(observation, &tree)
            }
        };
        // What is read can bring more processes into a run, which must then be read too.
        loop {
            self.inspect(&mut observation.processes, wanted.into_iter().collect())?;
            let tree = ProcessTree::with_links(&observation.processes, &links);
            let attribution = attribute(observation, &tree);
            let found = attribution.pids().chain(attribution.disputed.iter().copied());
            wanted = found.filter(|pid| !self.inspected.contains(pid)).collect();
            if wanted.is_empty() {
                return Ok(attribution.pids().collect());
            }
        }
    }

    pub(super) fn inspect(
        &mut self,
        processes: &mut [Process],
        wanted: HashSet<Pid>,
    ) -> io::Result<()> {
        // An explanation names a process's parent.
        let chosen = processes.iter().filter(|it| wanted.contains(&it.pid()));
        let parents: HashSet<_> = chosen.map(|it| it.parent).collect();
        self.describe(processes, |it| wanted.contains(&it.pid()) || parents.contains(&it.pid()))?;
        let chosen = processes.iter_mut().filter(|it| wanted.contains(&it.pid()));
        let new = chosen.filter(|it| self.inspected.insert(it.pid()) && it.is_alive());
        self.sources.read(new.collect(), |source, process| source.inspect(process, self.depth))
    }

    fn passed_over(&self, observation: &Observation, tree: &ProcessTree) -> HashSet<Pid> {
        let rest = observation.processes.iter().filter(|it| !self.described.contains(&it.pid()));
        match reading::shortcut(observation) {
            Shortcut::None => HashSet::new(),
            Shortcut::OthersSessions => {
                rest.filter(|it| tree.is_led_by_another(it)).map(Process::pid).collect()
            }
            Shortcut::WithoutCgroupOrOutput => {
                let source = &self.sources.own;
                let Observation { host, records, .. } = observation;
                // Whose log a process has is not known yet, so it may be that of any run.
                let without_cgroup = records.iter().flatten().any(RunRecord::lacks_cgroup);
                let outside = source.outside_task_cgroups(rest.clone().count());
                let (may_log, others): (Vec<_>, Vec<_>) = rest
                    .filter(|it| outside.contains(&it.pid()))
                    .partition(|it| reading::log_is_evidence(host, tree, it, without_cgroup));
                let may_log: Vec<_> = may_log.into_iter().map(Process::pid).collect();
                others
                    .into_iter()
                    .map(Process::pid)
                    .chain(source.writing_elsewhere(&may_log))
                    .collect()
            }
        }
    }
}

/// Whether a task with ports has just failed. Then any process may be holding one of them.
fn seeks_port_holder(observation: &Observation) -> bool {
    let is_recent = |time| jiff::Timestamp::now().duration_since(time).as_secs() < 60;
    let live = observation.listed().iter().filter(|it| !it.client_status.is_finished());
    live.filter(|it| !it.ports.is_empty()).flat_map(|it| &it.tasks).any(|task| {
        task.restarts > 0
            && (task.state == TaskState::Pending || task.started.is_some_and(is_recent))
    })
}

/// Adds the cgroups of the processes that were passed over, which `explain` names in a replay.
/// They are read later than the rest, so one that could change the findings is left out.
pub fn add_cgroups_of_bystanders(observation: &mut Observation) {
    for process in observation.processes.iter_mut().filter(|it| it.cgroups.is_empty()) {
        let mut described = process.clone();
        let now = os::describe(&mut described).and_then(|()| os::process(process.pid()));
        let is_same = now.ok().flatten().is_some_and(|it| it.identity.is(&process.identity));
        if is_same && !described.cgroups.iter().any(|path| reading::may_be_task_cgroup(path)) {
            process.cgroups = described.cgroups;
        }
    }
}
