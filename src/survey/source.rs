//! Reads the costly fields of one process from the OS.

use std::collections::{HashMap, HashSet};
use std::io;

use super::Depth;
use crate::attribute::{is_agent, is_helper, reading};
use crate::model::{ContainerView, FileId, Observation, Pid, Process, redact};
use crate::os::{self, Descriptors, FolderFinder, HoldingsReader};

/// Where the costly fields come from.
pub(super) trait Source: Send {
    /// Reads its command alone, and keeps that only if it is an agent's or a helper's.
    fn recognise(&mut self, process: &mut Process) -> io::Result<()>;

    fn describe(&mut self, process: &mut Process) -> io::Result<()>;

    fn inspect(&mut self, process: &mut Process, depth: Depth) -> io::Result<()>;

    /// One of the files of a task that it has open. `None`: none was seen.
    fn task_file(&self, process: &Process) -> Option<String>;

    /// Processes that are seen to be in no cgroup of a task. Some may be left out, to keep the
    /// cost below that of asking this many `processes` one by one.
    fn outside_task_cgroups(&self, processes: usize) -> HashSet<Pid>;

    /// Those that are seen to write to no task's file.
    fn writing_elsewhere(&self, pids: &[Pid]) -> Vec<Pid>;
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
        if process.namespaces.is_none() && reading::needs_namespaces(process) {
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
    fn recognise(&mut self, process: &mut Process) -> io::Result<()> {
        os::read_command(process)?;
        if !is_helper(process) {
            // The rest may have secrets, and is masked when the agent is described.
            process.command.truncate(if is_agent(process) { 2 } else { 0 });
        }
        Ok(())
    }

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
        let descriptors = match depth {
            Depth::Everyone => Descriptors::OpenAndAwaited,
            // A shim has dozens of descriptors, and none is a port, a lock or a task's log.
            _ if reading::is_containerd_shim(process) => Descriptors::None,
            // A helper has many threads, and none that waits for a task's lock.
            _ if is_helper(process) => Descriptors::Open,
            _ => Descriptors::OpenAndAwaited,
        };
        let (pid, needs_folder) = (process.readable_id(), is_helper(process));
        let files = self.holdings.read(process, descriptors)?;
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

    fn task_file(&self, process: &Process) -> Option<String> {
        os::open_file(process.readable_id(), |path| reading::allocation_folder_of(path).is_some())
    }

    fn outside_task_cgroups(&self, processes: usize) -> HashSet<Pid> {
        os::outside_cgroups(processes, reading::may_be_task_cgroup)
    }

    fn writing_elsewhere(&self, pids: &[Pid]) -> Vec<Pid> {
        os::writing_elsewhere(pids, |path| reading::allocation_folder_of(path).is_some())
    }
}
