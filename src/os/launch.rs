//! What is needed to start a task. Each back end implements `Launch::spawn`.

use std::collections::BTreeMap;
use std::path::PathBuf;

use serde::{Deserialize, Serialize};

use super::Account;

/// A task's command, with everything about it resolved.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct Launch {
    pub program: PathBuf,
    pub args: Vec<String>,
    pub env: BTreeMap<String, String>,
    pub directory: PathBuf,
    pub account: Option<Account>,
    /// The limit on descriptors that the agent had before it raised its own.
    pub open_files: Option<u64>,
}
