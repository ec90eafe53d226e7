//! The OS's part of a look.

use std::collections::HashSet;
use std::io;
use std::time::Duration;

use super::candidates::{Describer, Kernel};
use super::locality::{self, Place};
use crate::attribute::{Attribution, attribute, is_agent, is_helper};
use crate::model::{Locality, Look, Pid, Platform, ProcessTree, TaskState, Unchecked};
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
pub fn read(look: &mut Look, place: Option<Place>, depth: Depth) {
    if let Err(error) = try_read(look, place, depth) {
        let reason = format!("cannot read the process table: {error}");
        look.unchecked.push(Unchecked::gap("this host's processes", reason));
    }
}

fn try_read(look: &mut Look, place: Option<Place>, depth: Depth) -> io::Result<()> {
    let is_elsewhere = matches!(place, Some(Place::Elsewhere));
    let mut processes = if is_elsewhere { Vec::new() } else { os::process_table()? };
    look.host = os::host()?;
    let mut describer = Describer::new(Kernel);
    let locate = |all: &[_]| Some(locality::locate(look.agent.as_ref(), place.as_ref()?, all));
    let mut located = None;
    if depth == Depth::Candidates {
        describer.programs(&mut processes, look.host.observer);
        located = locate(&processes).filter(|it| matches!(it, Ok(Locality::Local { .. })));
    }
    // Nobody is passed over unless the agent has been found.
    if located.is_none() {
        describer.everyone(&mut processes);
        located = locate(&processes);
    }
    look.locality =
        located.unwrap_or(Ok(Locality::Unproven)).unwrap_or_else(|(locality, reason)| {
            let what = if locality == Locality::Remote {
                "the node's processes"
            } else {
                "whether the agent runs on this host"
            };
            look.unchecked.push(Unchecked::gap(what, reason));
            locality
        });
    if look.locality == Locality::Remote {
        return Ok(());
    }
    // The agent's own user sees all that the agent could have started.
    if os::table_is_filtered() && look.agent_user() != Some(look.host.observer_user) {
        let reason = match look.host.platform {
            Platform::Linux => "/proc is mounted with hidepid; run as root",
            Platform::Windows => "Windows shows them to administrators; use an elevated prompt",
        };
        look.unchecked.push(Unchecked::gap("other users' processes", reason));
    }
    look.alloc_dirs = look.agent.as_ref().map(locality::alloc_dirs).unwrap_or_default();
    look.processes = processes;
    read_holdings(look, depth, describer);
    Ok(())
}

pub fn read_again(look: &mut Look, depth: Depth) -> io::Result<()> {
    (look.processes, look.host) = (os::process_table()?, os::host()?);
    let mut describer = Describer::new(Kernel);
    describer.everyone(&mut look.processes);
    read_holdings(look, depth, describer);
    Ok(())
}

/// What one round reads can bring more processes into a run, so there are two.
fn read_holdings(look: &mut Look, depth: Depth, mut describer: Describer<Kernel>) {
    let marks: HashSet<_> =
        look.records.iter().flatten().filter_map(|record| record.mark).collect();
    os::find_marks(&mut look.processes, &marks);
    // Reading changes no link.
    let links = ProcessTree::new(&look.processes).links();
    if depth == Depth::Candidates {
        describer.members(look, &links);
    }
    let assess = |look: &Look| {
        let tree = ProcessTree::with_links(&look.processes, &links);
        let attribution = attribute(look, &tree);
        (worth_reading(look, &tree, &attribution, depth), attribution)
    };
    let (mut reader, mut done) = (HoldingsReader::default(), HashSet::new());
    let (mut wanted, mut attribution) = assess(look);
    for _ in 0..2 {
        wanted.retain(|&pid| done.insert(pid));
        if wanted.is_empty() {
            break;
        }
        describer.those(&mut look.processes, |it| wanted.contains(&it.pid()));
        for process in look.processes.iter_mut().filter(|it| wanted.contains(&it.pid())) {
            if process.is_alive() {
                // A helper has many threads, and none that waits for a task's lock.
                reader.read(process, depth == Depth::Everyone || !is_helper(process));
            }
        }
        (wanted, attribution) = assess(look);
    }
    let members: HashSet<_> = attribution.pids().collect();
    // An explanation names a process's parent.
    let parents = look.processes.iter().filter(|it| done.contains(&it.pid())).map(|it| it.parent);
    let named: HashSet<_> = parents.chain(members.iter().copied()).collect();
    describer.those(&mut look.processes, |it| named.contains(&it.pid()));
    os::compare_outputs(
        look.processes.iter_mut().filter(|process| members.contains(&process.pid())),
    );
}

fn worth_reading(
    look: &Look,
    tree: &ProcessTree,
    attribution: &Attribution,
    depth: Depth,
) -> HashSet<Pid> {
    let live = || look.listed().iter().filter(|allocation| !allocation.client_status.is_finished());
    // Anybody may be holding the port of a task that is down.
    let seeks_port =
        live().filter(|it| !it.ports.is_empty()).flat_map(|it| &it.tasks).any(|task| {
            task.restarts > 0
                && (task.state == TaskState::Pending || task.started.is_some_and(is_recent))
        });
    // A container is known only by the environment of its first process.
    let seeks_containers = live().flat_map(|it| &it.tasks).any(|task| !task.has_executor());
    let others = look.processes.iter().filter(|process| {
        let may_be_lost_main = match look.host.platform {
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
