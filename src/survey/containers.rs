//! The part of an observation that is about containers: their engines, and CNI's firewall rules.
//!
//! An engine is asked only if the agent has tasks on it, or if containers run that it may have left.

use std::io;
use std::time::Duration;

use super::api::Deadline;
use crate::attribute::reading;
use crate::client::{Address, ClientError, EngineClient};
use crate::model::{
    AgentKind, Container, ContainerView, Engine, EngineAnswer, EngineKind, NetworkMode,
    Observation, Unchecked, UserId,
};
use crate::os;

/// A busy engine can take this long, so a shorter time limit does not show that it is down.
const FAIR_WAIT: Duration = Duration::from_secs(2);

/// Lists the engines that are to be asked, and reads what the kernel shows of their containers.
/// `named` is the socket that the operator has named. Every session leader must have been described.
pub(super) fn find_engines(observation: &mut Observation, named: Option<&str>) -> io::Result<()> {
    if !observation.host.platform.is_linux() || observation.kind() == Some(AgentKind::Embedded) {
        return Ok(());
    }
    for kind in EngineKind::ALL {
        if !may_be_used(observation, kind) {
            continue;
        }
        let (socket, answer) = match named
            .map_or_else(|| socket(observation, kind), |it| Ok(it.to_owned()))
        {
            Ok(socket) => (socket, EngineAnswer::NotAsked),
            Err(why) if has_task_containers(observation, kind) => {
                (String::new(), EngineAnswer::Unknown(why))
            }
            // Its containers may be on another host.
            Err(why) => {
                observation.unchecked.push(Unchecked::note(format!("{kind}'s containers"), why));
                continue;
            }
        };
        observation.engines.push(Engine { kind, socket, answer });
    }
    let folder = observation.agent.as_ref().and_then(|agent| agent.alloc_dir.as_ref());
    if let Some((folder, agent)) = folder.zip(observation.agent_process())
        && !observation.engines.is_empty()
    {
        observation.alloc_source = match os::mount_source(agent.pid, folder) {
            Err(error) if os::is_gone_or_hidden(&error) => None,
            source => Some(source?),
        };
    }
    Ok(())
}

fn may_be_used(observation: &Observation, kind: EngineKind) -> bool {
    let is_detected = observation.node.as_ref().is_some_and(|it| it.engines.contains(&kind));
    reading::has_container_tasks(observation, kind)
        || has_task_containers(observation, kind)
        || (is_detected && views(observation, kind).next().is_some())
}

/// Whether the kernel shows a container that has the mounts of some agent's task.
fn has_task_containers(observation: &Observation, kind: EngineKind) -> bool {
    views(observation, kind).any(|view| !view.mounts.is_empty())
}

fn views(observation: &Observation, kind: EngineKind) -> impl Iterator<Item = &ContainerView> {
    let inside =
        observation.processes.iter().filter(move |it| it.containers().any(|(its, _)| its == kind));
    inside.filter_map(|process| process.container.as_deref())
}

/// The socket that the agent's driver connects to.
fn socket(observation: &Observation, kind: EngineKind) -> Result<String, String> {
    let endpoint = match observation.engine_settings(kind).and_then(|it| it.endpoint.clone()) {
        Some(configured) => configured,
        None => default_endpoint(observation, kind).map_err(|error| {
            format!("cannot read the agent's DOCKER_HOST: {error}; name the socket with --engine")
        })?,
    };
    match endpoint.parse() {
        Ok(Address::Socket(path)) => Ok(path.display().to_string()),
        _ => {
            Err("the agent does not reach it by a local socket; name one with --engine".to_owned())
        }
    }
}

fn default_endpoint(observation: &Observation, kind: EngineKind) -> io::Result<String> {
    Ok(match (kind, observation.agent_user()) {
        (EngineKind::Podman, None | Some(UserId::ROOT)) => "/run/podman/podman.sock".to_owned(),
        (EngineKind::Podman, Some(user)) => format!("/run/user/{}/podman/podman.sock", user.0),
        (EngineKind::Docker, _) => {
            let named = observation.agent_process().map(|it| os::variable(it.pid, "DOCKER_HOST"));
            let named = named.transpose()?.flatten().filter(|it| !it.is_empty());
            named.unwrap_or_else(|| "/var/run/docker.sock".to_owned())
        }
    })
}

/// Reads the rules only on a host where Nomad has made networks, since that takes another program.
pub(super) fn read_forwards(observation: &mut Observation) {
    let Some(agent) = observation.agent.as_ref().filter(|_| observation.is_local()) else { return };
    let wanted = || observation.listed().iter().filter(|it| it.is_wanted());
    let has_bridge = || {
        let interfaces = os::interfaces(observation.host.observer);
        interfaces.is_ok_and(|names| agent.bridge.iter().any(|bridge| names.contains(bridge)))
    };
    let may_be_in_the_way = wanted().any(|it| !it.ports.is_empty())
        && observation.host.platform.is_linux()
        && (wanted().any(|it| it.network == NetworkMode::Bridge) || has_bridge());
    if !may_be_in_the_way {
        return;
    }
    let what = "the firewall rules that forward ports";
    match os::forwards() {
        Ok(mut forwards) => {
            // Podman's own rules name a container.
            forwards.retain(|it| reading::allocation_in(it.alloc.as_str()).is_some());
            observation.forwards = Some(forwards);
        }
        Err(_) if observation.host.observer_user != UserId::ROOT => {
            observation.unchecked.push(Unchecked::note(what, "only root may read them"))
        }
        Err(error) if error.kind() == io::ErrorKind::NotFound => {
            observation.unchecked.push(Unchecked::note(what, "iptables-save is not installed"))
        }
        Err(error) => observation
            .unchecked
            .push(Unchecked::gap(what, format!("iptables-save failed: {error}"))),
    }
}

pub(super) async fn ask_engines(
    observation: &mut Observation,
    timeout: Duration,
    deadline: Deadline,
) {
    for engine in observation.engines.iter_mut().filter(|it| it.answer == EngineAnswer::NotAsked) {
        let left = deadline.or_after(timeout) - tokio::time::Instant::now();
        let left = Duration::from_secs(left.as_secs() + 1);
        let list = async {
            EngineClient::connect(&engine.socket, timeout.min(left))
                .await?
                .containers(engine.kind)
                .await
        };
        engine.answer = match list.await {
            Ok(containers) => EngineAnswer::Listed(containers.into_iter().map(trimmed).collect()),
            Err(ClientError::Unreachable { url, cause }) if cause.contains("denied") => {
                EngineAnswer::Unknown(format!("{url} refuses this user; run as root"))
            }
            Err(error @ ClientError::TimedOut { waited, .. }) if waited < FAIR_WAIT => {
                EngineAnswer::Unknown(format!("{error}; allow it more time"))
            }
            // These limits are opsctl's own, so they do not show that the engine is down.
            Err(error @ (ClientError::Excessive { .. } | ClientError::NoDescriptor { .. })) => {
                EngineAnswer::Unknown(error.to_string())
            }
            Err(ClientError::Foreign { url, cause }) => {
                EngineAnswer::Failed(format!("{url} did not answer like an engine: {cause}"))
            }
            Err(error) => EngineAnswer::Failed(error.to_string()),
        };
    }
}

fn trimmed(mut container: Container) -> Container {
    container.binds.retain(|path| reading::may_be_task_mount(path));
    container
}
