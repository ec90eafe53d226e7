//! The agent's node: its identity, eligibility and drain.

use std::collections::BTreeMap;
use std::time::Duration;

use jiff::Timestamp;
use serde::{Deserialize, Serialize};

use super::Uptime;
use crate::model::{BootId, NodeId};

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub(crate) struct Node {
    pub id: NodeId,
    /// The boot that every run and every deadline of this state belongs to.
    pub boot: BootId,
    /// Nothing new is placed.
    pub ineligible: bool,
    /// It is ineligible only because the agent drained it while shutting down.
    pub eligible_at_next_start: bool,
    /// The drain under way, or else the last one.
    pub drain: Option<Drain>,
    pub modify_index: u64,
}

impl Node {
    pub(crate) fn draining(&self) -> Option<&Drain> {
        self.drain.as_ref().filter(|drain| drain.result.is_none())
    }
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub(crate) struct DrainSpec {
    /// How long batch work may go on. `None`: until it is done.
    pub deadline: Option<Duration>,
    pub ignore_system_jobs: bool,
    pub meta: BTreeMap<String, String>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub(crate) struct Drain {
    pub spec: DrainSpec,
    pub force_at: Option<Uptime>,
    pub started: Timestamp,
    pub updated: Timestamp,
    #[serde(rename = "outcome")]
    pub result: Option<DrainResult>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub(crate) enum DrainResult {
    /// No process of a drained allocation is left.
    Complete,
    Cancelled,
}
