//! What the agent and its servers say.

use std::collections::BTreeSet;
use std::io;

use serde_json::Value;

use super::super::node::{Agent, Node};
use super::host::{Host, Process};

pub struct Cluster {
    pub is_ready: bool,
    pub is_eligible: bool,
    /// The jobs that are registered and not stopped.
    pub wanted_jobs: BTreeSet<String>,
    /// Oldest first. A client that has lost its id leaves some on another node.
    pub allocations: Vec<Allocation>,
    /// The runs that the embedded agent has on record.
    pub recorded_runs: BTreeSet<String>,
}

pub struct Allocation {
    pub id: String,
    pub name: String,
    pub job: String,
    pub is_here: bool,
    pub is_wanted: bool,
    pub status: String,
    tasks: Value,
}

/// Why there is no answer.
pub enum Silence {
    /// The process is gone or cannot run.
    Certain(String),
    /// A request failed, as it may on a busy host.
    Request(io::Error),
}

impl Cluster {
    pub fn read(node: &Node, host: &Host) -> Result<Self, Silence> {
        let server = node.server.map(|pid| ("server", pid));
        // An engine that no task needs is not missed.
        let has_containers = host.runs.iter().any(|run| run.container.is_some());
        let engine = node.engine.filter(|_| has_containers).map(|pid| ("engine", pid));
        for (name, pid) in [("agent", node.agent)].into_iter().chain(server).chain(engine) {
            if let Some(state) = Process::read(pid).map_or(Some("gone"), |it| it.halt) {
                return Err(Silence::Certain(format!("the {name} is {state}")));
            }
        }
        Self::ask(node).map_err(Silence::Request)
    }

    fn ask(node: &Node) -> io::Result<Self> {
        let list =
            |path| -> io::Result<Vec<Value>> { Ok(serde_json::from_value(node.api.get(path)?)?) };
        let id = node.id()?;
        let own = list("nodes")?.into_iter().find(|it| it["ID"] == id).unwrap_or_default();
        let jobs = list("jobs")?.into_iter().filter(|job| job["Stop"] != true);
        let mut allocations = list("allocations")?;
        allocations.sort_by_key(|it| it["CreateIndex"].as_u64());
        let runs = if node.kind == Agent::Embedded { list("opsctl/runs")? } else { Vec::new() };
        let allocation = |mut stub: Value| Allocation {
            id: text(&stub["ID"]),
            name: text(&stub["Name"]),
            job: text(&stub["JobID"]),
            is_here: stub["NodeID"] == id,
            is_wanted: stub["DesiredStatus"] == "run",
            status: text(&stub["ClientStatus"]),
            tasks: stub["TaskStates"].take(),
        };
        Ok(Self {
            is_ready: own["Status"] == "ready",
            is_eligible: own["SchedulingEligibility"] == "eligible",
            wanted_jobs: jobs.map(|job| text(&job["ID"])).collect(),
            allocations: allocations.into_iter().map(allocation).collect(),
            recorded_runs: runs.iter().map(|run| text(&run["id"])).collect(),
        })
    }

    pub fn allocations_of<'a>(&'a self, job: &'a str) -> impl Iterator<Item = &'a Allocation> {
        self.allocations.iter().filter(move |it| it.job == job)
    }

    pub fn allocation(&self, id: &str) -> Option<&Allocation> {
        self.allocations.iter().find(|it| it.id == id)
    }

    pub fn live_allocations(&self) -> impl Iterator<Item = String> {
        self.allocations.iter().filter(|it| it.is_here && it.is_live()).map(|it| it.id.clone())
    }
}

impl Allocation {
    pub fn has_ended(&self) -> bool {
        !matches!(&*self.status, "pending" | "running")
    }

    pub fn is_live(&self) -> bool {
        self.is_wanted && !self.has_ended()
    }

    pub fn restarts(&self) -> u64 {
        self.task_states().filter_map(|state| state["Restarts"].as_u64()).sum()
    }

    pub fn is_task_dead(&self, task: &str) -> bool {
        self.tasks[task]["State"] == "dead"
    }

    pub fn is_restarting(&self, task: &str) -> bool {
        last_event(&self.tasks[task]).is_some_and(|event| event["Type"] == "Restarting")
    }

    /// Names the newest event of any task. It changes whenever the allocation makes progress.
    pub fn progress(&self) -> String {
        match self.task_states().filter_map(last_event).max_by_key(|it| it["Time"].as_u64()) {
            Some(event) => format!("the event {} at {}", event["Type"], event["Time"]),
            None => "it was placed".to_owned(),
        }
    }

    fn task_states(&self) -> impl Iterator<Item = &Value> {
        self.tasks.as_object().into_iter().flat_map(|tasks| tasks.values())
    }
}

fn last_event(state: &Value) -> Option<&Value> {
    state["Events"].as_array()?.last()
}

fn text(value: &Value) -> String {
    value.as_str().unwrap_or_default().to_owned()
}
