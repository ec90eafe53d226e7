//! The agent's HTTP API, for what the plugin protocol leaves out. The driver works without it.

use std::io::{self, Read};
use std::net::{IpAddr, Ipv4Addr};
use std::path::PathBuf;
use std::time::Duration;

use tokio::sync::{Mutex, Semaphore};
use tokio::time::{sleep, timeout};

use super::launch::Policies;
use crate::client::{Address, Client, ClientError, Settings};
use crate::model::job::LogPolicy;
use crate::model::termination::Termination;
use crate::model::{Allocation, DesiredStatus, Identity, Protocol, TaskRef, TaskState};
use crate::os::{self, Descriptors, HoldingsReader};

/// A task's start waits no longer than this for an answer.
const PATIENCE: Duration = Duration::from_secs(10);
/// Nomad refuses more than a hundred connections from one address.
const REQUESTS_AT_ONCE: usize = 8;
const USUAL_PORT: u16 = 4646;

/// How to reach the API.
#[derive(Clone)]
pub struct Route {
    /// `None`: the agent's own ports are tried.
    pub address: Option<Address>,
    pub settings: Settings,
}

pub(super) struct Api {
    agent: Identity,
    route: Route,
    /// Tasks inherit the agent's variables, so those are no place for a token.
    token_file: Option<PathBuf>,
    client: Mutex<Option<Client>>,
    requests: Semaphore,
}

impl Api {
    pub(super) fn new(agent: Identity, route: Route, token_file: Option<PathBuf>) -> Self {
        let requests = Semaphore::new(REQUESTS_AT_ONCE);
        Self { agent, route, token_file, client: Mutex::default(), requests }
    }

    pub(super) async fn policies(&self, task: &TaskRef) -> Result<Policies, String> {
        let (allocation, logs) = self.allocation(task).await?;
        let policies = logs.zip(allocation.task(&task.name)).map(|(logs, task)| {
            let is_work =
                !task.is_sidecar && (task.hook.is_some() || !allocation.is_long_running());
            Policies { logs, stop: task.stop, is_work }
        });
        policies.ok_or_else(|| "the API does not describe the task".to_owned())
    }

    /// Whether the servers are known to have no more use for the task. One that they do not know may
    /// be wanted, because servers that are restored from a backup forget healthy work too.
    pub(super) async fn is_unwanted(&self, task: &TaskRef) -> bool {
        self.allocation(task).await.is_ok_and(|(it, _)| is_unwanted(&it, &task.name))
    }

    /// For an unwanted task: the longest that Nomad may still take to tell the driver to stop it.
    pub(super) async fn time_until_stop(&self, task: &TaskRef) -> Option<Duration> {
        let (allocation, _) = self.allocation(task).await.ok()?;
        is_unwanted(&allocation, &task.name).then(|| time_until_stop(&allocation, &task.name))
    }

    async fn allocation(&self, task: &TaskRef) -> Result<(Allocation, Option<LogPolicy>), String> {
        let ask = async {
            let _turn = self.requests.acquire().await;
            let known = self.client.lock().await.clone();
            if let Some(client) = known {
                match client.allocation_with_logs(&task.alloc, &task.name).await {
                    Ok(found) => return Ok(found),
                    Err(error @ ClientError::Status { status: 404, .. }) => {
                        return Err(error.to_string());
                    }
                    // The token or the certificates may have been replaced since they were read.
                    Err(_) => {}
                }
            }
            let client = self.connect().await?;
            *self.client.lock().await = Some(client.clone());
            client.allocation_with_logs(&task.alloc, &task.name).await.map_err(|it| it.to_string())
        };
        timeout(PATIENCE, ask).await.unwrap_or_else(|_| Err("the API does not answer".to_owned()))
    }

    async fn connect(&self) -> Result<Client, String> {
        let mut settings = self.route.settings.clone();
        if let Some(path) = &self.token_file {
            let token =
                os::open_without_waiting(path).and_then(|file| io::read_to_string(file.take(4096)));
            settings.token =
                Some(token.map_err(|error| format!("cannot read {}: {error}", path.display()))?);
        }
        let client = |address| Client::new(address, settings.clone()).map_err(|it| it.to_string());
        if let Some(address) = &self.route.address {
            return client(address.clone());
        }
        loop {
            let agent = self.agent;
            for address in
                os::blocking(move || listening(agent)).await.flatten().unwrap_or_default()
            {
                // An agent that is a server too has two more ports, which speak no HTTP.
                let client = client(address)?;
                if client.speaks_http().await {
                    return Ok(client);
                }
            }
            // A starting agent launches its plugins before it listens.
            sleep(Duration::from_millis(500)).await;
        }
    }
}

fn is_unwanted(allocation: &Allocation, task: &str) -> bool {
    match allocation.task(task).filter(|it| it.has_hook("poststop")) {
        // It is meant to run in an allocation that has been stopped, has failed or was lost.
        Some(poststop) => poststop.state == TaskState::Dead,
        None => {
            matches!(allocation.desired_status, DesiredStatus::Stop | DesiredStatus::Evict)
                || allocation.client_status.is_finished()
        }
    }
}

fn time_until_stop(allocation: &Allocation, task: &str) -> Duration {
    let Some(own) = allocation.task(task) else { return Duration::ZERO };
    // Nomad stops the leader first, and sidecars last. It shows a task as pending during its delay.
    let earlier = allocation.tasks.iter().filter(|it| {
        let goes_first = it.is_leader || own.is_sidecar && !it.is_sidecar;
        goes_first && it.name != task && it.state != TaskState::Dead && !it.has_hook("poststop")
    });
    let times = earlier.flat_map(|it| [it.shutdown_delay, Termination::longest(it.stop.timeout)]);
    times.fold(own.shutdown_delay, Duration::saturating_add)
}

/// Asks the agent's program, which needs no token.
pub(super) fn version_of(agent: Identity) -> Option<semver::Version> {
    let output =
        std::process::Command::new(os::program_of(agent.pid)).arg("version").output().ok()?;
    String::from_utf8_lossy(&output.stdout)
        .strip_prefix("Nomad v")?
        .split_whitespace()
        .next()?
        .parse()
        .ok()
}

/// The agent's own TCP ports, the likeliest first.
fn listening(agent: Identity) -> Option<Vec<Address>> {
    let mut process = os::process(agent.pid).ok()??;
    HoldingsReader::default().read(&mut process, Descriptors::Open).ok()?;
    let ports = process.ports().iter().filter(|it| it.protocol == Protocol::Tcp);
    let mut addresses: Vec<_> = ports.map(|it| it.address).collect();
    addresses.sort_by_key(|it| (it.port() != USUAL_PORT, it.port()));
    for address in addresses.iter_mut().filter(|it| it.ip().is_unspecified()) {
        // Go's listener on all addresses is one of IPv6 that takes IPv4 too.
        address.set_ip(IpAddr::V4(Ipv4Addr::LOCALHOST));
    }
    Some(addresses.iter().filter_map(|it| it.to_string().parse().ok()).collect())
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::model::TaskStatus;

    #[test]
    fn a_sidecar_is_due_to_stop_only_after_the_delay_and_the_kill_of_the_main_task() {
        let task = |name: &str, hook: Option<&str>, delay| TaskStatus {
            name: name.to_owned(),
            hook: hook.map(str::to_owned),
            is_sidecar: hook == Some("prestart"),
            shutdown_delay: Duration::from_secs(delay),
            ..TaskStatus::default()
        };
        let tasks = vec![
            task("main", None, 60),
            task("proxy", Some("prestart"), 1),
            task("cleanup", Some("poststop"), 0),
        ];
        let mut allocation = Allocation { tasks, ..Allocation::default() };
        let seconds =
            |it: &Allocation| ["main", "proxy"].map(|task| time_until_stop(it, task).as_secs());
        assert_eq!(seconds(&allocation), [60, 76]);
        allocation.tasks[0].state = TaskState::Dead;
        assert_eq!(seconds(&allocation)[1], 1);
    }
}
