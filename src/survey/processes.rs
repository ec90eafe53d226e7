//! The OS's part of an observation.

use std::collections::HashSet;
use std::io;
use std::time::Duration;

use super::candidates::{Kernel, Reader};
use super::locality::{self, Place};
use crate::model::{Locality, Observation, Pid, Platform, Process, Unchecked};
use crate::os;

/// A healthy host with a hundred thousand processes needs a tenth of this.
pub(super) const READ_TIMEOUT: Duration = Duration::from_mins(1);

/// How much is read beyond the process table. The report is the same at every depth.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Depth {
    /// All that can have a part in a finding, and nothing of other processes.
    Candidates,
    /// Also every process's command, cgroups and outputs.
    Tasks,
    /// Also every process's ports, locks and task variables.
    Everyone,
}

/// `place` is `None` if no agent was named or found.
pub(super) fn read(observation: &mut Observation, place: io::Result<Option<Place>>, depth: Depth) {
    if let Err(error) = place.and_then(|place| try_read(observation, place, depth)) {
        // Half of the evidence could make an orphan of a healthy process.
        (observation.processes, observation.locality) = (Vec::new(), Locality::Unproven);
        let reason = format!("cannot read the kernel's tables: {error}");
        observation.unchecked.push(Unchecked::gap("this host's processes", reason));
    }
}

fn try_read(observation: &mut Observation, place: Option<Place>, depth: Depth) -> io::Result<()> {
    let is_elsewhere = matches!(place, Some(Place::Elsewhere));
    let mut processes = if is_elsewhere { Vec::new() } else { os::process_table()? };
    observation.host = os::host()?;
    let mut reader = Reader::new(Kernel::new(observation), depth);
    let agent = observation.agent.as_ref();
    let locate = |all: &[_]| Some(locality::locate(agent, place.as_ref()?, all));
    let mut located = None;
    if depth == Depth::Candidates {
        reader.programs(&mut processes, observation.host.observer)?;
        located = locate(&processes).filter(|it| matches!(it, Ok(Locality::Local { .. })));
    }
    // Nobody is passed over unless the agent has been found.
    if located.is_none() {
        reader.describe(&mut processes, |_| true)?;
        located = locate(&processes);
    }
    observation.locality =
        located.unwrap_or(Ok(Locality::Unproven)).unwrap_or_else(|(locality, reason)| {
            let what = match locality {
                Locality::Remote => "the node's processes",
                _ => "whether the agent runs on this host",
            };
            observation.unchecked.push(Unchecked::gap(what, reason));
            locality
        });
    if observation.locality == Locality::Remote {
        return Ok(());
    }
    // The agent's own user sees all that the agent could have started.
    if os::table_is_filtered() && observation.agent_user() != Some(observation.host.observer_user) {
        let reason = match observation.host.platform {
            Platform::Linux => "/proc is mounted with hidepid; run as root",
            Platform::Windows => "Windows shows them to administrators; use an elevated prompt",
        };
        observation.unchecked.push(Unchecked::gap("other users' processes", reason));
    }
    observation.alloc_dirs = agent.map(locality::alloc_dirs).unwrap_or_default();
    // If it is gone, its path is compared instead, for processes that see the agent's paths.
    let folder = agent.and_then(|it| it.alloc_dir.as_ref()).zip(observation.agent_process());
    observation.alloc_folder = folder.and_then(|(dir, it)| os::file_id_for(it.pid, dir).ok());
    if let Some(agent) = observation.agent_process() {
        observation.cgroup_root = os::cgroup_root_for(agent.pid)?;
    }
    observation.processes = processes;
    super::storage::read(observation);
    read_tasks(observation, reader)
}

pub(super) fn read_again(observation: &mut Observation, depth: Depth) -> io::Result<()> {
    (observation.processes, observation.host) = (os::process_table()?, os::host()?);
    let mut reader = Reader::new(Kernel::new(observation), depth);
    reader.describe(&mut observation.processes, |_| true)?;
    read_tasks(observation, reader)
}

fn read_tasks(observation: &mut Observation, mut reader: Reader<Kernel>) -> io::Result<()> {
    let tags = observation.records.iter().flatten().filter_map(|record| record.run_tag).collect();
    let mut members = HashSet::new();
    for is_last in [false, false, true] {
        let were_alive = detached(observation);
        os::find_run_tags(&mut observation.processes, &tags)?;
        members = reader.tasks(observation)?;
        if is_last || !add_successors(observation, &were_alive)? {
            break;
        }
    }
    os::compare_outputs(observation.processes.iter_mut().filter(|it| members.contains(&it.pid())));
    Ok(())
}

/// The live processes whose parent is init, and that lead no session.
fn detached(observation: &Observation) -> HashSet<Pid> {
    let is_detached =
        |it: &&Process| it.is_alive() && it.parent == Pid::INIT && !it.leads_session();
    observation.processes.iter().filter(is_detached).map(Process::pid).collect()
}

/// A worker that keeps replacing itself can end while it is being read, and its successor is not in
/// the table. So this adds what is new in the sessions of such processes, and tells if anything is.
fn add_successors(observation: &mut Observation, were_alive: &HashSet<Pid>) -> io::Result<bool> {
    let table = &mut observation.processes;
    let ended = table.iter().filter(|it| !it.is_alive() && were_alive.contains(&it.pid()));
    let sessions: HashSet<_> = ended.map(|it| it.session).collect();
    if sessions.is_empty() {
        return Ok(false);
    }
    let known: HashSet<_> = table.iter().map(Process::pid).collect();
    let is_successor = |it: &Process| sessions.contains(&it.session) && !known.contains(&it.pid());
    table.extend(os::process_table()?.into_iter().filter(is_successor));
    Ok(table.len() > known.len())
}
