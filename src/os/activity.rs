//! The cheapest sign that a process may have changed.

use std::time::Duration;

use crate::model::Pid;

/// While this stays the same, the process has not run, and has not been moved to another group.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Activity {
    pub run_time: Duration,
    pub group: Pid,
}
