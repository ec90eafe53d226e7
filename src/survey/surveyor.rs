//! Makes one observation: asks the API, reads the OS, asks the container engine if there is a reason
//! to, then asks the API about the allocations that only those two have shown.

use std::sync::Arc;
use std::time::Duration;

use jiff::Timestamp;
use tokio::time::Instant;

use super::api::{self, Deadline};
use super::{Bystanders, Depth, Target, containers, locality, processes};
use crate::client::{Address, Client};
use crate::history::History;
use crate::model::{Engine, Locality, Observation, Problem, Unchecked};
use crate::os;

pub struct Surveyor {
    target: Target,
    client: Option<Client>,
    pub depth: Depth,
    /// A Nomad server to ask about this host's allocations when their own agent is down or cut off.
    pub server: Option<Address>,
    /// Where a watch may have recorded the cause of a death.
    pub history: Option<History>,
    /// They are left out of each observation.
    pub(crate) skipped: Arc<Bystanders>,
    deadline: Deadline,
}

impl Surveyor {
    pub fn new(target: Target) -> Self {
        Self {
            target,
            client: None,
            depth: Depth::Tasks,
            server: None,
            history: None,
            skipped: Arc::default(),
            deadline: Deadline(None),
        }
    }

    /// Keeps to an agent that has been found already. A second search could find another one.
    pub fn with_client(self, client: Client) -> Self {
        Self { client: Some(client), ..self }
    }

    /// Stops waiting for the API and for `/proc` this long from now.
    pub fn give_up_after(&mut self, limit: Duration) {
        self.deadline = Deadline(Instant::now().checked_add(limit));
    }

    pub(crate) fn request_timeout(&self) -> Duration {
        self.target.settings.timeout
    }

    /// The agent is searched for once; later calls use the same one.
    pub fn client(&mut self) -> Result<Client, Problem> {
        let client = self.client.clone().map_or_else(|| self.target.connect(), Ok)?;
        Ok(self.client.insert(client).clone())
    }

    /// Reads the OS again, and keeps the API's part of `observation` as it was.
    pub async fn observe_processes(
        &mut self,
        observation: &Observation,
    ) -> Result<Observation, Problem> {
        let (mut observation, depth) =
            (Observation { processes: Vec::new(), ..observation.clone() }, self.depth);
        let reading = os::blocking(move || {
            processes::read_again(&mut observation, depth).map(|()| observation)
        });
        let failed = |cause: String| {
            Problem::new(format!("cannot read the process table: {cause}"), "run `opsctl doctor`")
        };
        match tokio::time::timeout(processes::READ_TIMEOUT, reading).await {
            Ok(Some(read)) => read.map_err(|error| failed(error.to_string())),
            _ => Err(failed("it did not finish in time".to_owned())),
        }
    }

    /// Never fails: what could not be read is listed in the observation.
    pub async fn observe(&mut self) -> Observation {
        self.observe_with(None).await
    }

    /// Asks `engine` in place of any other of its kind, even if nothing on the host points to it any more.
    pub(crate) async fn observe_with(&mut self, engine: Option<Engine>) -> Observation {
        let address = self.target.address.as_ref().map(Address::to_string);
        let mut observation = Observation { address, ..Observation::default() };
        let client = self.client().map_err(|problem| observation.error = Some(problem)).ok();
        if let Some(client) = &client {
            observation.address = Some(client.address().to_string());
            api::ask_agent(client, self.deadline, &mut observation).await;
        }
        let place = client.as_ref().map(locality::place_of).transpose();
        let mut api_only = observation.clone();
        let (depth, socket) = (self.depth, self.target.engine.clone());
        let skipped = self.skipped.clone();
        // Reading /proc can block on a process that is stuck in the kernel.
        let reading = os::blocking(move || {
            processes::read(&mut observation, place, depth, socket.as_deref(), &skipped);
            observation
        });
        let limit =
            self.deadline.or_after(self.target.settings.timeout.max(processes::READ_TIMEOUT));
        let mut observation = match tokio::time::timeout_at(limit, reading).await {
            Ok(Some(observation)) => observation,
            _ => {
                let reason = "reading them did not finish in time; one may be stuck in the kernel";
                api_only.unchecked.push(Unchecked::gap("this host's processes", reason));
                api_only
            }
        };
        observation.taken = Timestamp::now();
        if let Some(engine) = engine {
            observation.engines.retain(|it| it.kind != engine.kind);
            observation.engines.push(engine);
        }
        containers::ask_engines(&mut observation, self.target.settings.timeout, self.deadline)
            .await;
        match (&client, &observation.node, &self.server) {
            _ if observation.locality == Locality::Remote => {}
            (Some(client), Some(_), _) => {
                api::ask_about_rest(client, self.deadline, &mut observation).await
            }
            (_, None, Some(server)) => {
                let target = Target { address: Some(server.clone()), ..self.target.clone() };
                api::ask_server(target.connect(), self.deadline, &mut observation).await;
            }
            _ => {}
        }
        observation
    }
}
