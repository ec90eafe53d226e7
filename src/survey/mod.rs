//! Observes the agent and the OS, and observes them again if something looks wrong.

mod api;
mod candidates;
mod connect;
mod locality;
mod pid_file;
mod processes;
mod restart;
pub mod stored;
mod surveyor;

use std::sync::Arc;
use std::time::Duration;

pub use self::candidates::add_cgroups_of_bystanders;
pub use self::connect::Target;
pub use self::pid_file::{PidFile, PidFileStatus};
pub use self::processes::Depth;
pub use self::surveyor::Surveyor;
use crate::diagnose::{Options, Report, Suspicions, diagnose};
use crate::model::Snapshot;

/// A little over the second that a suspicion must last, because the kernel's clock is coarse.
const POLL_INTERVAL: Duration = Duration::from_millis(1020);

impl Surveyor {
    /// Observes until every suspicion from the first observation has gone away or become a finding.
    /// A healthy node is observed once.
    pub async fn survey(&mut self, options: &Options) -> Report {
        let mut suspicions = Suspicions::default();
        let first = suspicions.observe(self.observe().await, options);
        let mut open = first.suspected.clone();
        if open.is_empty() {
            return first;
        }
        let first = Arc::unwrap_or_clone(first.analysis.observation);
        loop {
            tokio::time::sleep(POLL_INTERVAL).await;
            let Report { suspected, analysis, .. } =
                suspicions.observe(self.observe().await, options);
            open.retain(|id| suspected.contains(id));
            // A failed observation has no clock to go by, and confirms nothing.
            if open.is_empty() || analysis.observation.host.now <= first.host.now {
                // Diagnosed afresh, so that a saved snapshot replays to the same report.
                let latest = Arc::unwrap_or_clone(analysis.observation);
                return diagnose(Snapshot { earlier: Some(first), latest }, options);
            }
        }
    }
}
