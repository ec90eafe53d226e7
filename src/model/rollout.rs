//! A registered job, and how far it is from running as asked.

use std::collections::BTreeMap;
use std::time::Duration;

use serde::Serialize;

use super::{
    AllocId, Allocation, ClientStatus, DesiredStatus, Scheduler, TIMED_OUT, TaskState, TaskStatus,
};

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
    #[serde(skip)]
    pub is_periodic: bool,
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
    #[serde(skip)]
    pub is_periodic: bool,
}

impl JobStatus {
    pub(crate) fn is_batch(&self) -> bool {
        matches!(self.kind, Scheduler::Batch | Scheduler::Sysbatch)
    }

    /// Whether it is batch work that has ended by itself, and that will not be tried again.
    pub fn has_ended(&self) -> bool {
        self.is_batch() && self.status == "dead" && !self.stopped && !self.is_parent
    }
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
    pub job: String,
    pub pending: bool,
    pub failure: Option<String>,
    /// Why, by group.
    pub unplaced: BTreeMap<String, String>,
}

/// The agent's supervision of a rolling update.
///
/// Public format: `deployment` in `job status --json`.
#[derive(Clone, Debug, Default, PartialEq, Serialize)]
pub struct Deployment {
    pub job_version: u64,
    /// `running`, `successful`, `failed`, `cancelled`, or one of Nomad's other waits.
    pub status: String,
    pub description: String,
    /// The canaries that must run before an operator can promote them; 0 if nobody need act.
    #[serde(skip)]
    pub canaries_to_promote: usize,
    #[serde(skip)]
    pub has_healthy_canaries: bool,
}

impl Deployment {
    fn failure(&self) -> Option<String> {
        (self.status == "failed").then(|| format!("its deployment failed: {}", self.description))
    }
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
    /// The last that were seen. Nomad forgets an allocation's checks when it rolls it back.
    pub failing_checks: Vec<super::CheckResult>,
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
        let deployment = self.own_deployment();
        let failure = evaluation.failure.clone().or(deployment.and_then(Deployment::failure));
        let current = self.current();
        let (ready, wanted) = self.tally();
        let canaries = deployment.map_or(0, |it| it.canaries_to_promote);

        if evaluation.pending {
            RolloutState::UnderWay("waiting for the scheduler".to_owned().into())
        } else if let Some(failed) = current.iter().find(|it| has_failed(it) || has_timed_out(it)) {
            RolloutState::Failed(explain(failed))
        } else if let Some(failure) = failure {
            RolloutState::Failed(failure.into())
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

    /// As [`Self::state`], but a service is `Running` only once it is healthy, and batch work is
    /// under way until it has ended for good.
    pub fn outcome(&self) -> RolloutState {
        let (state, job) = (self.state(), &self.job);
        let is_current = !job.stopped && job.version == self.version;
        let Some(deployment) = self.own_deployment().filter(|_| !self.evaluation.pending) else {
            let may_go_on = job.is_batch() && is_current && job.status != "dead";
            return match state {
                RolloutState::Running if job.is_batch() => {
                    RolloutState::UnderWay("waiting for it to end".to_owned().into())
                }
                RolloutState::Failed(reason) if may_go_on => RolloutState::UnderWay(reason),
                other => other,
            };
        };
        let waiting = || RolloutState::UnderWay(deployment.description.clone().into());
        match (&*deployment.status, state) {
            ("failed", _) => {
                let own = self.allocations.iter().filter(|it| it.job_version == self.version);
                let trouble = own.map(explain).find(|it| it.culprit.is_some());
                let Reason { text, culprit } = trouble.unwrap_or_default();
                let words =
                    deployment.failure().into_iter().chain(Some(text).filter(|it| !it.is_empty()));
                RolloutState::Failed(Reason { text: words.collect::<Vec<_>>().join("; "), culprit })
            }
            ("successful" | "cancelled", state) => state,
            (_, RolloutState::AwaitsPromotion) if !deployment.has_healthy_canaries => waiting(),
            // Nomad may still replace it before the progress deadline.
            (_, RolloutState::Failed(reason)) if is_current => RolloutState::UnderWay(reason),
            (_, RolloutState::Running) => waiting(),
            (_, state) => state,
        }
    }

    /// The verdict of its deployment. `None`: that goes on, or there is none.
    pub fn is_healthy(&self) -> Option<bool> {
        match &*self.own_deployment()?.status {
            "successful" => Some(true),
            "failed" => Some(false),
            _ => None,
        }
    }

    pub(crate) fn own_deployment(&self) -> Option<&Deployment> {
        self.deployment.as_ref().filter(|it| it.job_version == self.version)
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
        let is_ready = |task: &TaskStatus| match task.state {
            TaskState::Running => true,
            TaskState::Dead => self.job.is_batch() && !task.failed,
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

pub(crate) fn has_timed_out(allocation: &Allocation) -> bool {
    allocation.description == TIMED_OUT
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
    let cause = task.events.iter().rposition(|event| is_cause(&event.kind));
    // Nomad reports a template's failure only as its reason for killing the task.
    let cause = cause.or_else(|| task.events.iter().position(|event| is_cause(&event.message)))?;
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
        let deployment =
            Deployment { job_version: 1, canaries_to_promote: 1, ..Deployment::default() };
        update.deployment = Some(deployment);
        assert_eq!(update.state(), RolloutState::AwaitsPromotion);
    }
}
