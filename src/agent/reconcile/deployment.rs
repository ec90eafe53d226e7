//! The verdict on a job's new version, and the way back to an earlier one.

use std::sync::Arc;

use super::request::Refusal;
use super::turn::Turn;
use crate::agent::state::{
    Allocation, DesiredState, EventKind, JobKey, JobState, Outcome, Progress, Revision, Tally,
    Version, is_far_ahead,
};
use crate::model::job::{Group, Job};

/// As many as Nomad keeps. The latest stable one is always among them.
const VERSIONS_KEPT: usize = 6;

impl Turn<'_> {
    /// Makes `job` the next version of its job, whether or not it differs.
    pub(super) fn register(&mut self, job: Job) {
        let key = JobKey::of(&job);
        let old = self.state.job(&key).cloned();
        self.state.index += 1;
        let index = self.state.index;
        let version = old.as_ref().map_or(0, |old| self.state.revision(old.revision).version + 1);
        let revision = Revision { index, version, submitted: self.context.now.wall, job };
        self.state.revisions.insert(index, Arc::new(revision));
        let mut new = JobState::new(key.clone(), index, DesiredState::Run);
        if let Some(old) = old {
            let mut versions = old.versions;
            let stable = versions.iter().rposition(|it| it.outcome == Some(Outcome::Stable));
            if versions.len() >= VERSIONS_KEPT {
                versions.remove(usize::from(stable == Some(0)));
            }
            new.versions.splice(..0, versions);
            // Stopping the job and running it again ends the wait for a time that a wrong clock gave.
            let is_wrong = |last: &_| {
                old.desired == DesiredState::Stop && is_far_ahead(*last, self.context.now.wall)
            };
            (new.create_index, new.launches.last) =
                (old.create_index, old.launches.last.filter(|it| !is_wrong(it)));
        }
        self.state.jobs.insert(key.clone(), Arc::new(new));
        self.schedule_next_launch(&key);
    }

    pub(super) fn revert(
        &mut self,
        key: &JobKey,
        version: u64,
        if_version: Option<u64>,
    ) -> Result<(), Refusal> {
        let job = self.state.job(key).ok_or_else(|| Refusal::NotFound(format!("job {key}")))?;
        let current = self.state.revision(job.revision).version;
        if let Some(expected) = if_version.filter(|it| *it != current) {
            return Err(Refusal::Conflict(format!(
                "job {key} is at version {current}, not {expected}"
            )));
        }
        let mut kept = job.versions.iter().map(|it| self.state.revision(it.revision));
        match kept.find(|it| it.version == version) {
            None => Err(Refusal::NotFound(format!("version {version} of job {key}"))),
            Some(found) if found.index == job.revision && job.desired == DesiredState::Run => {
                Err(Refusal::Conflict(format!("job {key} is at version {version} already")))
            }
            Some(found) => {
                self.register(found.job.clone());
                Ok(())
            }
        }
    }

    /// A failed deployment that is not reverted goes on, and can still become stable.
    pub(super) fn judge_deployment(&mut self, job: &JobState, allocations: &[&Arc<Allocation>]) {
        let revision = self.state.revision(job.revision).clone();
        // The first release kept no versions.
        if job.versions.is_empty() {
            let first = Version { revision: job.revision, outcome: None };
            self.edit_job(&job.key, |job| job.versions.push(first));
        }
        let is_open = job.desired == DesiredState::Run && job.outcome() != Some(&Outcome::Stable);
        if !is_open || revision.job.kind.is_batch() {
            return;
        }
        let tally = |group| Tally::of(&revision, group, allocations.iter().map(|it| it.as_ref()));
        let mut open: Vec<_> = revision.job.groups.iter().map(|it| (it, tally(it))).collect();
        let healthy = open.iter().map(|(_, tally)| tally.healthy).sum();
        open.retain(|(_, tally)| tally.healthy < tally.wanted);
        if open.is_empty() {
            return self.conclude(&job.key, Outcome::Stable);
        }
        if job.outcome().is_some() {
            return;
        }
        let now = Progress { healthy, since: self.context.now.uptime };
        let progress = job.progress.filter(|it| it.healthy >= healthy).unwrap_or(now);
        self.edit_job(&job.key, |job| job.progress = Some(progress));
        for (group, tally) in open {
            let deadline = group.update.in_force(group.update.progress_deadline);
            let deadline = deadline.map(|it| it.max(group.update.healthy_deadline));
            let stalled = deadline.filter(|it| self.is_due(progress.since.saturating_add(*it)));
            let stalled = stalled.map(|it| format!("No allocation became healthy for {it:?}"));
            if let Some(why) =
                tally.unhealthy.first().map(|it| why_unhealthy(it, group)).or(stalled)
            {
                return self.fail(job, group, why);
            }
        }
    }

    fn fail(&mut self, job: &JobState, group: &Group, why: String) {
        let stable = job.versions.iter().filter(|it| it.outcome == Some(Outcome::Stable));
        // A version that runs nothing is stable at once, and is no way back.
        let runs = |it: &&Arc<Revision>| it.job.groups.iter().any(|group| it.job.slots(group) > 0);
        let stable = stable.map(|it| self.state.revision(it.revision)).rfind(runs).cloned();
        // A version that was stable once can fail when it comes back, and must not come back again.
        let is_other = |it: &Arc<Revision>| it.job != self.state.revision(job.revision).job;
        let (why, way_back) = match stable.filter(is_other) {
            _ if !group.update.auto_revert => (why, None),
            Some(stable) => {
                (format!("{why}; rolling back to version {}", stable.version), Some(stable))
            }
            None => (format!("{why}; there is no other stable version to roll back to"), None),
        };
        self.conclude(&job.key, Outcome::Failed(why));
        way_back.into_iter().for_each(|stable| self.register(stable.job.clone()));
    }

    fn conclude(&mut self, key: &JobKey, outcome: Outcome) {
        self.edit_job(key, |job| {
            job.progress = None;
            job.versions.last_mut().into_iter().for_each(|it| it.outcome = Some(outcome.clone()));
        });
    }
}

fn why_unhealthy(allocation: &Allocation, group: &Group) -> String {
    let id = allocation.id.short();
    if allocation.has_failed() {
        return format!("Allocation {id} failed before it was healthy");
    }
    let failing = group.checks().enumerate().find_map(|(index, (_, check))| {
        let state = allocation.check(group, index).filter(|it| !it.satisfies(check))?;
        Some(format!("check {:?} fails: {}", check.name, state.summary))
    });
    let exit =
        allocation.tasks.iter().filter(|(_, task)| task.restarts > 0).find_map(|(name, task)| {
            let last = task.events.iter().rfind(|it| it.kind == EventKind::Terminated)?;
            Some(format!("task {name:?} keeps failing: {}", last.message))
        });
    let why = failing.or(exit).or(allocation.waiting.clone()).map(|why| format!(": {why}"));
    let deadline = group.update.healthy_deadline;
    format!("Allocation {id} was not healthy within {deadline:?}{}", why.unwrap_or_default())
}
