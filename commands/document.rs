//! The JSON document that every command prints with `--json`.

use opsctl::diagnose::{AgentSummary, Report};
use opsctl::model::{Problem, Unchecked};
use serde::Serialize;

/// Keys are only ever added, so this does not change.
const SCHEMA: u32 = 1;

/// Public format: docs/scripting.md and docs/schema.json describe it.
#[derive(Serialize)]
pub(super) struct Document<Body> {
    schema: u32,
    agent: Option<AgentSummary>,
    pub complete: bool,
    unchecked: Vec<Unchecked>,
    error: Option<Problem>,
    /// The command's own keys.
    #[serde(flatten)]
    body: Body,
}

impl<Body> Document<Body> {
    pub(super) fn new(report: &Report, body: Body) -> Self {
        let document = Self::about(Some(report.agent.clone()), body).unchecked(&report.unchecked);
        Self { complete: report.is_complete(), ..document.failing(report.error.as_ref()) }
    }

    /// For a command that has not surveyed a node.
    pub(super) fn about(agent: Option<AgentSummary>, body: Body) -> Self {
        Self { schema: SCHEMA, agent, complete: true, unchecked: Vec::new(), error: None, body }
    }

    pub(super) fn unchecked(self, unchecked: &[Unchecked]) -> Self {
        let complete = !unchecked.iter().any(|entry| entry.in_scope);
        Self { complete, unchecked: unchecked.to_vec(), ..self }
    }

    /// With the command's own error in place of the report's.
    pub(super) fn failing(self, error: Option<&Problem>) -> Self {
        Self { error: error.cloned(), ..self }
    }
}
