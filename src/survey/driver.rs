//! Finds and reads the data folders of opsctl's task driver.
//!
//! The node's attributes name the folder that is in use. Processes name the others: that of an agent
//! which is down or has lost its plugin, and those of other agents, whose tasks must be set aside.

use std::collections::BTreeMap;
use std::io;

use crate::attribute::reading;
use crate::driver::inspect;
use crate::model::{AgentKind, DriverFolder, DriverName, Observation, Pid, Unchecked};
use crate::os;

/// The executors' command lines must have been read.
pub(super) fn read(observation: &mut Observation) {
    if observation.kind() == Some(AgentKind::Embedded) || !observation.host.platform.is_linux() {
        return;
    }
    let named = observation.node.iter().flat_map(|node| &node.driver_folders);
    let mut folders: BTreeMap<(DriverName, String), Vec<_>> =
        named.map(|(name, path)| ((*name, path.clone()), Vec::new())).collect();
    // Anybody can name a folder, and fill it with records.
    let user = observation.agent_user();
    for process in observation.processes.iter().filter(|it| user.is_none_or(|user| user == it.user))
    {
        if let Some((folder, run)) = reading::driver_folder_of(process) {
            folders.entry(folder).or_default().extend(run);
        }
    }
    for ((name, path), with_executor) in folders {
        let is_named = observation.driver_folder(name) == Some(&path);
        let read = match observation.agent_process().filter(|_| is_named) {
            Some(agent) => check_same_view(observation, agent.pid, &path),
            None => Ok(()),
        };
        let folder = read.and_then(|()| inspect(name, &path, with_executor));
        let folder = folder.unwrap_or_else(|error| {
            let mut reason = format!("cannot read {path}: {error}");
            if error.kind() == io::ErrorKind::PermissionDenied {
                reason += "; run as root";
            }
            let what = format!("the runs of the {name} driver");
            observation.unchecked.push(Unchecked::gap(what, reason));
            DriverFolder { name, path, plugin: None, agent: None, runs: None }
        });
        observation.drivers.push(folder);
    }
}

/// The folder's path, and the PIDs in its records, mean other things outside the agent's container.
fn check_same_view(observation: &Observation, agent: Pid, path: &str) -> io::Result<()> {
    let view = |pid| {
        let folder = os::unless_missing(os::file_id_for(pid, path))?;
        io::Result::Ok((folder, os::namespaces(pid)?.pid))
    };
    match view(agent)? == view(observation.host.observer)? {
        true => Ok(()),
        false => Err(io::Error::other("the agent is in a container; run opsctl inside it")),
    }
}
