//! A file that is written before a task starts.

use std::time::Duration;

use serde::{Deserialize, Serialize};

use crate::model::Signal;

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Template {
    /// Empty if it has a `source`.
    pub data: String,
    /// Relative to the task's folder, or starting with a `${NOMAD_*_DIR}`.
    pub destination: String,
    /// Unix permission bits.
    pub mode: u32,
    /// The content is also read as `KEY=value` lines into the task's environment.
    pub env: bool,
    /// `None`: `data` has no action, so it is written as it is and never changes.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub rendering: Option<Rendering>,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Rendering {
    /// A file on the node that holds the template. A relative path starts at the task's folder.
    pub source: Option<String>,
    pub delimiters: [String; 2],
    /// A key that a map lacks is an error.
    pub is_strict: bool,
    /// `None`: it is rendered only when the task starts.
    pub on_change: Option<ChangeMode>,
    /// The longest random wait before a change is applied, so that instances take turns.
    pub splay: Duration,
}

/// How a running task learns that its file has been written again.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum ChangeMode {
    Restart,
    Signal(Signal),
    Noop,
}
