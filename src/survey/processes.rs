//! The OS's part of an observation.

use std::collections::HashSet;
use std::io;
use std::sync::Arc;
use std::time::Duration;

use super::Bystanders;
use super::candidates::Reader;
use super::containers;
use super::idle::IdleRows;
use super::locality::{self, Place};
use super::source::Kernel;
use crate::attribute::{Focus, is_agent, reading};
use crate::model::{Agent, Host, Locality, Observation, Pid, Platform, Process, Unchecked};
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

/// What is to be read.
pub(super) struct Request {
    pub depth: Depth,
    /// The engine's socket, if one was named.
    pub engine: Option<String>,
    pub skipped: Arc<Bystanders>,
    /// The allocations that were asked about, if the rest of the node was not.
    pub only: Option<String>,
}

/// What can be read before the API has listed the allocations.
pub(super) struct Table {
    host: Host,
    processes: Vec<Process>,
    /// `None` if no agent was named or found.
    located: Option<Result<Locality, (Locality, String)>>,
    reader: Reader<Kernel>,
    idle: IdleRows,
}

impl Table {
    /// `place` is `None` if no agent was named or found.
    pub(super) fn read(
        request: &Request,
        agent: Option<Agent>,
        place: Option<Place>,
        mut idle: Option<IdleRows>,
    ) -> io::Result<Self> {
        let Request { depth, skipped, only, .. } = request;
        let processes = match (&place, &mut idle) {
            (Some(Place::Elsewhere), _) => Vec::new(),
            _ if !skipped.is_empty() => {
                os::processes_besides(|pid, entry| skipped.contains(pid, entry))?
            }
            (_, Some(idle)) if os::PLATFORM.is_linux() => idle.read_table()?,
            _ => os::process_table()?,
        };
        let mut seen = Observation { agent, processes, host: os::host()?, ..Default::default() };
        let mut reader = Reader::new(|| Kernel::new(&seen), *depth);
        let locate = |it: &Observation| {
            Some(locality::locate(it.agent.as_ref(), place.as_ref()?, &it.processes))
        };
        let mut located = None;
        if *depth == Depth::Candidates {
            reader.programs(&mut seen, only.is_some())?;
            located = locate(&seen).filter(|it| matches!(it, Ok(Locality::Local { .. })));
        }
        if located.is_some() {
            // Which helpers a focus needs is not known yet.
            let is_needed = if only.is_some() { is_agent } else { reading::is_always_inspected };
            let needed =
                seen.processes.iter().filter(|it| is_needed(it)).map(Process::pid).collect();
            reader.inspect(&mut seen.processes, needed)?;
        } else {
            // Nobody is passed over unless the agent has been found.
            reader.describe(&mut seen.processes, |_| true)?;
            located = locate(&seen);
        }
        let Observation { host, processes, .. } = seen;
        Ok(Self { host, processes, located, reader, idle: idle.unwrap_or_default() })
    }
}

/// Adds the table to the observation, and reads the rest. Gives the rows that may be used again.
pub(super) fn read(
    observation: &mut Observation,
    table: io::Result<Table>,
    request: &Request,
) -> IdleRows {
    table.and_then(|table| try_read(observation, table, request)).unwrap_or_else(|error| {
        // Half of the evidence could make an orphan of a healthy process.
        (observation.processes, observation.locality) = (Vec::new(), Locality::Unproven);
        observation.engines.clear();
        observation.drivers.clear();
        let reason = format!("cannot read the kernel's tables: {error}");
        observation.unchecked.push(Unchecked::gap("this host's processes", reason));
        IdleRows::default()
    })
}

fn try_read(
    observation: &mut Observation,
    table: Table,
    request: &Request,
) -> io::Result<IdleRows> {
    let Table { host, processes, located, mut reader, mut idle } = table;
    observation.host = host;
    let agent = observation.agent.as_ref();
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
        return Ok(IdleRows::default());
    }
    // The agent's own user sees all that the agent could have started.
    if os::table_is_filtered() && observation.agent_user() != Some(observation.host.observer_user) {
        let reason = match observation.host.platform {
            Platform::Linux => "/proc is mounted with hidepid; run as root",
            Platform::Windows => "Windows shows them to administrators; use an elevated prompt",
        };
        observation.unchecked.push(Unchecked::gap("other users' processes", reason));
    }
    if let Some(agent) = agent {
        observation.alloc_dirs = locality::alloc_dirs(agent);
        // If it is gone, its path is compared instead, for processes that see the agent's paths.
        let folder = agent.alloc_dir.as_ref().zip(observation.agent_process());
        observation.alloc_folder = folder.and_then(|(dir, it)| os::file_id_for(it.pid, dir).ok());
    }
    if let Some(agent) = observation.agent_process() {
        observation.cgroup_root = os::cgroup_root_for(agent.pid)?;
    }
    observation.processes = processes;
    super::storage::read(observation);
    super::driver::read(observation);
    containers::find_engines(observation, request.engine.as_deref())?;
    containers::read_forwards(observation);
    let left_out = match &request.only {
        Some(query) => {
            reader.leave_out(&Focus::new(observation, query).unrelated(), observation)?
        }
        None => HashSet::new(),
    };
    read_tasks(observation, reader, &request.skipped, &left_out)?;
    idle.keep_only_unrelated(observation);
    Ok(idle)
}

pub(super) fn read_again(observation: &mut Observation, depth: Depth) -> io::Result<()> {
    (observation.processes, observation.host) = (os::process_table()?, os::host()?);
    let mut reader = Reader::new(|| Kernel::new(observation), depth);
    reader.describe(&mut observation.processes, |_| true)?;
    read_tasks(observation, reader, &Bystanders::default(), &HashSet::new())
}

fn read_tasks(
    observation: &mut Observation,
    mut reader: Reader<Kernel>,
    skipped: &Bystanders,
    left_out: &HashSet<Pid>,
) -> io::Result<()> {
    let of_drivers = observation.drivers.iter().flat_map(|it| it.runs.iter().flatten());
    let records = observation.records.iter().flatten().chain(of_drivers.map(|it| &it.record));
    let tags = records.filter_map(|record| record.run_tag).collect();
    let mut members = HashSet::new();
    for is_last in [false, false, true] {
        os::find_run_tags(&mut observation.processes, &tags)?;
        members = reader.tasks(observation)?;
        if is_last || !add_successors(&mut observation.processes, skipped, left_out)? {
            break;
        }
    }
    os::compare_outputs(observation.processes.iter_mut().filter(|it| members.contains(&it.pid())));
    Ok(())
}

/// A worker that keeps replacing itself can end before it is read, and its successor is not in the
/// table. So this adds what is new in sessions without a leader, and tells if anything is.
fn add_successors(
    table: &mut Vec<Process>,
    skipped: &Bystanders,
    left_out: &HashSet<Pid>,
) -> io::Result<bool> {
    let length = table.len();
    let known: HashSet<_> =
        table.iter().map(Process::pid).chain(left_out.iter().copied()).collect();
    let new =
        os::processes_besides(|pid, entry| known.contains(&pid) || skipped.contains(pid, entry))?;
    let alive = table.iter().chain(&new).filter(|it| it.is_alive());
    let leaders: HashSet<_> =
        alive.map(Process::pid).chain([Pid(0)]).chain(left_out.iter().copied()).collect();
    table.extend(new.into_iter().filter(|it| !leaders.contains(&it.session)));
    Ok(table.len() > length)
}
