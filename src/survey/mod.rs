//! Looks at the agent and the OS, diagnoses, and looks again if it must.

mod api;
mod candidates;
mod connect;
mod locality;
mod look;
mod processes;
mod restart;
pub mod stored;

use std::time::Duration;

pub use self::candidates::add_cgroups_of_bystanders;
pub use self::connect::Target;
pub use self::look::Surveyor;
pub use self::processes::Depth;
use crate::diagnose::{Options, Report, Suspicions, diagnose};
use crate::model::Snapshot;

/// A little over the shortest time that a suspicion must last, since ticks are coarse.
const BETWEEN_LOOKS: Duration = Duration::from_millis(1020);

impl Surveyor {
    /// Looks until every suspicion of the first look has passed or become a finding. On a healthy
    /// node that is once.
    pub async fn survey(&mut self, options: &Options) -> (Snapshot, Report) {
        let mut suspicions = Suspicions::default();
        let first = self.look().await;
        let report = suspicions.observe(&first, options);
        let mut open = report.suspected.clone();
        if open.is_empty() {
            return (Snapshot { earlier: None, latest: first }, report);
        }
        loop {
            tokio::time::sleep(BETWEEN_LOOKS).await;
            let latest = self.look().await;
            let still = suspicions.observe(&latest, options).suspected;
            open.retain(|id| still.contains(id));
            // A look that fails has no clock to go by, and confirms nothing.
            if open.is_empty() || latest.host.now <= first.host.now {
                // Diagnosed afresh, so that a saved snapshot replays to the same report.
                let snapshot = Snapshot { earlier: Some(first), latest };
                let report = diagnose(&snapshot, options);
                return (snapshot, report);
            }
        }
    }
}
