//! A registered job, and how far it is from running as asked.

use std::collections::BTreeMap;
use std::time::Duration;

use serde::Serialize;

use super::{AllocId, Allocation, ClientStatus, DesiredStatus, Scheduler, TaskState, TaskStatus};

/// A line in a list of jobs. The numbers count allocations.
#[derive(Clone, Debug, PartialEq, Serialize)]
pub struct JobListing {
    pub namespace: String,
    pub id: String,
    #[serde(rename = "type")]
    pub kind: Scheduler,
    /// `pending`, `running` or `dead`.
    pub status: String,
    pub stopped: bool,
    pub pending: u64,
    pub running: u64,
    pub complete: u64,
    pub failed: u64,
    #[serde(skip)]
    pub groups: Vec<String>,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize)]
pub struct JobStatus {
    pub namespace: String,
    pub id: String,
    #[serde(rename = "type")]
    pub kind: Scheduler,
    /// `pending`, `running` or `dead`.
    pub status: String,
    /// What it is waiting for, if the agent says.
    pub description: String,
    pub stopped: bool,
    pub version: u64,
    pub groups: Vec<GroupStatus>,
    /// Periodic or parameterized: it has no allocations, only child jobs.
    #[serde(skip)]
    pub is_parent: bool,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize)]
pub struct GroupStatus {
    pub name: String,
    pub count: u32,
    /// Those without a lifecycle hook.
    #[serde(skip)]
    pub main_tasks: Vec<String>,
}

/// The scheduler's answer to one change of a job.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Evaluation {
    pub pending: bool,
    pub failure: Option<String>,
    /// Why, by group.
    pub unplaced: BTreeMap<String, String>,
}

/// Nomad's supervision of a rolling update.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Deployment {
    pub job_version: u64,
    pub failure: Option<String>,
    /// The canaries that must run before an operator can promote them; 0 if nobody need act.
    pub canaries_to_promote: usize,
}

/// One reading of a job that was just submitted.
#[derive(Clone, Debug, Default)]
pub struct Rollout {
    /// The version that was submitted.
    pub version: u64,
    pub job: JobStatus,
    pub evaluation: Evaluation,
    pub deployment: Option<Deployment>,
    pub allocations: Vec<Allocation>,
}

#[derive(Clone, Debug, PartialEq)]
pub enum RolloutState {
    UnderWay(Reason),
    /// There is nothing to wait for: the job is a parent, or asks for no allocation.
    Registered,
    Running,
    Complete,
    AwaitsPromotion,
    /// It stays registered, and starts if room is made for it.
    Unplaced(Reason),
    Failed(Reason),
}

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Reason {
    pub text: String,
    /// The task that went wrong, if one did. Its stderr may say more.
    pub culprit: Option<(AllocId, String)>,
}

impl From<String> for Reason {
    fn from(text: String) -> Self {
        Self { text, culprit: None }
    }
}

impl Rollout {
    pub fn state(&self) -> RolloutState {
        let Self { job, evaluation, .. } = self;
        let deployment = self.deployment.as_ref().filter(|it| it.job_version == self.version);
        let failure = evaluation.failure.as_ref().or(deployment.and_then(|it| it.failure.as_ref()));
        let current = self.current();
        let (ready, wanted) = self.tally();
        let canaries = deployment.map_or(0, |it| it.canaries_to_promote);

        if evaluation.pending {
            RolloutState::UnderWay("waiting for the scheduler".to_owned().into())
        } else if let Some(failed) = current.iter().find(|it| has_failed(it)) {
            RolloutState::Failed(explain(failed))
        } else if let Some(failure) = failure {
            RolloutState::Failed(failure.clone().into())
        } else if job.stopped || job.version != self.version {
            RolloutState::Failed(
                "it was stopped or changed by someone else meanwhile".to_owned().into(),
            )
        } else if job.is_parent || wanted == 0 {
            RolloutState::Registered
        } else if ready >= wanted {
            let is_complete = |it: &&Allocation| it.client_status == ClientStatus::Complete;
            if current.iter().all(is_complete) {
                RolloutState::Complete
            } else {
                RolloutState::Running
            }
        } else if let Some((group, why)) = evaluation.unplaced.first_key_value()
            // A system job is meant to leave out the nodes that do not suit it.
            && !(self.runs_on_every_node() && current.iter().any(|it| it.group == *group))
        {
            RolloutState::Unplaced(format!("group {group}: {why}").into())
        } else if canaries > 0 && ready >= canaries {
            RolloutState::AwaitsPromotion
        } else {
            let reasons = current.iter().filter(|it| !self.is_ready(it)).map(|it| explain(it));
            RolloutState::UnderWay(reasons.max_by_key(|it| it.culprit.is_some()).unwrap_or_else(
                || {
                    let said = Some(&*job.description).filter(|said| !said.is_empty());
                    said.unwrap_or("waiting for the next allocation").to_owned().into()
                },
            ))
        }
    }

    /// How many allocations run or are done, and how many should.
    pub fn tally(&self) -> (usize, usize) {
        let current = self.current();
        let wanted = |group: &GroupStatus| match group.count as usize {
            count @ 1.. if self.runs_on_every_node() => {
                let is_placed = |it: &&Allocation| it.group == group.name && it.is_wanted();
                let current = current.iter().filter(|it| it.group == group.name).count();
                self.allocations.iter().filter(is_placed).count().max(current).max(count)
            }
            count => count,
        };
        let ready = current.iter().filter(|it| self.is_ready(it)).count();
        (ready, self.job.groups.iter().map(wanted).sum())
    }

    /// The newest allocation in each place, of those that belong to the submitted version.
    pub fn current(&self) -> Vec<&Allocation> {
        let mut oldest_first: Vec<_> = self.allocations.iter().collect();
        oldest_first.sort_by_key(|it| it.created);
        let per_node = self.runs_on_every_node();
        let places = oldest_first.into_iter().filter(|it| it.job_version == self.version);
        let newest: BTreeMap<_, _> =
            places.map(|it| ((&it.name, per_node.then_some(&it.node_id)), it)).collect();
        let counts = |it: &&Allocation| it.desired_status == DesiredStatus::Run || has_failed(it);
        newest.into_values().filter(counts).collect()
    }

    fn runs_on_every_node(&self) -> bool {
        matches!(self.job.kind, Scheduler::System | Scheduler::Sysbatch)
    }

    /// An allocation is `running` as soon as its first prestart task is, which is too early.
    fn is_ready(&self, allocation: &Allocation) -> bool {
        let may_end = matches!(self.job.kind, Scheduler::Batch | Scheduler::Sysbatch);
        let is_ready = |task: &TaskStatus| match task.state {
            TaskState::Running => true,
            TaskState::Dead => may_end && !task.failed,
            TaskState::Pending | TaskState::Unknown => false,
        };
        let group = self.job.groups.iter().find(|group| group.name == allocation.group);
        group.is_some_and(|group| {
            group.main_tasks.iter().all(|name| allocation.task(name).is_some_and(is_ready))
        })
    }
}

/// How long a job has been running with no restart, over a series of readings.
#[derive(Default)]
pub struct UptimeTracker {
    /// Since when, and the restarts so far.
    running: Option<(Duration, u64)>,
}

impl UptimeTracker {
    pub fn observe(&mut self, rollout: &Rollout, now: Duration) -> Duration {
        let tasks = rollout.current().into_iter().flat_map(|allocation| &allocation.tasks);
        let restarts = tasks.map(|task| task.restarts).sum();
        let unbroken = self.running.filter(|(_, before)| *before == restarts);
        self.running =
            (rollout.state() == RolloutState::Running).then(|| unbroken.unwrap_or((now, restarts)));
        self.running.map_or(Duration::ZERO, |(since, _)| now.saturating_sub(since))
    }
}

fn has_failed(allocation: &Allocation) -> bool {
    allocation.client_status == ClientStatus::Failed
}

/// What an allocation that is not running last went through, or waits for.
pub fn explain(allocation: &Allocation) -> Reason {
    let id = allocation.id.short();
    let troubled = allocation.tasks.iter().filter_map(|task| Some((task, last_failure(task)?)));
    if let Some((task, last_failure)) = troubled.max_by_key(|(task, _)| task.failed) {
        let text = format!("allocation {id}, task {}: {last_failure}", task.name);
        return Reason { text, culprit: Some((allocation.id.clone(), task.name.clone())) };
    }
    let said = Some(&*allocation.description).filter(|said| !said.is_empty());
    format!("allocation {id}: {}", said.unwrap_or(allocation.client_status.as_str())).into()
}

/// The event that stopped a task that should run, and what the agent decided to do about it.
fn last_failure(task: &TaskStatus) -> Option<String> {
    let is_retrying = task.state == TaskState::Pending && task.restarts > 0;
    if !(task.failed || is_retrying) {
        return None;
    }
    let is_cause = |kind: &str| kind == "Terminated" || kind.to_lowercase().contains("fail");
    let cause = task.events.iter().rposition(|event| is_cause(&event.kind))?;
    let decision = task.events[cause..].iter().find(|event| event.kind.ends_with("Restarting"));
    let words = [Some(&task.events[cause]), decision].into_iter().flatten();
    Some(words.map(|it| format!("{}: {}", it.kind, it.message)).collect::<Vec<_>>().join("; "))
}

#[cfg(test)]
mod tests {
    use jiff::Timestamp;

    use super::*;
    use crate::model::TaskEvent;

    fn rollout(kind: Scheduler, count: u32, allocations: Vec<Allocation>) -> Rollout {
        let group = GroupStatus { name: "g".into(), count, main_tasks: vec!["t".into()] };
        let job = JobStatus { kind, version: 1, groups: vec![group], ..JobStatus::default() };
        Rollout { version: 1, job, allocations, ..Rollout::default() }
    }

    fn allocation(index: u32, client_status: ClientStatus, state: TaskState) -> Allocation {
        let failed = client_status == ClientStatus::Failed;
        let event =
            |kind: &str| TaskEvent { kind: kind.into(), message: "m".into(), ..Default::default() };
        let events = ["Started", "Terminated", "Not Restarting", "Killing"].map(event).into();
        Allocation {
            id: "0123456789".into(),
            name: format!("j.g[{index}]"),
            group: "g".into(),
            job_version: 1,
            desired_status: DesiredStatus::Run,
            client_status,
            tasks: vec![TaskStatus {
                name: "t".into(),
                state,
                failed,
                events,
                ..Default::default()
            }],
            ..Allocation::default()
        }
    }

    fn running(index: u32) -> Allocation {
        allocation(index, ClientStatus::Running, TaskState::Running)
    }

    #[test]
    fn a_job_runs_only_when_every_main_task_of_the_new_version_does() {
        let state = |second| rollout(Scheduler::Service, 2, vec![running(0), second]).state();
        assert_eq!(state(running(1)), RolloutState::Running);
        let in_prestart = allocation(1, ClientStatus::Running, TaskState::Pending);
        assert!(matches!(state(in_prestart), RolloutState::UnderWay(_)));
        assert!(matches!(
            state(Allocation { job_version: 0, ..running(1) }),
            RolloutState::UnderWay(_)
        ));
    }

    #[test]
    fn a_failure_counts_only_until_it_is_replaced() {
        let failed = allocation(0, ClientStatus::Failed, TaskState::Dead);
        let RolloutState::Failed(reason) =
            rollout(Scheduler::Service, 1, vec![failed.clone()]).state()
        else {
            panic!("not failed");
        };
        assert_eq!(reason.text, "allocation 01234567, task t: Terminated: m; Not Restarting: m");
        let replacement = Allocation { created: Timestamp::MAX, ..running(0) };
        assert_eq!(
            rollout(Scheduler::Service, 1, vec![replacement, failed]).state(),
            RolloutState::Running
        );
    }

    #[test]
    fn a_task_that_restarts_between_two_looks_has_not_run_steadily() {
        let mut uptime = UptimeTracker::default();
        let mut observation = |second, state, restarts| {
            let mut only = allocation(0, ClientStatus::Running, state);
            only.tasks[0].restarts = restarts;
            let rollout = rollout(Scheduler::Service, 1, vec![only]);
            uptime.observe(&rollout, Duration::from_secs(second)).as_secs()
        };
        let (up, down) = (TaskState::Running, TaskState::Pending);
        let times = [
            observation(1, up, 0),
            observation(3, up, 0),
            observation(4, up, 1),
            observation(5, down, 1),
            observation(6, up, 1),
        ];
        assert_eq!(times, [0, 2, 0, 0, 0]);
    }

    #[test]
    fn only_batch_work_can_be_complete() {
        let done = vec![allocation(0, ClientStatus::Complete, TaskState::Dead)];
        assert_eq!(rollout(Scheduler::Batch, 1, done.clone()).state(), RolloutState::Complete);
        assert!(matches!(rollout(Scheduler::Service, 1, done).state(), RolloutState::UnderWay(_)));
    }

    #[test]
    fn a_system_job_waits_for_each_node_that_took_it_and_for_no_other() {
        let starting = allocation(0, ClientStatus::Pending, TaskState::Pending);
        let elsewhere = Allocation { node_id: "other".into(), ..starting };
        let mut system = rollout(Scheduler::System, 1, vec![running(0), elsewhere]);
        system.evaluation.unplaced.insert("g".into(), "a third node is unfit".into());
        assert_eq!(system.tally(), (1, 2));
        assert!(matches!(system.state(), RolloutState::UnderWay(_)));
        system.allocations.clear();
        assert!(matches!(system.state(), RolloutState::Unplaced(_)));
    }

    #[test]
    fn running_canaries_end_the_wait_if_an_operator_must_promote_them() {
        let mut update = rollout(Scheduler::Service, 3, vec![running(0)]);
        let deployment = Deployment { job_version: 1, failure: None, canaries_to_promote: 1 };
        update.deployment = Some(deployment);
        assert_eq!(update.state(), RolloutState::AwaitsPromotion);
    }
}
