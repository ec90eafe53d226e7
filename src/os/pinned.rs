//! What is built alike on each back end's [`Pinned`].

use std::io;
use std::time::{Duration, Instant};

use super::Pinned;
use super::system::supervise::watch_exit;
use crate::model::{Identity, Pid};

impl Pinned {
    /// Pins this process, or a child of it whose PID cannot have been reused yet.
    pub(super) fn open_own(pid: u32) -> io::Result<Self> {
        let unlisted = || io::Error::other(format!("the system does not list process {pid}"));
        Self::open_pid(Pid(pid))?.ok_or_else(unlisted)
    }

    /// Whether it has ended. A zombie has.
    pub fn has_exited(&self) -> io::Result<bool> {
        self.wait(Duration::ZERO)
    }
}

pub fn own_identity() -> io::Result<Identity> {
    Ok(Pinned::open_own(std::process::id())?.identity())
}

/// Blocks until all have ended (`true`) or the time is up (`false`).
pub fn wait_for_exits<'a>(
    processes: impl IntoIterator<Item = &'a Pinned>,
    timeout: Duration,
) -> io::Result<bool> {
    let start = Instant::now();
    for process in processes {
        if !process.wait(timeout.saturating_sub(start.elapsed()))? {
            return Ok(false);
        }
    }
    Ok(true)
}

/// Completes when the process has ended.
pub(crate) async fn exited(process: &Pinned) {
    if watch_exit(process).await.is_err() {
        while !process.has_exited().unwrap_or(false) {
            tokio::time::sleep(Duration::from_millis(100)).await;
        }
    }
}
