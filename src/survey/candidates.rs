//! Reads, of each process, as much as attribution asks for.
//!
//! There are two steps beyond the process table. To *describe* a process is to read its command,
//! cgroups and outputs. To *inspect* it is to read its variables and all its open files, which
//! costs far more. Nothing is kept from one observation to the next, so nothing can be stale.

#[cfg(test)]
mod tests;

use std::collections::{HashMap, HashSet};
use std::io;

use super::Depth;
use crate::attribute::reading::{self, Shortcut};
use crate::attribute::{attribute, is_agent, is_helper};
use crate::model::{
    ContainerView, FileId, Observation, Pid, Process, ProcessTree, TaskState, redact,
};
use crate::os::{self, FolderFinder, HoldingsReader};

/// Where the costly fields come from.
pub(super) trait Source {
    fn describe(&mut self, process: &mut Process) -> io::Result<()>;

    fn inspect(&mut self, process: &mut Process, depth: Depth) -> io::Result<()>;

    /// Those that are seen to be in no cgroup of a task, and to write to no task's file.
    fn rule_out(&self, pids: &[Pid]) -> HashSet<Pid>;
}

#[derive(Default)]
pub(super) struct Kernel {
    alloc_dir: Option<String>,
    /// What each mount namespace has at `alloc_dir`.
    by_mount_namespace: HashMap<u64, FileId>,
    folders: FolderFinder,
    holdings: HoldingsReader,
}

impl Kernel {
    pub(super) fn new(observation: &Observation) -> Self {
        let alloc_dir = observation.agent.as_ref().and_then(|agent| agent.alloc_dir.clone());
        Self { alloc_dir, ..Self::default() }
    }

    fn add_namespaces(process: &mut Process) -> io::Result<()> {
        if process.namespaces.is_none() && reading::may_belong_to_an_agent(process) {
            match os::namespaces(process.readable_id()) {
                Err(error) if os::is_gone_or_hidden(&error) => {}
                namespaces => process.namespaces = Some(namespaces?),
            }
        }
        Ok(())
    }

    fn add_container_view(process: &mut Process) -> io::Result<()> {
        if !process.leads_session() || process.containers().next().is_none() {
            return Ok(());
        }
        let has_network = match os::interfaces(process.readable_id()) {
            Err(error) if os::is_gone_or_hidden(&error) => return Ok(()),
            names => names?.iter().any(|name| !reading::is_in_every_network(name)),
        };
        let mut mounts = os::mount_sources(process.readable_id())?;
        mounts.retain(|mount| reading::may_be_task_mount(&mount.path));
        process.container = Some(Box::new(ContainerView { mounts, has_network }));
        Ok(())
    }

    /// `None` if there is no such folder or it cannot be read, which leaves its owner open.
    fn folder_at_agents_path(&mut self, process: &Process) -> Option<FileId> {
        let mount = process.namespaces?.mount;
        if let Some(&known) = self.by_mount_namespace.get(&mount) {
            return Some(known);
        }
        let folder = os::file_id_for(process.readable_id(), self.alloc_dir.as_ref()?).ok()?;
        self.by_mount_namespace.insert(mount, folder);
        Some(folder)
    }
}

impl Source for Kernel {
    fn describe(&mut self, process: &mut Process) -> io::Result<()> {
        os::describe(process)?;
        // Secrets are masked here, so that no later output can show them.
        if !is_helper(process) {
            redact(&mut process.command);
        }
        Self::add_namespaces(process)?;
        Self::add_container_view(process)?;
        let pid = process.readable_id();
        for mut output in std::mem::take(&mut process.outputs) {
            if let Some(folder) = reading::allocation_folder_of(&output.path) {
                match self.folders.find(pid, output.descriptor.into(), &output.path, &folder) {
                    Ok(folder) => output.folder = folder,
                    Err(error) if os::is_gone_or_hidden(&error) => continue,
                    Err(error) => return Err(error),
                }
            }
            process.outputs.push(output);
        }
        Ok(())
    }

    fn inspect(&mut self, process: &mut Process, depth: Depth) -> io::Result<()> {
        // A helper has many threads, and none that waits for a task's lock.
        let may_wait = depth == Depth::Everyone || !is_helper(process);
        let (pid, needs_folder) = (process.readable_id(), is_helper(process));
        let files = self.holdings.read(process, may_wait)?;
        Self::add_namespaces(process)?;
        let at_agents_path = self.folder_at_agents_path(process);
        let Some(holdings) = &mut process.holdings else { return Ok(()) };
        holdings.folder_at_agents_path = at_agents_path;
        for (descriptor, path) in files.into_iter().filter(|_| needs_folder) {
            let Some(folder) = reading::allocation_folder_of(&path) else { continue };
            if holdings.task_files.is_empty() {
                match self.folders.find(pid, descriptor, &path, &folder) {
                    Err(error) if os::is_gone_or_hidden(&error) => continue,
                    folder => holdings.folder = folder?,
                }
            }
            holdings.task_files.push(path);
        }
        Ok(())
    }

    fn rule_out(&self, pids: &[Pid]) -> HashSet<Pid> {
        let is_task_file = |path: &str| reading::allocation_folder_of(path).is_some();
        os::rule_out(pids, reading::may_be_task_cgroup, is_task_file)
    }
}

/// Reads the processes of one observation, each at most once.
pub(super) struct Reader<S> {
    source: S,
    depth: Depth,
    described: HashSet<Pid>,
    inspected: HashSet<Pid>,
}

impl<S: Source> Reader<S> {
    pub(super) fn new(source: S, depth: Depth) -> Self {
        Self { source, depth, described: HashSet::new(), inspected: HashSet::new() }
    }

    pub(super) fn describe(
        &mut self,
        processes: &mut [Process],
        is_wanted: impl Fn(&Process) -> bool,
    ) -> io::Result<()> {
        for process in processes {
            if is_wanted(process) && self.described.insert(process.pid()) {
                self.source.describe(process).map_err(about(process.pid()))?;
            }
        }
        Ok(())
    }

    /// Describes whoever can be an agent or a helper.
    ///
    /// An executor leads a session, and Nomad always has several threads. The embedded agent mostly
    /// has this program's name. If it has not, it is not found, and the caller describes everyone.
    pub(super) fn programs(&mut self, processes: &mut [Process], observer: Pid) -> io::Result<()> {
        self.describe(processes, |it| it.leads_session() || it.threads > 1)?;
        let known = processes.iter().filter(|it| it.pid() == observer || is_agent(it));
        let names: HashSet<_> = known.map(|process| process.name.clone()).collect();
        self.describe(processes, |it| names.contains(&it.name))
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

    fn inspect(&mut self, processes: &mut [Process], wanted: HashSet<Pid>) -> io::Result<()> {
        // An explanation names a process's parent.
        let chosen = processes.iter().filter(|it| wanted.contains(&it.pid()));
        let parents: HashSet<_> = chosen.map(|it| it.parent).collect();
        self.describe(processes, |it| wanted.contains(&it.pid()) || parents.contains(&it.pid()))?;
        for process in processes.iter_mut().filter(|it| wanted.contains(&it.pid())) {
            if self.inspected.insert(process.pid()) && process.is_alive() {
                self.source.inspect(process, self.depth).map_err(about(process.pid()))?;
            }
        }
        Ok(())
    }

    fn passed_over(&self, observation: &Observation, tree: &ProcessTree) -> HashSet<Pid> {
        let rest = observation.processes.iter().filter(|it| !self.described.contains(&it.pid()));
        match reading::shortcut(observation) {
            Shortcut::None => HashSet::new(),
            Shortcut::OthersSessions => {
                rest.filter(|it| tree.is_led_by_another(it)).map(Process::pid).collect()
            }
            Shortcut::WithoutCgroupOrOutput => {
                self.source.rule_out(&rest.map(Process::pid).collect::<Vec<_>>())
            }
        }
    }
}

fn about(pid: Pid) -> impl FnOnce(io::Error) -> io::Error {
    move |error| io::Error::new(error.kind(), format!("pid {pid}: {error}"))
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
