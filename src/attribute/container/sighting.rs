//! Each container on the host, with its processes.

use std::collections::{BTreeMap, HashMap};
use std::net::SocketAddr;

use super::Containerised;
use crate::attribute::scope::Scope;
use crate::model::{Container, EngineKind, Port, Process, Protocol};

/// An engine, and a container's id there.
type Key<'a> = (EngineKind, &'a str);

pub(super) struct Sighting<'a> {
    pub container: Containerised,
    /// Oldest first.
    pub members: Vec<&'a Process>,
    pub main: Option<&'a Process>,
}

/// Oldest first. A container without a process counts only if its shim is still there.
pub(super) fn sightings<'a>(scope: &Scope<'a>) -> Vec<Sighting<'a>> {
    let engines = &scope.observation.engines;
    if engines.is_empty() {
        return Vec::new();
    }
    let mut listed: HashMap<Key, &Container> = HashMap::new();
    for engine in engines {
        let containers = engine.containers().unwrap_or_default().iter();
        listed.extend(containers.map(|it| ((engine.kind, it.id.as_str()), it)));
    }
    let shims: HashMap<_, _> = scope.trusted().filter_map(|it| Some((shim_of(it)?, it))).collect();
    let proxies: HashMap<_, _> =
        scope.trusted().filter_map(|it| Some((proxied_port(it)?, it.pid()))).collect();

    let mut members = members(scope);
    members.retain(|(kind, _), _| scope.observation.engine(*kind).is_some());
    for &key in listed.keys().filter(|(_, id)| shims.contains_key(id)) {
        members.entry(key).or_default();
    }
    let sighting = |((engine, id), mut members): (Key, Vec<&'a Process>)| {
        members.sort_by_key(|it| (it.started(), it.pid()));
        let listed = listed.get(&(engine, id)).copied();
        let shim = shims.get(id).map(|it| it.pid());
        let ports = listed.iter().flat_map(|it| &it.ports);
        // `docker exec` starts children of the shim too, but later.
        let main = members.iter().find(|it| Some(it.parent) == shim).or(members.first()).copied();
        let container = Containerised {
            id: id.into(),
            engine,
            proxies: ports.filter_map(|port| Some((*port, *proxies.get(port)?))).collect(),
            listed: listed.cloned(),
            shim,
        };
        Sighting { container, members, main }
    };
    let mut all: Vec<_> = members.into_iter().map(sighting).collect();
    all.sort_by_key(|it| it.main.map(Process::started));
    all
}

/// Only session leaders are sure to have had their cgroups read, so the rest go with their leader.
fn members<'a>(scope: &Scope<'a>) -> BTreeMap<Key<'a>, Vec<&'a Process>> {
    // The agent may itself be in a container, with its engine and its tasks.
    let holds_agent =
        |key: &Key| scope.agent.is_some_and(|it| it.containers().any(|it| it == *key));
    let own = |process: &'a Process| process.containers().find(|key| !holds_agent(key));
    let container_of = |process: &'a Process| match process.main_cgroup {
        Some(_) => own(process),
        None => own(scope.tree.session_leader(process)?),
    };
    let mut members: BTreeMap<_, Vec<_>> = BTreeMap::new();
    for process in scope.alive() {
        if let Some(key) = container_of(process) {
            members.entry(key).or_default().push(process);
        }
    }
    members
}

fn program(process: &Process) -> &str {
    process.command.first().and_then(|path| path.rsplit('/').next()).unwrap_or_default()
}

fn option<'a>(process: &'a Process, name: &str) -> Option<&'a str> {
    process.command.iter().skip_while(|word| *word != name).nth(1).map(String::as_str)
}

/// The id of the container that this shim serves.
fn shim_of(process: &Process) -> Option<&str> {
    match program(process) {
        "conmon" => {
            option(process, "-c").filter(|_| option(process, "--exec-process-spec").is_none())
        }
        _ => option(process, "-id").filter(|_| is_containerd_shim(process)),
    }
}

pub(in crate::attribute) fn is_containerd_shim(process: &Process) -> bool {
    program(process).starts_with("containerd-shim") && option(process, "-id").is_some()
}

fn proxied_port(process: &Process) -> Option<Port> {
    let protocol = match option(process, "-proto").filter(|_| is_proxy(process))? {
        "tcp" => Protocol::Tcp,
        "udp" => Protocol::Udp,
        _ => return None,
    };
    let (ip, port) = (option(process, "-host-ip")?, option(process, "-host-port")?);
    Some(Port { protocol, address: SocketAddr::new(ip.parse().ok()?, port.parse().ok()?) })
}

/// A shim or a proxy, by its command line, which is only a claim.
pub(crate) fn is_engines_helper(process: &Process) -> bool {
    shim_of(process).is_some() || is_proxy(process)
}

/// By its name, which is only a claim, but which a zombie still has.
pub(in crate::attribute) fn is_proxy(process: &Process) -> bool {
    process.name == "docker-proxy"
}
