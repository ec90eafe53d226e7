//! The OS's part of a look.

use std::collections::HashSet;
use std::io;
use std::time::Duration;

use super::candidates::{Describer, Kernel};
use super::locality::{self, Place};
use crate::attribute::{Attribution, attribute, is_agent, is_helper};
use crate::model::{Locality, Observation, Pid, Platform, ProcessTree, TaskState, Unchecked};
use crate::os::{self, HoldingsReader};

/// A healthy host with a hundred thousand processes needs a tenth of this.
pub const PATIENCE: Duration = Duration::from_mins(1);

/// How much is read beyond the process table. The report is the same at every depth.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Depth {
    /// All that can have a part in a finding, and nothing of other processes.
    Candidates,
    /// Also every process's command, cgroups and outputs.
    Tasks,
    /// Also every process's ports, locks and marks.
    Everyone,
}

/// `place` is `None` if no agent was named or found.
pub fn read(observation: &mut Observation, place: Option<Place>, depth: Depth) {
    if let Err(error) = try_read(observation, place, depth) {
        let reason = format!("cannot read the process table: {error}");
        observation.unchecked.push(Unchecked::gap("this host's processes", reason));
    }
}

fn try_read(observation: &mut Observation, place: Option<Place>, depth: Depth) -> io::Result<()> {
    let is_elsewhere = matches!(place, Some(Place::Elsewhere));
    let mut processes = if is_elsewhere { Vec::new() } else { os::process_table()? };
    observation.host = os::host()?;
    let mut describer = Describer::new(Kernel);
    let locate =
        |all: &[_]| Some(locality::locate(observation.agent.as_ref(), place.as_ref()?, all));
    let mut located = None;
    if depth == Depth::Candidates {
        describer.programs(&mut processes, observation.host.observer);
        located = locate(&processes).filter(|it| matches!(it, Ok(Locality::Local { .. })));
    }
    // Nobody is passed over unless the agent has been found.
    if located.is_none() {
        describer.everyone(&mut processes);
        located = locate(&processes);
    }
    observation.locality =
        located.unwrap_or(Ok(Locality::Unproven)).unwrap_or_else(|(locality, reason)| {
            let what = if locality == Locality::Remote {
                "the node's processes"
            } else {
                "whether the agent runs on this host"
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
    observation.alloc_dirs =
        observation.agent.as_ref().map(locality::alloc_dirs).unwrap_or_default();
    observation.processes = processes;
    read_holdings(observation, depth, describer);
    Ok(())
}

pub fn read_again(observation: &mut Observation, depth: Depth) -> io::Result<()> {
    (observation.processes, observation.host) = (os::process_table()?, os::host()?);
    let mut describer = Describer::new(Kernel);
    describer.everyone(&mut observation.processes);
    read_holdings(observation, depth, describer);
    Ok(())
}

/// What one round reads can bring more processes into a run, so there are two.
fn read_holdings(observation: &mut Observation, depth: Depth, mut describer: Describer<Kernel>) {
    let marks: HashSet<_> =
        observation.records.iter().flatten().filter_map(|record| record.mark).collect();
    os::find_marks(&mut observation.processes, &marks);
    // Reading changes no link.
    let links = ProcessTree::new(&observation.processes).links();
    if depth == Depth::Candidates {
        describer.members(observation, &links);
    }
    let assess = |observation: &Observation| {
        let tree = ProcessTree::with_links(&observation.processes, &links);
        let attribution = attribute(observation, &tree);
        (worth_reading(observation, &tree, &attribution, depth), attribution)
    };
    let (mut reader, mut done) = (HoldingsReader::default(), HashSet::new());
    let (mut wanted, mut attribution) = assess(observation);
    for _ in 0..2 {
        wanted.retain(|&pid| done.insert(pid));
        if wanted.is_empty() {
            break;
        }
        describer.those(&mut observation.processes, |it| wanted.contains(&it.pid()));
        for process in observation.processes.iter_mut().filter(|it| wanted.contains(&it.pid())) {
            if process.is_alive() {
                // A helper has many threads, and none that waits for a task's lock.
                reader.read(process, depth == Depth::Everyone || !is_helper(process));
            }
        }
        (wanted, attribution) = assess(observation);
    }
    let members: HashSet<_> = attribution.pids().collect();
    // An explanation names a process's parent.
    let parents =
        observation.processes.iter().filter(|it| done.contains(&it.pid())).map(|it| it.parent);
    let named: HashSet<_> = parents.chain(members.iter().copied()).collect();
    describer.those(&mut observation.processes, |it| named.contains(&it.pid()));
    os::compare_outputs(
        observation.processes.iter_mut().filter(|process| members.contains(&process.pid())),
    );
}

fn worth_reading(
    observation: &Observation,
    tree: &ProcessTree,
    attribution: &Attribution,
    depth: Depth,
) -> HashSet<Pid> {
    let live =
        || observation.listed().iter().filter(|allocation| !allocation.client_status.is_finished());
    // Anybody may be holding the port of a task that is down.
    let seeks_port =
        live().filter(|it| !it.ports.is_empty()).flat_map(|it| &it.tasks).any(|task| {
            task.restarts > 0
                && (task.state == TaskState::Pending || task.started.is_some_and(is_recent))
        });
    // A container is known only by the environment of its first process.
    let seeks_containers = live().flat_map(|it| &it.tasks).any(|task| !task.has_executor());
    let others = observation.processes.iter().filter(|process| {
        let may_be_lost_main = match observation.host.platform {
            Platform::Linux => {
                process.group == process.pid() && tree.get(process.session).is_none()
            }
            Platform::Windows => tree.parent(process.pid()).is_none(),
        };
        (depth == Depth::Everyone || seeks_port || may_be_lost_main)
            || (seeks_containers && process.leads_session())
            || (is_agent(process) || is_helper(process))
    });
    others
        .map(|process| process.pid())
        .chain(attribution.pids())
        .chain(attribution.disputed.iter().copied())
        .collect()
}

fn is_recent(time: jiff::Timestamp) -> bool {
    jiff::Timestamp::now().duration_since(time).as_secs() < 60
}
