//! Reads the agent's disks, and what its tasks have left in the kernel besides processes.

use std::collections::HashSet;
use std::io;

use crate::attribute::reading;
use crate::model::{Observation, Unchecked};
use crate::os;

pub(super) fn read(observation: &mut Observation) {
    let Some((agent, process)) = observation.agent.clone().zip(observation.agent_process()) else {
        return;
    };
    for folder in agent.data_dir.iter().chain(&agent.alloc_dir) {
        match os::disk(process.pid, folder) {
            Ok(disk) => observation.disks.push(disk),
            Err(error) => {
                let reason = match error.kind() {
                    io::ErrorKind::NotFound => {
                        "it has been moved or deleted, and the agent needs it to start tasks".into()
                    }
                    _ => error.to_string(),
                };
                let what = format!("the free space of {folder}");
                observation.unchecked.push(Unchecked::gap(what, reason));
            }
        }
    }
    // These only ever give information, so a failure leaves the report complete.
    if let Err(error) = read_leftovers(observation) {
        let what = "mounts and cgroups of finished allocations";
        observation.unchecked.push(Unchecked::note(what, error.to_string()));
    }
}

fn read_leftovers(observation: &mut Observation) -> io::Result<()> {
    let Some(agent) = observation.agent_process() else { return Ok(()) };
    let inside = |point: String| {
        let mut folders = observation.alloc_dirs.iter();
        folders.find_map(|it| Some(point.strip_prefix(it)?.strip_prefix('/')?.to_owned()))
    };
    observation.mounts = os::mount_points(agent.pid)?.into_iter().filter_map(inside).collect();

    let live = observation.listed().iter().filter(|it| !it.client_status.is_finished());
    let live: HashSet<_> = live.map(|it| it.id.as_str()).collect();
    let is_unused = |name: &str| reading::allocation_in(name).is_some_and(|id| !live.contains(id));
    let mut empty = Vec::new();
    for parent in reading::cgroup_parents(observation) {
        empty.extend(os::empty_cgroups(&parent, is_unused)?);
    }
    observation.empty_cgroups = empty;
    Ok(())
}
