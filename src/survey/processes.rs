//! The OS's part of a look.

use std::collections::HashSet;
use std::io;
use std::time::Duration;

use super::locality::{self, Place};
use crate::attribute::{attribute, is_agent, is_helper};
use crate::model::{
    Locality, Look, Pid, Platform, Process, ProcessTree, TaskState, Unchecked, redact,
};
use crate::os::{self, HoldingsReader};

/// A healthy host with a hundred thousand processes needs a tenth of this.
pub const PATIENCE: Duration = Duration::from_mins(1);

/// Whose ports, locks and marks are read.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Depth {
    /// Those that diagnosis needs.
    Tasks,
    Everyone,
}

/// `place` is `None` if no agent was named or found.
pub fn read(look: &mut Look, place: Option<Place>, depth: Depth) {
    if let Err(error) = try_read(look, place, depth) {
        look.unchecked
            .push(Unchecked::gap("this host's processes", format!("cannot read /proc: {error}")));
    }
}

fn try_read(look: &mut Look, place: Option<Place>, depth: Depth) -> io::Result<()> {
    let processes = if matches!(place, Some(Place::Elsewhere)) { Vec::new() } else { table()? };
    look.host = os::host()?;
    let located = place.map(|place| locality::locate(look.agent.as_ref(), &place, &processes));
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
        look.unchecked.push(Unchecked::gap(
            "other users' processes",
            "/proc is mounted with hidepid; run as root",
        ));
    }
    look.alloc_dirs = look.agent.as_ref().map(locality::alloc_dirs).unwrap_or_default();
    look.processes = processes;
    read_holdings(look, depth);
    Ok(())
}

pub fn read_again(look: &mut Look, depth: Depth) -> io::Result<()> {
    (look.processes, look.host) = (table()?, os::host()?);
    read_holdings(look, depth);
    Ok(())
}

/// Secrets are masked here, so that no later output can show them.
fn table() -> io::Result<Vec<Process>> {
    let mut processes = os::process_table()?;
    for process in &mut processes {
        os::describe(process);
        if !is_helper(process) {
            redact(&mut process.command);
        }
    }
    Ok(processes)
}

/// What one round reads can bring more processes into a run, so there are two.
fn read_holdings(look: &mut Look, depth: Depth) {
    let marks: HashSet<_> =
        look.records.iter().flatten().filter_map(|record| record.mark).collect();
    os::find_marks(&mut look.processes, &marks);
    let mut reader = HoldingsReader::default();
    let mut done = HashSet::new();
    for _ in 0..2 {
        let wanted = worth_reading(look, depth);
        for process in &mut look.processes {
            if wanted.contains(&process.pid()) && process.is_alive() && done.insert(process.pid()) {
                reader.read(process);
            }
        }
    }
    let members: HashSet<_> = attribute(look, &ProcessTree::new(&look.processes)).pids().collect();
    os::compare_outputs(
        look.processes.iter_mut().filter(|process| members.contains(&process.pid())),
    );
}

fn worth_reading(look: &Look, depth: Depth) -> HashSet<Pid> {
    let live = || look.listed().iter().filter(|allocation| !allocation.client_status.is_finished());
    // Anybody may be holding the port of a task that is down.
    let seeks_port =
        live().filter(|it| !it.ports.is_empty()).flat_map(|it| &it.tasks).any(|task| {
            task.restarts > 0
                && (task.state == TaskState::Pending || task.started.is_some_and(is_recent))
        });
    // A container is known only by the environment of its first process.
    let seeks_containers = live().flat_map(|it| &it.tasks).any(|task| !task.has_executor());
    let tree = ProcessTree::new(&look.processes);
    let attribution = attribute(look, &tree);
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
