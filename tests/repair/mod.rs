//! Reap, adopt, drain and guard. What both agents can do is tested on both.

pub mod adopt;
mod at_risk;
mod drain;
mod forecast;
mod guard;
pub mod reap;

use crate::agent::harness::Agent;
use crate::support::{Family, Lab, Nomad, Task};

/// Either agent, behind what a test needs of it.
pub struct Node {
    pub lab: Lab,
    _agent: (Option<Nomad>, Option<Agent>),
}

impl Node {
    pub fn nomad(lab: &Lab) -> Self {
        let nomad = Nomad::start(lab);
        Self { lab: nomad.client.lab.clone(), _agent: (Some(nomad), None) }
    }

    pub fn embedded(lab: &Lab) -> Self {
        let agent = Agent::start(lab);
        Self { lab: agent.lab.clone(), _agent: (None, Some(agent)) }
    }

    pub fn submit(&self, task: &Task) {
        let file = self.lab.write("job.hcl", task.hcl());
        self.lab.opsctl(&["job", "run", "--detach", file.to_str().unwrap()]).exits(0);
    }

    /// Starts the job, and gives its first run.
    pub fn run(&self, task: &Task) -> Family {
        self.submit(task);
        let run = task.run(1);
        crate::support::wait_until("the agent to say so", || {
            let running =
                self.lab.opsctl(&["alloc", "status", "--status=running", "--json"]).json();
            running["allocations"].as_array().unwrap().iter().any(|it| it["job"] == *task.name)
        });
        run
    }
}

/// The same task, with this policy on the embedded agent. Nomad has only `restart`.
pub fn on_loss(task: Task, policy: &str) -> Task {
    task.in_task(&format!("meta {{ on_executor_loss = \"{policy}\" }}"))
}
