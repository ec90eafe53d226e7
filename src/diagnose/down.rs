//! An instance of a service or system job that has ended here, with nothing running in its place.

use std::cmp::Reverse;
use std::collections::HashSet;

use crate::attribute::{Analysis, Supervision};
use crate::model::text::list;
use crate::model::{
    Allocation, ClientStatus, Code, DesiredStatus, Finding, Identity, JobPlacement, Observation,
    Pid, Scheduler, Severity, TaskRef, TaskStatus, Unchecked, explain,
};

pub(super) fn check(analysis: &Analysis) -> Vec<Finding> {
    let observation = &*analysis.observation;
    let mut ended: Vec<_> = (observation.listed().iter())
        .filter(|it| it.is_long_running() && it.client_status.is_finished())
        .collect();
    ended.sort_by_key(|it| Reverse(it.created));
    let vacated = ended.into_iter().filter_map(|it| vacated(analysis, it));
    let missing = observation.jobs.iter().flat_map(|job| missing(observation, job));
    let mut seen = HashSet::new();
    vacated.chain(missing).filter(|finding| seen.insert(finding.id.clone())).collect()
}

/// One group of a job, across the cluster as far as that is known.
pub(super) struct Group<'a> {
    job: Option<&'a JobPlacement>,
    count: usize,
    /// Newest first.
    allocations: Vec<&'a Allocation>,
}

impl<'a> Group<'a> {
    /// Where the job has not been read, the listed allocations have to do.
    pub(super) fn of(observation: &'a Observation, allocation: &'a Allocation) -> Self {
        let Allocation { namespace, job: id, group, .. } = allocation;
        let job = observation.job(namespace, id);
        let is_peer =
            |it: &&Allocation| (&it.namespace, &it.job, &it.group) == (namespace, id, group);
        let (count, mut allocations): (_, Vec<_>) = match job {
            Some(job) => (job.counts.get(group).copied(), job.of_group(group).collect()),
            None => (Some(allocation.count), observation.listed().iter().filter(is_peer).collect()),
        };
        allocations.sort_by_key(|it| Reverse(it.created));
        Self { job, count: count.unwrap_or(0) as usize, allocations }
    }

    /// The allocations that have filled the same place as this one, newest first.
    pub(super) fn history(&self, of: &Allocation) -> Vec<&'a Allocation> {
        let is_same_place = |it: &&Allocation| match of.scheduler {
            Scheduler::System => it.node_id == of.node_id,
            _ => it.index() == of.index(),
        };
        self.allocations.iter().copied().filter(is_same_place).collect()
    }

    fn running(&self) -> usize {
        self.allocations.iter().filter(|it| it.client_status == ClientStatus::Running).count()
    }

    /// Whether the job has this instance's place, and the rest of the group does not make up for it.
    fn needs(&self, ended: &Allocation, has_successor: bool) -> bool {
        let belongs_here = self.job.and_then(|job| job.belongs_here.get(&ended.group));
        let placed = self.allocations.iter().filter(|it| it.is_wanted()).count();
        let is_counted =
            (ended.index() as usize) < self.count || ended.desired_status == DesiredStatus::Run;
        match ended.scheduler {
            _ if self.count == 0 => false,
            Scheduler::System => belongs_here != Some(&false),
            _ if has_successor => self.running() < self.count,
            _ => is_counted && (placed < self.count || self.job.is_none()),
        }
    }
}

pub(super) fn has_failed(allocation: &Allocation) -> bool {
    matches!(allocation.client_status, ClientStatus::Failed | ClientStatus::Lost)
}

/// Names the instance that an allocation is, and that its replacements will be.
pub(super) fn place_of(allocation: &Allocation) -> String {
    let Allocation { namespace, job, group, scheduler, .. } = allocation;
    let index = if *scheduler == Scheduler::System { 0 } else { allocation.index() };
    format!("{namespace}/{job}/{group}/{index}")
}

fn takes_work(observation: &Observation) -> bool {
    observation.node.as_ref().is_some_and(|node| node.eligible && node.drain.is_none())
}

/// The servers can hear seconds later that an allocation's tasks have started.
fn runs_already(analysis: &Analysis, successor: &Allocation) -> bool {
    let Some(here) = analysis.allocation(&successor.id) else { return false };
    let runs = |task: &TaskStatus| {
        analysis
            .attribution
            .runs_of(&TaskRef::of(here, task))
            .any(|run| run.supervision == Supervision::Supervised)
    };
    let mut main = here.tasks.iter().filter(|task| task.hook.is_none()).peekable();
    main.peek().is_some() && main.all(|task| task.restarts == 0 && runs(task))
}

fn vacated(analysis: &Analysis, ended: &Allocation) -> Option<Finding> {
    let observation = &*analysis.observation;
    let group = Group::of(observation, ended);
    // Nomad marks a failed allocation as stopped when it replaces it, on whichever node.
    let is_unreplaced = ended.desired_status == DesiredStatus::Run && has_failed(ended);
    let history = group.history(ended);
    let successor = history.iter().find(|it| it.is_wanted());
    if (group.job.is_none() && !is_unreplaced)
        || history.iter().any(|it| it.client_status == ClientStatus::Running)
        || successor.is_some_and(|it| runs_already(analysis, it))
        || !group.needs(ended, successor.is_some())
    {
        return None;
    }
    let finished = || history.iter().copied().filter(|it| it.client_status.is_finished());
    let failures: Vec<_> = finished().take_while(|it| has_failed(it)).collect();
    // A stopped allocation counts as missing only if this node could have run its replacement.
    let is_missed = match has_failed(ended) {
        true => failures.iter().any(|it| it.id == ended.id),
        false => {
            let is_latest = finished().next().is_some_and(|it| it.id == ended.id);
            is_latest && successor.is_none() && takes_work(observation)
        }
    };
    if !is_missed || (ended.scheduler == Scheduler::System && !has_failed(ended)) {
        return None;
    }

    let Allocation { namespace, job, name, .. } = ended;
    let adopted = adopted_copy(analysis, ended);
    let runs_nowhere =
        adopted.is_none() && group.running() == 0 && (group.job.is_some() || group.count == 1);
    let instead = adopted.map_or("nothing".to_owned(), |pid| format!("only the adopted pid {pid}"));
    let summary = format!(
        "{name} is down: its allocation is {}, and {instead} runs in its place",
        ended.client_status
    );
    let reason = explain(ended);
    let finding = down(&place_of(ended), runs_nowhere, summary)
        .about(ended, reason.culprit.as_ref().and_then(|(_, task)| ended.task(task)))
        .aged(observation.since(ended.last_event_time()))
        .since(ended.last_event_time())
        .caused_by(reason.text)
        .seen(group.job.map(|_| match ended.scheduler {
            Scheduler::System => format!("the group runs on {} other nodes", group.running()),
            _ => format!("the group runs {} of {} instances", group.running(), group.count),
        }))
        .seen([outlook(ended, successor.copied(), group.job)]);
    Some(
        match reason
            .culprit
            .filter(|(_, task)| ended.task(task).is_some_and(|it| it.started.is_some()))
        {
            Some((id, task)) => {
                finding.then(&["alloc", "logs", "--stderr", "--task", &task, id.as_str()])
            }
            None => finding.then_show_job(namespace, job),
        },
    )
}

/// A live process that an adoption job keeps, if there is one for each main task of this instance.
fn adopted_copy(analysis: &Analysis, ended: &Allocation) -> Option<Pid> {
    let is_alive = |main: &&Identity| {
        analysis.process(main.pid).is_some_and(|it| it.identity.is(main) && it.is_alive())
    };
    let copy_of = |task: &TaskStatus| {
        let is_its = |it: &&Allocation| {
            it.is_wanted()
                && it.keeps_orphan_of(ended)
                && it.adopted_from.as_ref().is_some_and(|from| from.task == task.name)
        };
        let adoptions = analysis.observation.listed().iter().filter(is_its);
        adoptions.flat_map(|it| &it.adopted).find(is_alive).map(|it| it.pid)
    };
    let main = ended.tasks.iter().filter(|task| task.hook.is_none());
    main.map(copy_of).collect::<Option<Vec<_>>>()?.first().copied()
}

/// What will bring the instance back.
fn outlook(
    ended: &Allocation,
    successor: Option<&Allocation>,
    job: Option<&JobPlacement>,
) -> String {
    match (successor, job.and_then(|job| job.unplaced.get(&ended.group))) {
        (Some(next), _) => {
            format!(
                "its replacement {} is {} on node {}",
                next.id.short(),
                next.client_status,
                next.node_id.short()
            )
        }
        (None, Some(why)) => format!("its replacement cannot be placed: {why}"),
        (None, None) if ended.scheduler == Scheduler::System => {
            "a failed system allocation is not rescheduled; mend the cause, then run the job again"
                .to_owned()
        }
        (None, None) => "it has no replacement yet. One comes only as the job's reschedule policy \
                         allows; otherwise mend the cause, then run the job again with a change"
            .to_owned(),
    }
}

/// The groups that belong on this node, and have too few allocations here.
fn missing<'a>(
    observation: &'a Observation,
    job: &'a JobPlacement,
) -> impl Iterator<Item = Finding> {
    let expected =
        job.belongs_here.iter().filter(|(_, belongs)| **belongs && takes_work(observation));
    expected.filter_map(move |(group, _)| {
        let is_here =
            |it: &&Allocation| observation.node.as_ref().is_some_and(|node| node.id == it.node_id);
        let live =
            || job.of_group(group).filter(is_here).filter(|it| !it.client_status.is_finished());
        let count = *job.counts.get(group)?;
        let count = if job.scheduler == Scheduler::System { count.min(1) } else { count };
        // A deployment may hold back new instances until its canaries are promoted.
        let is_updating = live().any(|it| it.canary || it.job_version != job.version);
        if live().count() >= count as usize || is_updating {
            return None;
        }
        let (namespace, id) = (&job.namespace, &job.job);
        let summary = match live().count() {
            0 => format!("{id}.{group} should run on this node, and has no allocation here"),
            some => format!("{id}.{group} has only {some} of its {count} instances"),
        };
        let runs_nowhere = job.of_group(group).all(|it| it.client_status != ClientStatus::Running)
            && live().next().is_none();
        // A service that has only ever waited for room has not gone down.
        let is_queued = job.scheduler == Scheduler::Service
            && job.unplaced.contains_key(group)
            && job.of_group(group).next().is_none();
        let place = (0..count).find(|&index| live().all(|it| it.index() != index)).unwrap_or(0);
        let subject = format!("{namespace}/{id}/{group}/{place}");
        let finding = down(&subject, runs_nowhere && !is_queued, summary);
        let finding =
            Finding { namespace: Some(namespace.clone()), job: Some(id.clone()), ..finding };
        let finding = match job.unplaced.get(group) {
            Some(why) => finding.caused_by(format!("it cannot be placed: {why}")),
            None => finding.seen([
                "the scheduler places it only when it next evaluates the job; run the job again"
                    .to_owned(),
            ]),
        };
        let last = job.of_group(group).filter(is_here).map(Allocation::last_event_time).max();
        Some(Finding { began: last, ..finding }.then_show_job(namespace, id))
    })
}

/// The groups of system jobs that do not run here, where only the scheduler can tell if they should.
pub(super) fn undecided(observation: &Observation) -> Option<Unchecked> {
    let system = observation.jobs.iter().filter(|it| it.scheduler == Scheduler::System);
    let open = system.flat_map(|job| {
        let here = observation.listed().iter().filter(|it| it.job == job.job && it.is_wanted());
        let is_open = move |group: &&String| {
            !job.belongs_here.contains_key(*group) && here.clone().all(|it| it.group != **group)
        };
        job.counts.keys().filter(is_open).map(|group| format!("{}.{group}", job.job))
    });
    let open = Some(open.collect::<Vec<_>>()).filter(|it| !it.is_empty())?;
    let reason = "only the scheduler can tell if this node has the network, device or volume";
    Some(Unchecked::note(format!("whether {} should run here", list(open)), reason))
}

fn down(subject: &str, runs_nowhere: bool, summary: String) -> Finding {
    let severity = if runs_nowhere { Severity::Critical } else { Severity::Warning };
    Finding::new(Code::Down, severity, subject, summary)
}
