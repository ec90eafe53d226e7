//! Which findings and incidents have come and gone. No I/O.

use std::collections::{BTreeMap, BTreeSet};
use std::time::{Duration, Instant};

use jiff::Timestamp;
use serde::{Deserialize, Serialize};

use crate::diagnose::{AgentSummary, Report};
use crate::model::text::span;
use crate::model::{Code, Event, EventKind, Finding, FindingId, Severity, Subject, duration};

/// One fault can turn into another, and that takes this long to be confirmed.
pub(super) const CLEARS_AFTER: Duration = Duration::from_secs(4);

/// Stored format: part of `state.json`.
#[derive(Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub(super) struct Incidents {
    /// The event that has announced each open finding, and the id of its incident.
    findings: BTreeMap<FindingId, (Event, String)>,
    /// By id, the notice that has announced each open incident.
    open: BTreeMap<String, Notice>,
}

/// Public format: what `--notify` gets. Stored format: part of `state.json`.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub(super) struct Notice {
    schema: u32,
    pub event: Change,
    time: Timestamp,
    agent: AgentSummary,
    /// The same when the incident has cleared.
    pub id: String,
    code: String,
    severity: Severity,
    pub summary: String,
    #[serde(flatten)]
    subject: Subject,
    cause: Option<String>,
    findings: Vec<serde_json::Value>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub(super) enum Change {
    New,
    /// A warning has become critical.
    Escalated,
    Cleared,
}

/// A fault that only a watch can know of, because it lasts or is the watch's own.
pub(super) struct Alarm {
    pub code: &'static str,
    pub summary: String,
}

/// Since when each open finding has been absent from complete reports.
#[derive(Default)]
pub(super) struct Absences(BTreeMap<FindingId, Instant>);

#[derive(Default)]
pub(super) struct Updates {
    pub events: Vec<Event>,
    pub notices: Vec<Notice>,
}

impl Absences {
    pub(super) fn is_empty(&self) -> bool {
        self.0.is_empty()
    }
}

impl Incidents {
    pub(super) fn advance(
        &mut self,
        report: &Report,
        alarms: &[Alarm],
        absences: &mut Absences,
        now: Instant,
    ) -> Updates {
        let mut updates = Updates::default();
        // Empty cgroups and folders come and go with every restart.
        for incident in report.entries().filter(|it| it.headline.code != Code::LeakedResource) {
            let id = self.id_for(incident.findings);
            for finding in incident.findings {
                let event =
                    Event::new(report.observation().taken, EventKind::Finding, &finding.summary);
                let event = event.about_finding(finding).caused_by(finding.cause.clone());
                self.announce(event, &id, &mut updates);
            }
            if incident.headline.severity > Severity::Info {
                self.open(report, &id, incident.findings, &mut updates);
            }
        }
        for Alarm { code, summary } in alarms {
            let event = Event {
                code: Some((*code).to_owned()),
                finding: Some((*code).into()),
                severity: Some(Severity::Critical),
                ..Event::new(report.observation().taken, EventKind::Finding, summary)
            };
            self.announce(event, code, &mut updates);
            self.open(report, code, &[], &mut updates);
        }
        self.clear(report, alarms, absences, now, &mut updates);
        updates
    }

    /// An incident keeps its id when its findings change.
    fn id_for(&self, findings: &[Finding]) -> String {
        let known = findings.iter().find_map(|it| Some(self.findings.get(&it.id)?.1.clone()));
        let own =
            |it: &Finding| it.run.as_ref().map_or(it.id.to_string(), |run| format!("run-{run}"));
        let of_run = findings.first().map(own).unwrap_or_default();
        known.filter(|_| !self.open.contains_key(&of_run)).unwrap_or(of_run)
    }

    fn announce(&mut self, event: Event, incident: &str, updates: &mut Updates) {
        self.findings.entry(event.finding.clone().unwrap_or_default()).or_insert_with(|| {
            updates.events.push(event.clone());
            (event, incident.to_owned())
        });
    }

    fn open(&mut self, report: &Report, id: &str, findings: &[Finding], updates: &mut Updates) {
        let headline = findings.first().map_or(id.into(), |it| it.id.clone());
        let Some((event, _)) = self.findings.get(&headline) else { return };
        let severity = findings.first().map_or(Severity::Critical, |it| it.severity);
        let change = match self.open.get(id) {
            None => Change::New,
            Some(told) if told.severity < severity => Change::Escalated,
            Some(_) => return,
        };
        let notice = Notice {
            schema: 1,
            event: change,
            time: report.observation().taken,
            agent: report.agent.clone(),
            id: id.to_owned(),
            code: event.code.clone().unwrap_or_default(),
            severity,
            summary: event.summary.clone(),
            subject: event.subject.clone(),
            cause: findings.iter().find_map(|it| it.cause.clone()),
            findings: findings.iter().filter_map(|it| serde_json::to_value(it).ok()).collect(),
        };
        updates.notices.push(notice.clone());
        self.open.insert(id.to_owned(), notice);
    }

    fn clear(
        &mut self,
        report: &Report,
        alarms: &[Alarm],
        absences: &mut Absences,
        now: Instant,
        updates: &mut Updates,
    ) {
        let found = report.findings.iter().map(|it| &it.id).chain(&report.suspected);
        let present: BTreeSet<_> =
            found.map(FindingId::as_str).chain(alarms.iter().map(|it| it.code)).collect();
        // An incomplete report does not prove that a finding has cleared.
        let absent = self
            .findings
            .keys()
            .filter(|id| report.is_complete() && !present.contains(id.as_str()));
        absences.0 =
            absent.map(|id| (id.clone(), absences.0.get(id).copied().unwrap_or(now))).collect();
        let time = report.observation().taken;
        for (id, since) in absences.0.extract_if(.., |_, since| now - *since >= CLEARS_AFTER) {
            let Some((event, _)) = self.findings.remove(&id) else { continue };
            let time = duration::before(time, now - since);
            let summary = format!(
                "cleared after {}: {}",
                span(duration::between(event.time, time)),
                event.summary
            );
            updates.events.push(Event {
                time,
                kind: EventKind::Cleared,
                summary,
                cause: None,
                ..event
            });
        }
        let live: BTreeSet<_> = self.findings.values().map(|(_, incident)| incident).collect();
        let over = self.open.extract_if(.., |id, _| !live.contains(id));
        updates.notices.extend(over.map(|(_, notice)| Notice {
            event: Change::Cleared,
            time,
            ..notice
        }));
    }
}
