//! Launching a periodic job. This alone goes by the wall clock.
//!
//! A launch and the next due time are saved together, and that time only moves forward. So no due
//! time is launched twice, whatever happens to the agent or to the clock.

use std::time::Duration;

use jiff::Timestamp;

use super::request::Refusal;
use super::turn::Turn;
use crate::agent::state::{DesiredState, JobKey, JobState};
use crate::model::duration;
use crate::model::job::{Job, Launch};

/// The wall clock can be set forward while the agent sleeps.
const READ_CLOCK_EVERY: Duration = Duration::from_secs(30);
/// Work that never ends would otherwise fill the state.
const MOST_AT_ONCE: usize = 100;

impl Turn<'_> {
    /// Several due times that have passed give one launch.
    pub(super) fn launch_if_due(&mut self, key: &JobKey) {
        let Some(job) = self.state.job(key).filter(|job| job.desired == DesiredState::Run) else {
            return;
        };
        let now = self.context.now;
        let Some(due) = job.launches.next else {
            // The host may get the job's time zone back.
            if job.launches.skipped.is_some() {
                self.is_due(now.uptime.saturating_add(READ_CLOCK_EVERY));
                self.schedule_next_launch(key);
            }
            return;
        };
        if due > now.wall {
            let left = duration::between(now.wall, due).min(READ_CLOCK_EVERY);
            self.is_due(now.uptime.saturating_add(left));
            return;
        }
        let skipped =
            self.why_not_now(job).map(|why| format!("the launch at {due} was skipped: {why}"));
        if skipped.is_none() {
            self.launch(key, due);
        }
        self.edit_job(key, |job| {
            (job.launches.last, job.launches.skipped) = (Some(now.wall), skipped)
        });
        self.schedule_next_launch(key);
    }

    /// As in Nomad, this ignores `prohibit_overlap`, and leaves the schedule as it is.
    pub(super) fn force_launch(&mut self, key: &JobKey) -> Result<(), Refusal> {
        let job = self.state.job(key).ok_or_else(|| Refusal::NotFound(format!("job {key}")))?;
        let periodic = self.state.revision(job.revision).job.periodic.as_ref();
        let fault = match periodic {
            None => "is not periodic",
            Some(it) if job.desired != DesiredState::Run || !it.enabled => "is stopped or disabled",
            Some(_) => {
                self.launch(key, self.context.now.wall);
                return Ok(());
            }
        };
        Err(Refusal::Conflict(format!("job {key} {fault}")))
    }

    pub(super) fn schedule_next_launch(&mut self, key: &JobKey) {
        let Some(job) = self.state.job(key) else { return };
        let Some(periodic) = &self.state.revision(job.revision).job.periodic else { return };
        let after = job.launches.last.unwrap_or(Timestamp::MIN).max(self.context.now.wall);
        let next = periodic.next_after(after);
        self.edit_job(key, |job| match next {
            Ok(None) => (job.launches.next, job.launches.skipped) = (None, None),
            Ok(next) => job.launches.next = next,
            Err(why) => (job.launches.next, job.launches.skipped) = (None, Some(why)),
        });
    }

    fn why_not_now(&self, job: &JobState) -> Option<String> {
        let periodic = self.state.revision(job.revision).job.periodic.as_ref()?;
        let launches = self.state.launches_of(&job.key);
        let live: Vec<_> = launches.filter(|it| !self.state.is_dead(it)).collect();
        let has_begun = |launch: &&JobState| {
            self.state.allocations_of(&launch.key).any(|it| it.admitted || it.finished.is_some())
        };
        let (other, trouble) = match live.iter().find(|it| !has_begun(it)) {
            Some(waiting) => (waiting, "has not started yet"),
            None if periodic.prohibit_overlap || live.len() >= MOST_AT_ONCE => {
                (live.first()?, "has not finished")
            }
            None => return None,
        };
        Some(format!("{} {trouble}", other.key.id))
    }

    fn launch(&mut self, key: &JobKey, time: Timestamp) {
        let Some(parent) = self.state.job(key) else { return };
        let parent = &self.state.revision(parent.revision).job;
        // The latest launch must have the highest number, also after a forced one or a step of the clock.
        let earlier = self.state.launches_of(key).filter_map(|it| Launch::of(&it.key.id));
        let second = earlier.map(|it| it.second + 1).fold(time.as_second(), i64::max);
        let id = Launch { parent: &key.id, second }.to_string();
        self.register(Job { name: id.clone(), id, periodic: None, ..parent.clone() });
    }
}
