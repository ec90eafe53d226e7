//! Carries out the repairs that `remedy` allows without a person, within a budget.

use std::cell::{Cell, RefCell};
use std::collections::HashMap;
use std::time::{Duration, Instant};

use jiff::Timestamp;
use tokio::sync::Notify;

use super::incidents::Alarm;
use super::{Config, Watch};
use crate::diagnose::{AgentSummary, Report};
use crate::model::text::{count, list};
use crate::model::{Event, EventKind, Finding, FindingId, duration};
use crate::remedy::{Decision, Heal, Jobs, Plan};
use crate::survey::Depth;

const BUDGET_PERIOD: Duration = Duration::from_hours(1);
/// For a stray that has outlasted its repair.
const RETRY_AFTER: Duration = Duration::from_mins(1);

pub struct Healing {
    pub heal: Heal,
    /// How many repairs may begin within an hour.
    pub budget: usize,
    pub is_dry_run: bool,
}

#[derive(Default)]
pub(super) struct Healer {
    plans: RefCell<Vec<(FindingId, Plan)>>,
    has_plans: Notify,
    is_busy: Cell<bool>,
    /// Why the last repair could not begin.
    obstacle: RefCell<Option<String>>,
    tried: RefCell<HashMap<FindingId, Instant>>,
    /// What has been recorded about each stray, so that it is recorded once.
    said: RefCell<HashMap<FindingId, Vec<String>>>,
}

/// What healing makes of one report.
#[derive(Default)]
pub(super) struct Response {
    pub plans: Vec<(FindingId, Plan)>,
    pub events: Vec<Event>,
    pub alarm: Option<Alarm>,
    /// When a repair that waits falls due.
    pub due: Option<Duration>,
}

/// The summary of the event with which a watch begins.
pub(super) fn introduce(config: &Config, agent: &AgentSummary) -> String {
    let purpose = config.healing.as_ref().map_or("it only records".to_owned(), |healing| {
        let verb = if healing.is_dry_run { "shows how it would heal" } else { "heals" };
        match &healing.heal.jobs {
            Jobs::All => format!("it {verb} every job"),
            Jobs::Named(jobs) => {
                format!("it {verb} {}", list(jobs.iter().map(|(it, job)| format!("{job}@{it}"))))
            }
        }
    });
    let doing = match agent.version {
        Some(_) => format!("watches {agent}"),
        None => "waits for an agent to answer".to_owned(),
    };
    format!("opsctl {} {doing}; {purpose}", env!("CARGO_PKG_VERSION"))
}

pub(super) fn consider(watch: &Watch, report: &Report) -> Response {
    let (healer, mut response) = (&watch.healer, Response::default());
    let Some(healing) = &watch.config.healing else { return response };
    let mut room = healing.budget.saturating_sub(spent(watch));
    let mut is_budget_spent = watch.recorder.state.borrow().is_budget_spent && room == 0;
    healer.tried.borrow_mut().retain(|_, tried| tried.elapsed() < RETRY_AFTER);
    healer
        .said
        .borrow_mut()
        .retain(|id, _| !report.is_complete() || report.findings.iter().any(|it| it.id == *id));
    // A report that was taken during a repair may show it half done.
    let decisions = if healer.is_busy.get() { Vec::new() } else { healing.heal.decide(report) };
    let has_work = decisions.iter().any(|(_, it)| !matches!(it, Decision::Leave(_)));
    healer
        .obstacle
        .borrow_mut()
        .take_if(|_| report.is_complete() && !healer.is_busy.get() && !has_work);
    for (finding, decision) in decisions {
        let left =
            |why: &str| (EventKind::LeftAlone, format!("{} is left alone: {why}", finding.id));
        let (kind, summary) = match decision {
            Decision::Leave(why) => left(&why),
            Decision::Wait(time) => {
                response.due = response.due.into_iter().chain([time]).min();
                left(
                    "it is the only copy that serves, and goes once its replacement is due or has lasted",
                )
            }
            Decision::Repair(plan) if healing.is_dry_run => {
                (EventKind::WouldRepair, format!("would {}", plan.steps.join("; ")))
            }
            Decision::Repair(_) if healer.tried.borrow().contains_key(&finding.id) => continue,
            Decision::Repair(_) if room == 0 => {
                is_budget_spent = true;
                left("the budget of repairs is spent")
            }
            Decision::Repair(plan) => {
                room -= 1;
                response.plans.push((finding.id.clone(), *plan));
                continue;
            }
        };
        response.events.extend(healer.say_once(finding, kind, summary));
    }
    watch.recorder.state.borrow_mut().is_budget_spent = is_budget_spent;
    let why = is_budget_spent
        .then(|| format!("its budget of {} in an hour is spent", count(healing.budget, "repair")));
    response.alarm = why.or(healer.obstacle.borrow().clone()).map(|why| Alarm {
        code: "healing-stopped",
        summary: format!("healing has stopped, and a person must look: {why}"),
    });
    response
}

/// The state lacks the repairs of a time when the history's disk was full. The audit log has them.
pub(super) fn recall_repairs(watch: &Watch) {
    if watch.config.healing.is_none() {
        return;
    }
    let recall = |mut times: Vec<Timestamp>| {
        times.retain(is_recent);
        if times.len() > spent(watch) {
            watch.recorder.state.borrow_mut().repairs = times;
        }
    };
    let recalled = watch.config.audit.unattended_repairs().map(recall);
    watch.recorder.check("read the audit log", recalled);
}

fn is_recent(time: &Timestamp) -> bool {
    duration::between(*time, Timestamp::now()) < BUDGET_PERIOD
}

/// How many repairs have begun within the last hour.
fn spent(watch: &Watch) -> usize {
    let repairs = &mut watch.recorder.state.borrow_mut().repairs;
    repairs.retain(is_recent);
    repairs.len()
}

impl Healer {
    fn say_once(&self, finding: &Finding, kind: EventKind, summary: String) -> Option<Event> {
        /// A plan names PIDs, which can change at every look.
        const MOST_SAID: usize = 4;
        let mut all = self.said.borrow_mut();
        let said = all.entry(finding.id.clone()).or_default();
        if said.len() == MOST_SAID || said.contains(&summary) {
            return None;
        }
        said.push(summary.clone());
        let action = (kind == EventKind::WouldRepair).then(|| "reap".to_owned());
        Some(Event { action, ..Event::now(kind, summary).about_finding(finding) })
    }

    pub(super) fn begin(&self, plans: Vec<(FindingId, Plan)>) {
        if !plans.is_empty() {
            self.is_busy.set(true);
            self.plans.replace(plans);
            self.has_plans.notify_one();
        }
    }
}

pub(super) async fn run(watch: &Watch<'_>) {
    let healer = &watch.healer;
    while watch.unless_stopping(healer.has_plans.notified()).await.is_some() {
        for (id, plan) in healer.plans.take() {
            if !*watch.is_stopping.borrow() {
                repair(watch, &plan).await;
                healer.tried.borrow_mut().insert(id, Instant::now());
            }
        }
        healer.is_busy.set(false);
        watch.wake.notify_one();
    }
}

async fn repair(watch: &Watch<'_>, plan: &Plan) {
    let (recorder, began) = (&watch.recorder, Timestamp::now());
    // It is counted first, so that a watch that keeps being killed does not get a new budget.
    recorder.state.borrow_mut().repairs.push(began);
    recorder.flush();
    let mut surveyor = watch.surveyor();
    surveyor.depth = Depth::Tasks;
    let event = |kind, summary| {
        Event::new(began, kind, summary).about(plan.about.first().cloned().unwrap_or_default())
    };
    let steps = plan.steps.join("; ");
    let applied = plan.apply(&mut surveyor, &watch.config.audit, &drop).await;
    watch.healer.obstacle.replace(applied.as_ref().err().map(|it| it.message.clone()));
    match applied {
        // The audit log has it, and the history is read together with that.
        Ok(outcome) => {
            let said = outcome.notes.iter().chain(outcome.problem.as_ref().map(|it| &it.message));
            let summary = said.fold(steps, |all, it| format!("{all}; {it}"));
            watch
                .output
                .event(&Event { action: Some("reap".into()), ..event(EventKind::Repair, summary) });
        }
        Err(problem) => {
            recorder.state.borrow_mut().repairs.retain(|time| *time != began);
            recorder.record(event(EventKind::Warning, format!("cannot {steps}: {problem}")))
        }
    }
}
