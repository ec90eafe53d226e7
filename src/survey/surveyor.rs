//! Makes one observation: asks the API and reads the OS, asks the container engine if there is a reason
//! to, then asks about the allocations that only those two have shown.

use std::sync::Arc;
use std::time::Duration;

use jiff::Timestamp;
use tokio::time::Instant;

use super::api::{self, Deadline};
use super::idle::IdleRows;
use super::processes::{Request, Table};
use super::{Bystanders, Depth, Target, containers, locality, processes};
use crate::client::{Address, Client};
use crate::history::History;
use crate::model::{Engine, Locality, Observation, Problem, Unchecked};
use crate::os;

/// A process table that has waited longer than this for the API is read again.
const TABLE_KEEPS: Duration = Duration::from_millis(500);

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
    /// `None` unless [`Self::keep_idle_rows`] was called.
    idle: Option<IdleRows>,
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
            idle: None,
            deadline: Deadline(None),
        }
    }

    /// Spends memory to make later observations cheaper. That pays for whoever refreshes a screen.
    pub fn keep_idle_rows(&mut self) {
        self.idle.get_or_insert_default();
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
    pub(crate) async fn observe_processes(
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
        self.make_observation(engine, None).await
    }

    /// Leaves out the processes of running allocations that have nothing to do with those of `query`.
    pub(super) async fn observe_only(&mut self, query: &str) -> Observation {
        self.make_observation(None, Some(query)).await
    }

    async fn make_observation(
        &mut self,
        engine: Option<Engine>,
        only: Option<&str>,
    ) -> Observation {
        let address = self.target.address.as_ref().map(Address::to_string);
        let mut observation = Observation { address, ..Observation::default() };
        let client = self.client().map_err(|problem| observation.error = Some(problem)).ok();
        if let Some(client) = &client {
            observation.address = Some(client.address().to_string());
            api::ask_agent(client, self.deadline, &mut observation).await;
        }
        self.complete(observation, client, engine, only).await
    }

    /// Reads all but the API, for an agent that is known not to answer. Its folders are as in `last`.
    pub async fn observe_without_agent(&mut self, last: &Observation, why: Problem) -> Observation {
        let observation = Observation {
            address: last.address.clone(),
            alloc_dirs: last.alloc_dirs.clone(),
            alloc_folder: last.alloc_folder,
            alloc_source: last.alloc_source.clone(),
            cgroup_root: last.cgroup_root.clone(),
            error: Some(why),
            ..Observation::default()
        };
        self.complete(observation, None, None, None).await
    }

    /// Adds all that comes after the agent's first answer.
    async fn complete(
        &mut self,
        mut observation: Observation,
        client: Option<Client>,
        engine: Option<Engine>,
        only: Option<&str>,
    ) -> Observation {
        if self.read_host(client.as_ref(), only, &mut observation).await.is_none() {
            let reason = "reading them did not finish in time; one may be stuck in the kernel";
            observation.unchecked.push(Unchecked::gap("this host's processes", reason));
        }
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

    /// Adds the agent's work and the host's processes. `None`: the latter were not read in time.
    async fn read_host(
        &mut self,
        client: Option<&Client>,
        only: Option<&str>,
        observation: &mut Observation,
    ) -> Option<()> {
        let request = Arc::new(Request {
            depth: self.depth,
            engine: self.target.engine.clone(),
            skipped: self.skipped.clone(),
            only: only.map(str::to_owned),
        });
        let is_lean = self.depth == Depth::Candidates;
        let idle = self.idle.as_mut().map(std::mem::take).filter(|_| is_lean);
        let agent = observation.agent.clone();
        let read_table = async |idle| {
            let place = client.map(locality::place_of).transpose();
            let (request, agent) = (Arc::clone(&request), agent.clone());
            let table = self.in_time(move || Table::read(&request, agent, place?, idle)).await;
            (table, Instant::now())
        };
        let ask = async {
            if let Some(client) = client {
                api::ask_about_work(client, self.deadline, only, observation).await;
            }
        };
        // The API takes about as long as the table. But a repair needs a table that is newer than the
        // API's answer, and so does a user who has waited long for that answer.
        let table = if is_lean {
            match tokio::join!(ask, read_table(idle)) {
                ((), (Some(_), read)) if read.elapsed() > TABLE_KEEPS => read_table(None).await.0,
                ((), (table, _)) => table,
            }
        } else {
            ask.await;
            read_table(None).await.0
        }?;
        let mut whole = observation.clone();
        let read_rest = move || {
            let idle = processes::read(&mut whole, table, &request);
            (whole, idle)
        };
        let (whole, idle) = self.in_time(read_rest).await?;
        *observation = whole;
        self.idle = self.idle.is_some().then_some(idle);
        Some(())
    }

    /// Reading `/proc` can block on a process that is stuck in the kernel.
    async fn in_time<T: Send + 'static>(
        &self,
        read: impl FnOnce() -> T + Send + 'static,
    ) -> Option<T> {
        let limit =
            self.deadline.or_after(self.target.settings.timeout.max(processes::READ_TIMEOUT));
        tokio::time::timeout_at(limit, os::blocking(read)).await.ok().flatten()
    }
}
