//! The JSON document that every command prints with `--json`.

use opsctl::client::Session;
use opsctl::diagnose::{AgentSummary, Report};
use opsctl::model::{AgentKind, NodeId, Problem, Unchecked};
use serde::Serialize;

/// Keys are only ever added, so this does not change.
const SCHEMA: u32 = 1;

/// Public format: docs/scripting.md and docs/schema.json describe it.
#[derive(Serialize)]
pub(super) struct Document<Body> {
    schema: u32,
    agent: Option<Agent>,
    pub complete: bool,
    unchecked: Vec<Unchecked>,
    pub error: Option<Problem>,
    /// The command's own keys.
    #[serde(flatten)]
    body: Body,
}

#[derive(Serialize)]
#[serde(untagged)]
enum Agent {
    Surveyed(AgentSummary),
    /// Only what the agent says of itself. Whether it is local, for one, was not checked.
    Asked {
        kind: AgentKind,
        address: String,
        node_id: Option<NodeId>,
        version: String,
    },
}

impl<Body> Document<Body> {
    pub(super) fn new(report: &Report, body: Body) -> Self {
        let agent = Some(Agent::Surveyed(report.agent.clone()));
        let (unchecked, error) = (report.unchecked.clone(), report.error.clone());
        Self { schema: SCHEMA, agent, complete: report.is_complete(), unchecked, error, body }
    }

    /// For a command that has not surveyed a node.
    pub(super) fn about(session: Option<&Session>, body: Body) -> Self {
        let agent = session.map(|Session { client, agent }| Agent::Asked {
            kind: agent.kind,
            address: client.address().to_string(),
            node_id: agent.node_id.clone(),
            version: agent.version.clone(),
        });
        Self { schema: SCHEMA, agent, complete: true, unchecked: Vec::new(), error: None, body }
    }

    pub(super) fn unchecked(self, unchecked: &[Unchecked]) -> Self {
        let complete = !unchecked.iter().any(|entry| entry.in_scope);
        Self { complete, unchecked: unchecked.to_vec(), ..self }
    }
}
