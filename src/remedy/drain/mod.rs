//! Emptying the node, and giving it back.

mod watch;

use std::time::Duration;

pub(super) use self::watch::apply;
use super::plan::Work;
use super::{Acting, Outcome, Plan, Refusal, Stop};
use crate::attribute::Analysis;
use crate::diagnose::Report;
use crate::model::text::{count, list, span};
use crate::model::{self, AgentKind, DrainDeadline, DrainSpec, DrainStatus, Node};

#[derive(Clone, Debug, Default)]
pub struct Drain {
    pub spec: DrainSpec,
    /// How long to wait. `None`: until a little after the deadline.
    pub timeout: Option<Duration>,
    /// End the strays that are left, instead of listing them.
    pub reap: bool,
}

impl Drain {
    pub(super) fn plan(&self, analysis: &Analysis, report: &Report) -> Result<Plan, Refusal> {
        // Without the node's processes, the end of the drain could not be verified.
        let node = analysis
            .observation
            .node
            .as_ref()
            .filter(|_| analysis.observation.is_local())
            .ok_or_else(|| Refusal::blind(report))?;
        let mut plan =
            Plan::new("Drain the node".to_owned(), self.words(), report, Work::Drain(self.clone()));
        let scope = self.scope(node);
        let live =
            analysis.observation.listed().iter().filter(|it| !it.client_status.is_finished());
        let (going, staying): (Vec<_>, Vec<_>) = live.partition(|it| scope.covers(it));
        let strays: Vec<_> =
            watch::strays(analysis, &scope).map(|run| analysis.name(run)).collect();
        let is_empty = going.is_empty() && watch::runs_left(analysis, &scope).next().is_none();
        if is_empty && !node.eligible && node.drain.is_none() && report.is_complete() {
            plan.left_alone.push("the node is empty and ineligible already".to_owned());
            return Ok(plan);
        }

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
        plan.follows.push(match analysis.observation.kind() {
            Some(AgentKind::Embedded) => {
                "the jobs wait, and start again on `opsctl drain --undo`".to_owned()
            }
            _ => {
                "Nomad places the work on other nodes, and nothing here until `opsctl drain --undo`"
                    .to_owned()
            }
        });
        Ok(plan)
    }

    /// The drain that will be in force.
    fn scope(&self, node: &Node) -> model::Drain {
        node.drain.clone().unwrap_or(model::Drain {
            deadline: None,
            ignore_system_jobs: self.spec.ignore_system_jobs,
        })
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

/// Whether the node took new work before it was drained. A drain that opsctl did not start has
/// left no note, and is taken to have begun on an eligible node.
fn was_eligible(node: &Node) -> bool {
    let last = node.last_drain.as_ref().filter(|last| last.status != DrainStatus::Canceled);
    node.eligible || last.is_some_and(|last| last.was_eligible.unwrap_or(true))
}

pub(super) fn plan_undo(analysis: &Analysis, report: &Report) -> Result<Plan, Refusal> {
    let node = analysis.observation.node.as_ref().ok_or_else(|| Refusal::blind(report))?;
    let words = vec!["drain".to_owned(), "--undo".to_owned()];
    let mut plan =
        Plan::new("Undo the drain".to_owned(), words, report, Work::UndoDrain(node.clone()));
    if node.drain.is_some() {
        plan.steps.push("cancel the drain under way".to_owned());
    }
    if !was_eligible(node) {
        plan.left_alone
            .push("the node stays ineligible: it was not a drain that made it so".to_owned());
    } else if !node.eligible {
        plan.steps.push("mark the node eligible".to_owned());
        plan.follows.push(match analysis.observation.kind() {
            Some(AgentKind::Embedded) => "the waiting jobs start again".to_owned(),
            _ => "Nomad may place work here again; what has moved away stays there".to_owned(),
        });
    }
    Ok(plan)
}

pub(super) async fn undo(node: &Node, acting: &mut Acting<'_>) -> Result<(), Stop> {
    let (client, eligible) = (acting.surveyor.client()?, was_eligible(node));
    if client.node(&node.id).await?.drain.is_some() {
        client.cancel_drain(&node.id, eligible).await?;
    } else if eligible {
        client.mark_eligible(&node.id).await?;
    }
    acting.outcome.changed = true;
    let is_undone = async |acting: &mut Acting| {
        let now = acting.surveyor.client()?.node(&node.id).await?;
        Ok((now.drain.is_some() || now.eligible != eligible)
            .then(|| "waiting for the node's new state".to_owned()))
    };
    acting.until(Some(Duration::from_mins(1)), is_undone).await?;
    let Outcome { notes, .. } = &mut acting.outcome;
    notes.push(format!(
        "the node is {} and not draining",
        if eligible { "eligible" } else { "ineligible" }
    ));
    Ok(())
}
