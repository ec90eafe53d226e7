//! Reads the agent's disks, and what its tasks have left in the kernel besides processes.

use std::collections::HashSet;
use std::io;

use crate::attribute::reading;
use crate::model::{Allocation, Observation, Problem, Unchecked};
use crate::os;

const LEFTOVERS: &str = "mounts and cgroups of finished allocations";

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
        observation.unchecked.push(Unchecked::note(LEFTOVERS, error.to_string()));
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

/// Whether a mount or an empty cgroup is of an allocation that is not listed.
pub(super) fn has_unlisted(observation: &Observation) -> bool {
    let mut paths = observation.mounts.iter().chain(&observation.empty_cgroups);
    paths.any(|path| !is_of_any(path, observation.listed()))
}

/// Drops what belongs to an allocation that only the `later` list has.
pub(super) fn keep_proven_leftovers(
    observation: &mut Observation,
    later: Result<Vec<Allocation>, Problem>,
) {
    let Observation { mounts, empty_cgroups, allocations, unchecked, .. } = observation;
    let listed = allocations.as_deref().unwrap_or_default();
    for paths in [mounts, empty_cgroups] {
        paths.retain(|it| {
            is_of_any(it, listed) || later.as_ref().is_ok_and(|all| !is_of_any(it, all))
        });
    }
    unchecked.extend(later.err().map(|it| Unchecked::note(LEFTOVERS, it.message)));
}

fn is_of_any(path: &str, allocations: &[Allocation]) -> bool {
    allocations.iter().any(|it| path.contains(it.id.as_str()))
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::stage::{ALLOC, Stage};

    #[test]
    fn the_mounts_of_an_allocation_that_has_just_arrived_are_no_leftovers() {
        let mut observation = Stage::new().0;
        let later = observation.allocations.replace(Vec::new()).unwrap();
        let gone = "cccccccc-0000-4000-8000-000000000000/web/secrets";
        observation.mounts = vec![format!("{ALLOC}/web/secrets"), gone.to_owned()];
        assert!(has_unlisted(&observation));
        keep_proven_leftovers(&mut observation, Ok(later));
        assert_eq!(observation.mounts, [gone]);
    }
}
