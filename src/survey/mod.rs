//! Looks at the agent and the OS, diagnoses, and looks again if it must.

mod api;
mod candidates;
mod connect;
mod locality;

mod processes;
mod restart;
pub mod stored;
mod surveyor;

use std::sync::Arc;
use std::time::Duration;

pub use self::candidates::add_cgroups_of_bystanders;
pub use self::connect::Target;
pub use self::processes::Depth;
pub use self::surveyor::Surveyor;
use crate::diagnose::{Options, Report, Suspicions, diagnose};
use crate::model::Snapshot;

/// A little over the shortest time that a suspicion must last, since ticks are coarse.
const POLL_INTERVAL: Duration = Duration::from_millis(1020);

impl Surveyor {
    /// Looks until every suspicion of the first look has passed or become a finding. On a healthy
    /// node that is once.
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
