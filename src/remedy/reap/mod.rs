//! Ends strays. `choose` picks them, this file writes the plan, and `apply` carries it out.

mod apply;
mod choose;
mod container;
mod heal;
#[cfg(test)]
mod tests;
mod tracker;
mod victim;

pub(super) use self::apply::apply;
pub use self::choose::names_stray;
pub(super) use self::choose::protection;
pub(crate) use self::heal::Decision;
pub use self::heal::{Heal, Jobs};
pub(super) use self::victim::{Victim, describe};
use super::plan::Work;
use super::{Name, Plan, ProcessSummary, Refusal};
use crate::attribute::Analysis;
use crate::client::Address;
use crate::diagnose::Report;
use crate::model::termination::Termination;
use crate::model::text::{count, list, span};
use crate::model::{Code, FindingId, Identity, Pid, Signal, StopPolicy};

#[derive(Clone, Debug)]
pub struct Reap {
    pub selection: Selection,
    /// Straight to SIGKILL. It skips no check.
    pub force: bool,
    /// The Nomad server to ask if the agent is down or cut off.
    pub server: Option<Address>,
}

#[derive(Clone, Debug)]
pub enum Selection {
    Findings(Vec<FindingId>),
    /// The stray run, helper or ambiguous family that holds this process.
    Pid(Pid),
    /// Every proven stray that the agent is replacing or no longer wants, if there are no more
    /// than this many.
    All {
        limit: usize,
    },
    /// The part of [`Self::All`] that belongs to one job or task. The limit is for that part.
    Named {
        name: Name,
        limit: usize,
    },
}

impl Selection {
    pub const DEFAULT_LIMIT: usize = 10;
}

impl Reap {
    /// An orderly stop of these strays.
    pub fn of(selection: Selection) -> Self {
        Self { selection, force: false, server: None }
    }

    pub(super) fn plan(&self, report: &Report) -> Result<Plan, Refusal> {
        let analysis = &report.analysis;
        // Without its agent, only an unwanted run can be proved to be this node's and to be over.
        let is_unwanted = |id: &FindingId| id.as_str().starts_with(Code::Unwanted.as_str());
        let needs_no_agent = analysis.observation.server.is_some()
            && matches!(&self.selection, Selection::Findings(ids) if ids.iter().all(is_unwanted));
        if !analysis.observation.is_local() && !needs_no_agent {
            return Err(Refusal::blind(report));
        }
        let (mut victims, left_alone) = choose::choose(&self.selection, report)?;
        if self.force {
            victims.iter_mut().for_each(|victim| victim.stop = None);
        }
        let title = format!("Reap {}", count(victims.len(), "stray"));
        let mut plan = Plan::new(title, self.words(report)?, report);
        for victim in &victims {
            plan.steps.push(step(victim, analysis));
            plan.processes.extend(ProcessSummary::of(analysis, victim.processes(analysis)));
            plan.findings.extend(victim.findings(report));
            let run = victim.run.as_ref().and_then(|id| analysis.attribution.run(id));
            plan.about.extend(run.map(|run| analysis.subject(run)));
            plan.left_alone.extend(victim.spared.clone());
            plan.follows.extend(victim.follows.clone());
        }
        plan.left_alone.extend(left_alone);
        plan.work = Work::Reap(victims);
        Ok(plan)
    }

    fn words(&self, report: &Report) -> Result<Vec<String>, Refusal> {
        let mut words = vec!["reap".to_owned()];
        match &self.selection {
            Selection::Findings(ids) => words.extend(ids.iter().map(ToString::to_string)),
            Selection::Pid(pid) => words.extend(["--pid".to_owned(), pid.to_string()]),
            Selection::All { .. } => words.push("--all".to_owned()),
            Selection::Named { name, .. } => {
                words.push(name.to_string());
                // So the command means the same job whatever NOMAD_NAMESPACE says.
                let namespace = name.job(report)?.namespace;
                words.push(format!("--namespace={}", namespace.as_deref().unwrap_or("*")));
            }
        }
        if let Selection::All { limit } | Selection::Named { limit, .. } = self.selection
            && limit != Selection::DEFAULT_LIMIT
        {
            words.push(format!("--max-victims={limit}"));
        }
        words.extend(self.force.then(|| "--force".to_owned()));
        words.extend(self.server.as_ref().map(|server| format!("--server={server}")));
        Ok(words)
    }
}

/// Who gets which signal in an orderly stop.
fn signals(victim: &Victim, stop: StopPolicy, analysis: &Analysis) -> String {
    let StopPolicy { signal, timeout } = stop;
    let main = victim.main(analysis);
    let is_top = |member: &&Identity| {
        let parent = analysis.process(member.pid).map(|it| it.parent);
        let has_parent = victim.members.iter().any(|it| Some(it.pid) == parent);
        main.map_or(!has_parent, |main| main == *member)
    };
    let (first, later): (Vec<&Identity>, Vec<_>) = victim.members.iter().partition(is_top);
    let mut text = format!("{signal} to {}", list(first.iter().map(|it| it.pid)));
    if !later.is_empty() {
        let later = list(later.iter().map(|it| it.pid));
        text += &format!(", then to the others ({later}) unless their parent stops them");
        let is_wrapper =
            |name: &str| matches!(name, "su" | "runuser") || name.starts_with("python");
        let mut members = victim.members.iter().filter_map(|it| analysis.process(it.pid));
        if let Some(wrapper) = members.find(|it| is_wrapper(&it.name)) {
            text +=
                &format!("; if pid {} only wraps a server, that server goes first", wrapper.pid());
        }
    }
    if matches!(signal, Signal::Int | Signal::Quit) && analysis.observation.host.platform.is_linux()
    {
        text += &format!("; SIGTERM may replace an ignored {signal}");
    }
    text += &format!("; SIGKILL after {}", span(timeout));
    if !later.is_empty() {
        text += &format!(" each, within {}", span(Termination::longest(timeout)));
    }
    text
}

fn step(victim: &Victim, analysis: &Analysis) -> String {
    let pids = |identities: &[Identity]| list(identities.iter().map(|it| it.pid));
    let mut moves = Vec::new();
    let (stuck, ordinary) = match &victim.container {
        Some(it) if it.is_stuck => (Some(it), None),
        other => (None, other.as_ref()),
    };
    if let Some(container) = ordinary {
        moves.push(container.step(victim.stop));
    } else if !victim.members.is_empty() {
        moves.push(match victim.stop.filter(|stop| stop.signal != Signal::Kill) {
            Some(stop) => signals(victim, stop, analysis),
            None => format!("SIGKILL to {}", pids(&victim.members)),
        });
    }
    if !victim.helpers.is_empty() {
        moves.push(format!("SIGKILL to helper {}", pids(&victim.helpers)));
    }
    moves.extend(stuck.map(|container| container.step(victim.stop)));
    let mut step = format!("end {}: {}", victim.name, moves.join(", then "));
    for guest in &victim.guests {
        step += &format!("; that also kills container {}, in its PID namespace", guest.short());
    }
    step
}
