//! Observes the agent and the OS, and observes them again if something looks wrong.

mod api;
pub mod bundle;
mod bystanders;
mod candidates;
mod connect;
mod containers;
pub(crate) mod deaths;
mod driver;
mod idle;
mod jobs;
mod locality;
mod pid_file;
mod pool;
mod processes;
mod restart;
mod source;
mod storage;
pub mod stored;
mod surveyor;

use std::sync::Arc;
use std::time::Duration;

pub(crate) use self::bystanders::Bystanders;
pub use self::candidates::add_cgroups_of_bystanders;
pub use self::connect::Target;
pub use self::pid_file::{PidFile, PidFileStatus};
pub use self::processes::Depth;
pub use self::surveyor::Surveyor;
use crate::attribute::Analysis;
use crate::diagnose::{Options, Report, Suspicions, Verdict, diagnose};
use crate::model::{Code, Death, Observation, Snapshot};

/// A little over the second that a suspicion must last, because the kernel's clock is coarse.
pub(crate) const POLL_INTERVAL: Duration = Duration::from_millis(1020);

/// How often a survey starts again because one fault has turned into another while it waited.
const FRESH_STARTS: usize = 2;

impl Surveyor {
    /// Observes until every suspicion from the first observation has gone away or become a finding.
    /// A healthy node is observed once.
    pub async fn survey(&mut self, options: &Options) -> Report {
        if let Some(query) = &options.only {
            // A partial observation can show that all is well, but a finding needs a full one.
            let report = Suspicions::default().observe(self.observe_only(query).await, options);
            if report.is_calm(query) {
                return report;
            }
        }
        let mut report = Suspicions::default().observe(self.observe().await, options);
        if report.suspected.is_empty()
            && report.findings.iter().any(|it| it.code == Code::BatchFailed)
        {
            let deaths = self.deaths(&report.analysis, Vec::new()).await;
            let latest =
                Observation { deaths, ..Arc::unwrap_or_clone(report.analysis.observation) };
            return Suspicions::default().observe(latest, options);
        }
        for _ in 0..=FRESH_STARTS {
            if report.suspected.is_empty() {
                break;
            }
            report = self.confirm(report.analysis.observation, options).await;
            if report.verdict() != Verdict::Healthy {
                break;
            }
        }
        report
    }

    /// Adds what the history and the logs tell to `known`, the result for an earlier observation.
    pub async fn deaths(&self, analysis: &Analysis, mut known: Vec<Death>) -> Vec<Death> {
        let recorded = self.history.as_ref().and_then(|it| it.deaths().ok()).unwrap_or_default();
        known.retain(|it| !recorded.contains(it));
        deaths::find(analysis, [known, recorded].concat()).await
    }

    async fn confirm(&mut self, first: Arc<Observation>, options: &Options) -> Report {
        let mut suspicions = Suspicions::default();
        let mut open = suspicions.observe(Arc::clone(&first), options).suspected;
        loop {
            tokio::time::sleep(POLL_INTERVAL).await;
            let Report { suspected, analysis, .. } =
                suspicions.observe(self.observe().await, options);
            open.retain(|id| suspected.contains(id));
            // A failed observation has no clock to go by, and confirms nothing.
            if open.is_empty() || analysis.observation.host.now <= first.host.now {
                // Diagnosed afresh, so that a saved snapshot replays to the same report.
                let deaths = self.deaths(&analysis, Vec::new()).await;
                let [earlier, latest] = [first, analysis.observation].map(Arc::unwrap_or_clone);
                let latest = Observation { deaths, ..latest };
                return diagnose(Snapshot { earlier: Some(earlier), latest }, options);
            }
        }
    }
}
