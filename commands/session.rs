//! What the commands on jobs and single allocations share: an agent that has answered, the frame
//! of their JSON documents, and waiting for the agent to do as it was asked.

use std::time::{Duration, Instant};

use clap::Args;
use opsctl::client::{Client, ClientError};
use opsctl::diagnose::{AgentSummary, Report};
use opsctl::model::{Agent, AgentKind, Allocation, duration};
use serde_json::{Value, json};

use super::console::SCHEMA;
use super::{Console, Context, Exit, Failure, Outcome};

pub struct Session {
    pub client: Client,
    pub agent: Agent,
    pub console: Console,
}

impl Session {
    pub async fn open(context: &Context) -> Result<Self, Failure> {
        let client = context.client()?;
        let agent = match client.agent().await {
            // A token made for deploying may not read the agent. The embedded one has no such token.
            Err(error) if error.is_denied() && client.answers_like_nomad().await => {
                Agent::default()
            }
            other => other?,
        };
        Ok(Self { client, agent, console: context.console })
    }

    /// `Nomad at http://127.0.0.1:4646`
    pub fn name(&self) -> String {
        let article = if self.agent.kind == AgentKind::Embedded { "the " } else { "" };
        format!("{article}{} at {}", self.agent.kind, self.client.address())
    }

    /// For the plan of an action that needs no survey of the node.
    pub fn report(&self) -> Report {
        let Agent { kind, node_id, version, .. } = self.agent.clone();
        let agent = AgentSummary {
            kind: Some(kind),
            node_id,
            version: Some(version),
            address: Some(self.client.address().to_string()),
            ..AgentSummary::default()
        };
        Report { agent, ..Report::default() }
    }

    /// Prints the result: `details` in the JSON document, or else the text or the failure.
    pub fn finish(&self, details: Value, result: Result<String, Failure>) -> Outcome {
        let Agent { kind, node_id, version, .. } = &self.agent;
        let address = self.client.address().to_string();
        let agent =
            json!({"kind": kind, "address": address, "node_id": node_id, "version": version});
        finish(self.console, agent, details, result)
    }

    /// As [`Self::finish`], for a result of one line, which is given the agent's name.
    pub fn conclude(&self, details: Value, result: Result<String, Failure>) -> Outcome {
        let line =
            |text| opsctl::model::text::printable(&format!("{text}, on {}", self.name())).into();
        self.finish(details, result.map(line))
    }
}

pub fn finish(
    console: Console,
    agent: Value,
    details: Value,
    result: Result<String, Failure>,
) -> Outcome {
    if !console.json {
        console.say(result?);
        return Ok(Exit::Ok);
    }
    let failure = result.err();
    let mut document = json!({
        "schema": SCHEMA,
        "agent": agent,
        "complete": failure.as_ref().is_none_or(|failure| failure.exit != Exit::Blind),
        "unchecked": [],
        "error": failure.as_ref().map(|failure| &failure.problem),
    });
    if let (Some(document), Value::Object(details)) = (document.as_object_mut(), details) {
        document.extend(details);
    }
    console.document(&document);
    Ok(failure.map_or(Exit::Ok, |failure| failure.exit))
}

/// The failure of a request that was to change something.
pub fn not_done(error: ClientError) -> Failure {
    let exit = match error {
        _ if error.is_denied() => Exit::Refused,
        ClientError::Status { status: 409, .. } => Exit::Refused,
        ClientError::Status { .. } => Exit::Failed,
        _ => Exit::Blind,
    };
    Failure { exit, problem: error.into() }
}

/// An allocation as the agent reports it, for a JSON document.
pub fn describe(allocation: &Allocation) -> Value {
    let tasks = allocation.tasks.iter().map(|task| {
        json!({"name": task.name, "state": task.state, "failed": task.failed, "restarts": task.restarts})
    });
    json!({
        "id": allocation.id,
        "name": allocation.name,
        "namespace": allocation.namespace,
        "job": allocation.job,
        "job_version": allocation.job_version,
        "node_id": allocation.node_id,
        "desired_status": allocation.desired_status,
        "client_status": allocation.client_status,
        "description": allocation.description,
        "tasks": tasks.collect::<Value>(),
    })
}

#[derive(Args)]
pub struct Waiting {
    /// Return as soon as the agent has accepted the request
    #[arg(long)]
    pub detach: bool,

    /// Stop waiting after this long, with exit code 6. The agent carries on
    #[arg(long, value_name = "DURATION", default_value = "5m", value_parser = duration::parse)]
    pub timeout: Duration,
}

/// What one look at the agent found.
pub enum Look<T> {
    Done(T),
    /// Why not yet.
    Waiting(String),
}

impl Waiting {
    /// `None`: do not wait.
    pub fn limit(&self) -> Option<Duration> {
        (!self.detach).then_some(self.timeout)
    }

    /// Looks again and again, showing what is being waited for.
    pub async fn until<T>(
        &self,
        console: Console,
        mut look: impl AsyncFnMut() -> Result<Look<T>, ClientError>,
    ) -> Result<T, Failure> {
        let start = Instant::now();
        let spinner = console.spinner("");
        let mut shown = String::new();
        loop {
            let reason = match look().await {
                Ok(Look::Done(value)) => return Ok(value),
                Ok(Look::Waiting(reason)) => reason,
                Err(error) if error.is_denied() => return Err(error.into()),
                // An agent that is restarting, or electing a leader, will answer again.
                Err(error) if start.elapsed() < self.timeout => error.to_string(),
                Err(error) => return Err(error.into()),
            };
            if start.elapsed() >= self.timeout {
                let message = format!("gave up waiting after {:?}: {reason}", self.timeout);
                let hint = "the agent carries on; `opsctl doctor` on the node says if it is stuck";
                return Err(Failure::new(Exit::GaveUp, message, hint));
            }
            if spinner.is_hidden() && !console.json && reason != shown {
                console.note(&reason);
            }
            spinner.set_message(opsctl::model::text::printable(&reason).into_owned());
            shown = reason;
            let pause =
                (start.elapsed() / 10).clamp(Duration::from_millis(50), Duration::from_secs(1));
            tokio::time::sleep(pause).await;
        }
    }
}
