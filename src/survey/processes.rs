//! The OS's part of an observation.

use std::collections::HashSet;
use std::io;
use std::time::Duration;

use super::Bystanders;
use super::candidates::Reader;
use super::containers;
use super::locality::{self, Place};
use super::source::Kernel;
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

/// `place` is `None` if no agent was named or found. `engine` is the socket that was named, if one was.
pub(super) fn read(
    observation: &mut Observation,
    place: io::Result<Option<Place>>,
    depth: Depth,
    engine: Option<&str>,
    skipped: &Bystanders,
) {
    if let Err(error) = place.and_then(|place| try_read(observation, place, depth, engine, skipped))
    {
        // Half of the evidence could make an orphan of a healthy process.
        (observation.processes, observation.locality) = (Vec::new(), Locality::Unproven);
        observation.engines.clear();
        observation.drivers.clear();
        let reason = format!("cannot read the kernel's tables: {error}");
        observation.unchecked.push(Unchecked::gap("this host's processes", reason));
    }
}

fn try_read(
    observation: &mut Observation,
    place: Option<Place>,
    depth: Depth,
    engine: Option<&str>,
    skipped: &Bystanders,
) -> io::Result<()> {
    let mut processes = match place {
        Some(Place::Elsewhere) => Vec::new(),
        _ if skipped.is_empty() => os::process_table()?,
        _ => os::processes_besides(|pid, entry| skipped.contains(pid, entry))?,
    };
    observation.host = os::host()?;
    let mut reader = Reader::new(|| Kernel::new(observation), depth);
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
    super::driver::read(observation);
    containers::find_engines(observation, engine)?;
    containers::read_forwards(observation);
    read_tasks(observation, reader, skipped)
}

pub(super) fn read_again(observation: &mut Observation, depth: Depth) -> io::Result<()> {
    (observation.processes, observation.host) = (os::process_table()?, os::host()?);
    let mut reader = Reader::new(|| Kernel::new(observation), depth);
    reader.describe(&mut observation.processes, |_| true)?;
    read_tasks(observation, reader, &Bystanders::default())
}

fn read_tasks(
    observation: &mut Observation,
    mut reader: Reader<Kernel>,
    skipped: &Bystanders,
) -> io::Result<()> {
    let of_drivers = observation.drivers.iter().flat_map(|it| it.runs.iter().flatten());
    let records = observation.records.iter().flatten().chain(of_drivers.map(|it| &it.record));
    let tags = records.filter_map(|record| record.run_tag).collect();
    let mut members = HashSet::new();
    for is_last in [false, false, true] {
        os::find_run_tags(&mut observation.processes, &tags)?;
        members = reader.tasks(observation)?;
        if is_last || !add_successors(&mut observation.processes, skipped)? {
            break;
        }
    }
    os::compare_outputs(observation.processes.iter_mut().filter(|it| members.contains(&it.pid())));
    Ok(())
}

/// A worker that keeps replacing itself can end before it is read, and its successor is not in the
/// table. So this adds what is new in sessions without a leader, and tells if anything is.
fn add_successors(table: &mut Vec<Process>, skipped: &Bystanders) -> io::Result<bool> {
    let known: HashSet<_> = table.iter().map(Process::pid).collect();
    let new =
        os::processes_besides(|pid, entry| known.contains(&pid) || skipped.contains(pid, entry))?;
    let alive = table.iter().chain(&new).filter(|it| it.is_alive());
    let leaders: HashSet<_> = alive.map(Process::pid).chain([Pid(0)]).collect();
    table.extend(new.into_iter().filter(|it| !leaders.contains(&it.session)));
    Ok(table.len() > known.len())
}
