//! What is needed to start a task. Each back end implements `Launch::spawn`.

use std::collections::BTreeMap;
use std::path::PathBuf;
use std::time::Duration;

use serde::{Deserialize, Serialize};
use tokio::io::{AsyncRead, AsyncWrite};

use super::Account;
use crate::model::Ticks;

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
    /// The folders of the cgroups that it joins, which somebody else has made.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub cgroups: Vec<PathBuf>,
    /// The file of the network namespace that it joins.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub network: Option<PathBuf>,
    /// `None` is 0, and not the value of whoever starts it.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub oom_score_adj: Option<u16>,
}

/// A further command inside a run.
pub(crate) struct Exec {
    /// Dropping it kills the command's process group, unless the command has ended.
    pub process: super::ExecProcess,
    pub stdin: Box<dyn AsyncWrite + Send + Unpin>,
    pub stdout: Box<dyn AsyncRead + Send + Unpin>,
    /// Empty unless the streams are [`ExecStreams::Separate`].
    pub stderr: Box<dyn AsyncRead + Send + Unpin>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum ExecStreams {
    Separate,
    /// Standard error goes to standard output.
    Merged,
    Terminal,
}

/// What a process has used so far.
#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct Usage {
    pub started: Ticks,
    pub user: Duration,
    pub system: Duration,
    pub memory_bytes: u64,
}
