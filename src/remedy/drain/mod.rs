//! Draining the node, and undoing that.

mod forecast;
mod remaining;
mod timing;
mod watch;

use std::time::Duration;

use self::forecast::Forecast;
use self::timing::{Schedule, Timing};
pub(super) use self::watch::apply;
use super::at_risk::{AtRisk, Risks};
use super::plan::Work;
use super::{Abort, Execution, Outcome, Plan, Refusal};
use crate::attribute::{Analysis, Run};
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
    strays: Vec<AtRisk>,
    /// The allocations that Nomad is to place elsewhere.
    moving: Vec<Allocation>,
}

impl DrainRequest {
    pub(super) async fn read_cluster(&mut self, client: &Client, observation: &Observation) {
        if let Some(node) = &observation.node {
            self.forecast = Forecast::read(client, &node.id, observation.listed()).await;
        }
    }

    pub(super) fn plan(&self, analysis: &Analysis, report: &Report) -> Result<Plan, Refusal> {
        // Without the node's processes, the end of the drain could not be verified.
        let node = analysis
            .observation
            .node
            .as_ref()
            .filter(|_| analysis.observation.is_local())
            .ok_or_else(|| Refusal::blind(report))?;
        let mut plan = Plan::new("Drain the node".to_owned(), self.words(), report);
        let scope = self.scope(node);
        let live =
            analysis.observation.listed().iter().filter(|it| !it.client_status.is_finished());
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

        let (at_risk, observation) = (risks.strays(), &analysis.observation);
        let time_left = self.time_left(node, observation.taken);
        let schedule = Schedule::new(
            observation.listed(),
            &at_risk,
            time_left,
            node.drain.is_none() || defers_system_jobs(node),
        );
        let add_steps = |plan: &mut Plan, when, timing| {
            risks.add_steps(plan, when, |it| schedule.timing(it) == timing)
        };
        add_steps(&mut plan, "first", Timing::Now);
        plan.steps.push(match (&node.drain, self.spec.deadline) {
            (Some(_), DrainDeadline::Now) => {
                "force the drain under way: stop everything at once".to_owned()
            }
            (Some(_), _) => {
                "attach to the drain under way, which keeps its deadline and flags".to_owned()
            }
            (None, DrainDeadline::Now) => {
                "mark the node ineligible, and stop everything at once".to_owned()
            }
            (None, DrainDeadline::Never) => {
                "mark the node ineligible, and move its work with no deadline".to_owned()
            }
            (None, DrainDeadline::After(time)) => {
                format!(
                    "mark the node ineligible, and move its work; stop what is left after {}",
                    span(time)
                )
            }
        });
        plan.steps.extend(going.iter().map(|it| format!("stop {} ({})", it.name, it.id.short())));
        let late = match time_left {
            Some(_) => "shortly before the deadline",
            None => "only if its allocation is told to stop",
        };
        add_steps(&mut plan, late, Timing::BeforeDeadline);
        add_steps(
            &mut plan,
            "after the other work and before the system jobs",
            Timing::AfterOtherWork,
        );
        risks.add_warnings(&mut plan);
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
        if self.reap {
            let known = if strays.is_empty() {
                String::new()
            } else {
                format!(", such as those of {}", list(&strays))
            };
            plan.steps.push(format!("reap the strays that are left{known}"));
        } else if !strays.is_empty() {
            plan.left_alone.push(format!(
                "{} ({}): pass --reap to end them",
                count(strays.len(), "stray run"),
                list(&strays)
            ));
        }
        plan.left_alone.extend(
            staying.iter().map(|it| format!("{} ({}), a system job", it.name, it.id.short())),
        );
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
        plan.work = Work::Drain(DrainWork {
            request: self.clone(),
            node: node.id.clone(),
            strays: at_risk,
            moving,
        });
        Ok(plan)
    }

    /// The drain that will be in force.
    fn scope(&self, node: &Node) -> model::Drain {
        let ignore_system_jobs = match &node.drain {
            Some(under_way) => under_way.ignore_system_jobs && !defers_system_jobs(node),
            None => self.spec.ignore_system_jobs,
        };
        model::Drain {
            deadline: node.drain.as_ref().and_then(|it| it.deadline),
            ignore_system_jobs,
        }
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

/// Whether the node took new work before it was drained. A drain that opsctl did not start has
/// stored no such fact, and is assumed to have begun on an eligible node.
fn was_eligible(node: &Node) -> bool {
    let last = node.last_drain.as_ref().filter(|last| last.status != DrainStatus::Canceled);
    node.eligible || last.is_some_and(|last| last.was_eligible.unwrap_or(true))
}

pub(super) fn plan_undo(analysis: &Analysis, report: &Report) -> Result<Plan, Refusal> {
    let node = analysis.observation.node.as_ref().ok_or_else(|| Refusal::blind(report))?;
    let mut plan = Plan::new("Undo the drain".to_owned(), ["drain", "--undo"], report);
    plan.work = Work::UndoDrain(node.clone());
    if node.drain.is_some() {
        plan.steps.push("cancel the drain under way".to_owned());
    }
    if !was_eligible(node) {
        plan.left_alone.push("the node stays ineligible: no drain made it ineligible".to_owned());
    } else if !node.eligible {
        plan.steps.push("mark the node eligible".to_owned());
        plan.follows.push(match analysis.observation.kind() {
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
    let is_undone = async |execution: &mut Execution| {
        let now = execution.surveyor.client()?.node(&node.id).await?;
        Ok((now.drain.is_some() || now.eligible != eligible)
            .then(|| "waiting for the node's new state".to_owned()))
    };
    execution.poll(Some(Duration::from_mins(1)), is_undone).await?;
    let Outcome { notes, .. } = &mut execution.outcome;
    notes.push(format!(
        "the node is {} and not draining",
        if eligible { "eligible" } else { "ineligible" }
    ));
    Ok(())
}
