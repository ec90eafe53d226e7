//! The part that every JSON document about a node has.

use opsctl::diagnose::{AgentSummary, Report};
use opsctl::model::{Problem, Unchecked};
use serde::Serialize;

use super::console::SCHEMA;

#[derive(Serialize)]
pub struct Document<'a, Body> {
    schema: u32,
    agent: &'a AgentSummary,
    complete: bool,
    unchecked: &'a [Unchecked],
    error: Option<&'a Problem>,
    #[serde(flatten)]
    body: Body,
}

impl<'a, Body> Document<'a, Body> {
    pub fn new(report: &'a Report, body: Body) -> Self {
        let (complete, error) = (report.is_complete(), report.error.as_ref());
        Self {
            schema: SCHEMA,
            agent: &report.agent,
            complete,
            unchecked: &report.unchecked,
            error,
            body,
        }
    }

    /// With the command's own error in place of the report's.
    pub fn failing(self, error: Option<&'a Problem>) -> Self {
        Self { error, ..self }
    }
}
