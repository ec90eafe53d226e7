//! The audit log as a part of the node's history.

use std::collections::HashMap;
use std::io::{self, BufRead, BufReader};

use jiff::Timestamp;
use serde::Deserialize;

use super::AuditLog;
use crate::history::Timeline;
use crate::model::{Event, EventKind, FindingId, Problem, Subject, Unchecked};
use crate::os;

const REPAIRS: [&str; 6] = ["reap", "adopt", "release", "drain", "alloc stop", "alloc restart"];

/// What the history needs of a line.
#[derive(Deserialize)]
struct Record {
    time: Timestamp,
    action: String,
    user: Option<String>,
    sudo_user: Option<String>,
    plan: Option<RecordedPlan>,
    outcome: Option<RecordedOutcome>,
    error: Option<Problem>,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct RecordedPlan {
    title: String,
    command: Vec<String>,
    steps: Vec<String>,
    findings: Vec<FindingId>,
    about: Vec<Subject>,
    unattended: bool,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct RecordedOutcome {
    ending: String,
    notes: Vec<String>,
}

impl AuditLog {
    /// Adds an event for each action and each thing that it was about.
    pub fn add_to(&self, timeline: &mut Timeline) {
        match self.records() {
            Ok(records) => timeline.events.extend(events(&records)),
            Err(error) => {
                let what = format!("the audit log {}", self.path().display());
                timeline.unchecked.push(Unchecked::gap(what, error.to_string()));
            }
        }
    }

    /// When each repair by a watch has begun.
    pub(crate) fn unattended_repairs(&self) -> io::Result<Vec<Timestamp>> {
        let is_unattended = |it: &Record| it.plan.as_ref().is_some_and(|plan| plan.unattended);
        Ok(self.records()?.into_iter().filter(is_unattended).map(|it| it.time).collect())
    }

    fn records(&self) -> io::Result<Vec<Record>> {
        let file = os::unless_missing(os::open_without_waiting(self.path()))?;
        let lines = file.into_iter().flat_map(|it| BufReader::new(it).split(b'\n'));
        // A line that a full disk cut short records nothing that was done.
        lines.filter_map(|it| it.map(|it| serde_json::from_slice(&it).ok()).transpose()).collect()
    }
}

fn events(records: &[Record]) -> Vec<Event> {
    let ends: HashMap<_, _> =
        records.iter().filter(|it| it.outcome.is_some()).map(|it| (&it.action, it)).collect();
    let begun = records.iter().filter_map(|record| Some((record, record.plan.as_ref()?)));
    let events_of = |(begin, plan): (&Record, &RecordedPlan)| {
        let user = begin.sudo_user.as_deref().or(begin.user.as_deref()).unwrap_or("somebody");
        let who = if plan.unattended { "the watch" } else { user };
        let result = ends.get(&begin.action).map_or("it has not ended".to_owned(), |it| result(it));
        let action = action(&plan.command);
        let is_repair = action.as_deref().is_some_and(|it| REPAIRS.contains(&it));
        let event = Event {
            action,
            finding: plan.findings.first().cloned(),
            code: plan
                .findings
                .first()
                .and_then(|it| Some(it.as_str().rsplit_once('-')?.0.to_owned())),
            ..Event::new(
                begin.time,
                if is_repair { EventKind::Repair } else { EventKind::Action },
                format!("{}, by {who}; {result}", title(plan)),
            )
        };
        let subjects =
            if plan.about.is_empty() { vec![Subject::default()] } else { plan.about.clone() };
        subjects.into_iter().map(move |subject| event.clone().about(subject))
    };
    begun.flat_map(events_of).collect()
}

/// "Reap 1 stray" does not say which.
fn title(plan: &RecordedPlan) -> String {
    match &plan.steps[..] {
        [step]
            if let Some((victim, _)) =
                step.strip_prefix("end ").and_then(|it| it.split_once(": ")) =>
        {
            format!("Reap {victim}")
        }
        _ => plan.title.clone(),
    }
}

fn result(end: &Record) -> String {
    let said = end.outcome.iter().flat_map(|it| it.notes.iter().chain([&it.ending]));
    let said = said.chain(end.error.iter().map(|it| &it.message));
    said.map(String::as_str).collect::<Vec<_>>().join("; ")
}

/// `reap`, `alloc stop`
fn action(command: &[String]) -> Option<String> {
    let has_verb = matches!(&**command.get(1)?, "alloc" | "job" | "fleet" | "driver");
    Some(command.get(1..=1 + usize::from(has_verb))?.join(" "))
}
