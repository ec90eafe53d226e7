//! Whether the agent that answered runs on this host, and which process it is.

use std::io;
use std::path::Path;

use super::connect::listeners;
use crate::attribute::is_agent;
use crate::client::{Address, Client};
use crate::model::{Agent, Locality, Process, UserId};
use crate::os::{self, Listener};

/// Where an address leads.
pub(super) enum Place {
    /// An address of this host; the list is empty while nothing listens there.
    Here(Vec<Listener>),
    Elsewhere,
}

pub(crate) fn place_of(client: &Client) -> io::Result<Place> {
    let is_here = matches!(client.address(), Address::Socket(_))
        || client.endpoints().iter().any(|endpoint| os::is_own_address(endpoint.ip()));
    Ok(if is_here { Place::Here(listeners(client)?) } else { Place::Elsewhere })
}

/// `Err` has any locality but `Local`, with the reason. `processes` must have been described.
pub(crate) fn locate(
    agent: Option<&Agent>,
    place: &Place,
    processes: &[Process],
) -> Result<Locality, (Locality, String)> {
    let remote = |reason: &str| {
        Err((Locality::Remote, format!("{reason}, so this is the API's view alone")))
    };
    let Place::Here(listeners) = place else { return remote("the address is another host's") };
    let Some(agent) = agent else { return Ok(Locality::Unproven) };
    if agent.node_id.is_none() {
        return remote("the agent is a server that runs no tasks");
    }
    let owns = |process: &Process| listeners.iter().find(|listener| listener.is_held_by(process));
    let mut agents = processes.iter().filter(|process| is_agent(process));
    let Some((process, &Listener { user, .. })) = agents.find_map(|it| Some((it, owns(it)?)))
    else {
        // An owner whose command is hidden may be the agent after all.
        let is_proxy = |process: &Process| !process.command.is_empty() && owns(process).is_some();
        if listeners.is_empty() || processes.iter().any(is_proxy) {
            return remote("the address leads to a proxy or a forwarded port");
        }
        let reason = match os::current_user() {
            UserId::ROOT => {
                "no process that can be seen from here owns the agent's socket".to_owned()
            }
            _ => format!(
                "the owner of the agent's socket cannot be seen; run as {}",
                os::PLATFORM.superuser()
            ),
        };
        return Err((Locality::Unproven, reason));
    };
    // Otherwise anybody could listen on the port and name the real agent's folder as their own.
    let owner = agent.alloc_dir.as_ref().and_then(|dir| os::file_owner(Path::new(dir)).ok());
    if owner.is_some_and(|owner| !user.may_signal(owner)) {
        return remote("the user that answers does not own the allocation folder that it names");
    }
    Ok(Locality::Local { process: process.identity, user })
}

/// Both spellings of the folder: an executor's command line has it as it was configured, and
/// `/proc` shows open files with links resolved.
pub(super) fn alloc_dirs(agent: &Agent) -> Vec<String> {
    let configured = agent.alloc_dir.iter().map(|dir| dir.trim_end_matches('/').to_owned());
    let resolved = agent.alloc_dir.iter().filter_map(|dir| os::real_path(Path::new(dir)).ok());
    let mut dirs: Vec<_> =
        configured.chain(resolved.map(|dir| dir.to_string_lossy().into_owned())).collect();
    dirs.dedup();
    dirs
}
