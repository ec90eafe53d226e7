//! Draining the node, and undoing that.

mod forecast;
mod remaining;
mod timing;
mod watch;

use std::time::Duration;

use self::forecast::Forecast;
use self::timing::{Schedule, Timing};
pub(super) use self::watch::apply;
use super::at_risk::Risks;
use super::plan::Work;
use super::{Abort, Execution, Plan, Refusal};
use crate::attribute::Run;
use crate::client::Client;
use crate::diagnose::{Report, cgroup_kill};
use crate::model::text::{count, list, span};
use crate::model::{
    self, Allocation, DrainDeadline, DrainSpec, DrainStatus, Node, NodeId, Observation, duration,
};

#[derive(Clone, Debug, Default)]
pub struct DrainRequest {
    pub spec: DrainSpec,
    /// How long to wait. `None`: until a little after the deadline.
    pub timeout: Option<Duration>,
    /// End the strays that are left, instead of listing them.
    pub reap: bool,
    pub forecast: Forecast,
}

/// A planned drain.
#[derive(Clone, Debug)]
pub(super) struct DrainWork {
    request: DrainRequest,
    node: NodeId,
    /// The allocations that Nomad is to place elsewhere.
    moving: Vec<Allocation>,
}

impl DrainWork {
    pub(super) fn reaps(&self) -> bool {
        self.request.reap
    }
}

impl DrainRequest {
    pub(super) async fn read_cluster(&mut self, client: &Client, observation: &Observation) {
        if let Some(node) = &observation.node {
            self.forecast = Forecast::read(client, &node.id, observation.listed()).await;
        }
    }

    pub(super) fn plan(&self, report: &Report) -> Result<Plan, Refusal> {
        let (analysis, observation) = (&report.analysis, report.observation());
        // Without the node's processes, the end of the drain could not be verified.
        let node = observation.node.as_ref().filter(|_| observation.is_local());
        let node = node.ok_or_else(|| Refusal::blind(report))?;
        let mut plan = Plan::new("Drain the node".to_owned(), self.words(), report);
        let scope = self.scope(node);
        let live = observation.listed().iter().filter(|it| !it.client_status.is_finished());
        let (going, staying): (Vec<_>, Vec<_>) = live.partition(|it| scope.covers(it));
        // The drain also stops the allocations that the token may not read.
        let risks = Risks::find(report, |task, _| {
            going.iter().any(|it| it.id == task.alloc) || analysis.allocation(&task.alloc).is_none()
        });
        let strays = remaining::strays(analysis, &scope).filter(|run| !risks.includes(run));
        let strays: Vec<_> = strays.map(|run| analysis.name(run)).collect();
        let is_empty = going.is_empty() && remaining::runs_left(analysis, &scope).next().is_none();
        if is_empty && !node.eligible && node.drain.is_none() && report.is_complete() {
            plan.left_alone.push("the node is empty and ineligible already".to_owned());
            return Ok(plan);
        }

        let (at_risk, time_left) = (risks.stoppable, self.time_left(node, observation.taken));
        let schedule = Schedule::new(observation.listed(), &at_risk, time_left, can_defer(node));
        let add_steps = |plan: &mut Plan, when, timing| {
            let due = at_risk.iter().filter(|it| schedule.timing(it) == timing);
            due.for_each(|stray| stray.add_steps(plan, when));
        };
        add_steps(&mut plan, "first", Timing::Now);
        plan.steps.push(self.first_step(node));
        plan.steps.extend(going.iter().map(|it| format!("stop {} ({})", it.name, it.id.short())));
        let late = match time_left {
            Some(_) => "shortly before the deadline",
            None => "only if its allocation is told to stop",
        };
        add_steps(&mut plan, late, Timing::BeforeDeadline);
        let last = "after the other work and before the system jobs";
        add_steps(&mut plan, last, Timing::AfterOtherWork);
        plan.follows.extend(risks.warnings);
        if at_risk.iter().any(|it| schedule.timing(it) != Timing::Now) {
            plan.follows.push("opsctl must keep running for the later steps; if it is interrupted or --timeout passes, run it again. A stray whose allocation fails or finishes before its step is killed by Nomad".to_owned());
        }
        let is_cleaned_up = |run: &Run| {
            let main = run.task.as_ref().zip(run.main);
            main.is_some_and(|(task, pid)| cgroup_kill::of_process(analysis, task, pid).is_some())
        };
        if analysis.attribution.runs.iter().any(is_cleaned_up) {
            plan.steps.push("meanwhile stop any new orphan in good order, if there is time before Nomad empties its cgroup".to_owned());
        }
        plan.steps.push("wait until the API and the OS agree that the work is gone".to_owned());
        let (number, names) = (count(strays.len(), "stray run"), list(&strays));
        if self.reap {
            let known = if strays.is_empty() { "" } else { ", such as those of " };
            plan.steps.push(format!("reap the strays that are left{known}{names}"));
        } else if !strays.is_empty() {
            plan.left_alone.push(format!("{number} ({names}): pass --reap to end them"));
        }
        for it in staying {
            plan.left_alone.push(format!("{} ({}), a system job", it.name, it.id.short()));
        }
        let wanted = || going.iter().copied().filter(|it| it.is_wanted());
        let mut moving = Vec::new();
        if observation.kind().is_some_and(|it| !it.has_servers()) {
            plan.follows.extend(wanted().filter_map(Allocation::loss_of_adopted));
            plan.follows.push("the jobs wait, and start again on `opsctl drain --undo`".to_owned());
        } else {
            plan.follows.extend(self.forecast.describe(wanted()));
            plan.follows.push("Nomad places nothing here until `opsctl drain --undo`".to_owned());
            moving.extend(wanted().cloned());
        }
        plan.strays = at_risk;
        plan.work = Work::Drain(DrainWork { request: self.clone(), node: node.id.clone(), moving });
        Ok(plan)
    }

    fn first_step(&self, node: &Node) -> String {
        let how = match (&node.drain, self.spec.deadline) {
            (Some(_), DrainDeadline::Now) => {
                return "force the drain under way: stop everything at once".to_owned();
            }
            (Some(_), _) => {
                return "attach to the drain under way, which keeps its deadline and flags"
                    .to_owned();
            }
            (None, DrainDeadline::Now) => "stop everything at once",
            (None, DrainDeadline::Never) => "move its work with no deadline",
            (None, DrainDeadline::After(time)) => {
                &format!("move its work; stop what is left after {}", span(time))
            }
        };
        format!("mark the node ineligible, and {how}")
    }

    /// The drain that will be in force.
    fn scope(&self, node: &Node) -> model::Drain {
        let ignore_system_jobs = match &node.drain {
            Some(under_way) => under_way.ignore_system_jobs && !defers_system_jobs(node),
            None => self.spec.ignore_system_jobs,
        };
        let deadline = node.drain.as_ref().and_then(|it| it.deadline);
        model::Drain { deadline, ignore_system_jobs }
    }

    /// The time until the deadline that will be in force, if there is one.
    fn time_left(&self, node: &Node, now: jiff::Timestamp) -> Option<Duration> {
        match (&node.drain, self.spec.deadline) {
            (_, DrainDeadline::Now) => Some(Duration::ZERO),
            (Some(under_way), _) => under_way.deadline.map(|it| duration::between(now, it)),
            (None, DrainDeadline::After(time)) => Some(time),
            (None, DrainDeadline::Never) => None,
        }
    }

    fn words(&self) -> Vec<String> {
        let DrainSpec { deadline, ignore_system_jobs, message } = &self.spec;
        let flags = [
            Some("drain".to_owned()),
            match deadline {
                _ if *deadline == DrainDeadline::default() => None,
                DrainDeadline::After(time) => Some(format!("--deadline={time:?}")),
                DrainDeadline::Never => Some("--no-deadline".to_owned()),
                DrainDeadline::Now => Some("--force".to_owned()),
            },
            ignore_system_jobs.then(|| "--ignore-system".to_owned()),
            message.as_ref().map(|message| format!("--message={message}")),
            self.timeout.map(|time| format!("--timeout={time:?}")),
            self.reap.then(|| "--reap".to_owned()),
        ];
        flags.into_iter().flatten().collect()
    }
}

/// Whether the drain under way leaves out the system jobs only until opsctl adds them.
fn defers_system_jobs(node: &Node) -> bool {
    node.drain.is_some() && node.last_drain.as_ref().is_some_and(|last| last.defers_system_jobs)
}

/// A drain that somebody else has started is not changed, so its system jobs cannot be deferred.
fn can_defer(node: &Node) -> bool {
    node.drain.is_none() || defers_system_jobs(node)
}

/// Whether the node took new work before it was drained. A drain that opsctl did not start has
/// stored no such fact, and is assumed to have begun on an eligible node.
fn was_eligible(node: &Node) -> bool {
    let last = node.last_drain.as_ref().filter(|last| last.status != DrainStatus::Canceled);
    node.eligible || last.is_some_and(|last| last.was_eligible.unwrap_or(true))
}

pub(super) fn plan_undo(report: &Report) -> Result<Plan, Refusal> {
    let node = report.observation().node.as_ref().ok_or_else(|| Refusal::blind(report))?;
    let mut plan = Plan::new("Undo the drain".to_owned(), ["drain", "--undo"], report);
    plan.work = Work::UndoDrain(node.clone());
    if node.drain.is_some() {
        plan.steps.push("cancel the drain under way".to_owned());
    }
    if !was_eligible(node) {
        plan.left_alone.push("the node stays ineligible: no drain made it ineligible".to_owned());
    } else if !node.eligible {
        plan.steps.push("mark the node eligible".to_owned());
        plan.follows.push(match report.agent.kind {
            Some(kind) if !kind.has_servers() => "the waiting jobs start again".to_owned(),
            _ => "Nomad may place work here again: system jobs and unplaced services come back, and what has moved away stays there".to_owned(),
        });
    }
    Ok(plan)
}

pub(super) async fn undo(node: &Node, execution: &mut Execution<'_>) -> Result<(), Abort> {
    let (client, eligible) = (execution.surveyor.client()?, was_eligible(node));
    if client.node(&node.id).await?.drain.is_some() {
        client.cancel_drain(&node.id, eligible).await?;
    } else if eligible {
        client.mark_eligible(&node.id).await?;
    }
    execution.outcome.changed = true;
    let is_undone = async |_: &mut Execution| {
        let now = client.node(&node.id).await?;
        Ok((now.drain.is_some() || now.eligible != eligible)
            .then(|| "waiting for the node's new state".to_owned()))
    };
    execution.poll(Some(Duration::from_mins(1)), is_undone).await?;
    let state = if eligible { "eligible" } else { "ineligible" };
    execution.note(format!("the node is {state} and not draining"));
    Ok(())
}
