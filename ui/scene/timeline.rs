//! What changed from one scene to the next.

use std::collections::BTreeSet;

use jiff::Timestamp;
use opsctl::model::{Event, EventKind, FindingId, Severity};

use super::Scene;
use crate::ui::outline::Key;
use crate::ui::theme::Tone;

#[derive(Clone, Debug)]
pub(crate) struct TimelineEntry {
    pub time: Timestamp,
    pub tone: Tone,
    pub text: String,
}

impl From<Event> for TimelineEntry {
    fn from(event: Event) -> Self {
        let tone = match event.kind {
            EventKind::Finding => event.severity.map_or(Tone::Plain, Tone::from),
            EventKind::ExecutorDied => Severity::Critical.into(),
            EventKind::Warning => Severity::Warning.into(),
            EventKind::Cleared | EventKind::Repair => Tone::Good,
            EventKind::Gap => Tone::Unknown,
            _ => Tone::Plain,
        };
        Self { time: event.time, tone, text: event.sentence() }
    }
}

#[derive(Default)]
pub(super) struct Timeline {
    /// Findings that the timeline has announced, and that have not been seen to clear.
    open: BTreeSet<FindingId>,
}

impl Timeline {
    pub(super) fn changes(&mut self, before: &Scene, now: &Scene) -> Vec<TimelineEntry> {
        let mut changes = Vec::new();
        let mut note =
            |tone, text| changes.push(TimelineEntry { time: now.observation.taken, tone, text });
        let is_first = before.allocations.rows.is_empty() && before.nodes.rows.is_empty();
        match (&before.report.error, &now.report.error) {
            (None, Some(problem)) => note(Tone::Unknown, format!("lost the agent: {problem}")),
            (Some(_), None) => note(Tone::Good, "the agent answers again".to_owned()),
            (None, None) if is_first => note(Tone::Plain, format!("watching {}", now.report.agent)),
            _ => {}
        }
        // These statuses only repeat those of their allocations.
        let rows =
            now.allocations.rows.iter().filter(|it| !matches!(it.key, Key::Job(_) | Key::Past));
        for row in rows.chain(&now.nodes.rows).filter(|_| !is_first) {
            match before.allocations.get(&row.key).or(before.nodes.get(&row.key)) {
                Some(was) if was.status == row.status => {}
                Some(was) => {
                    note(row.tone, format!("{}: {} → {}", row.title, was.status, row.status));
                }
                None => note(row.tone, format!("{}: new, {}", row.title, row.status)),
            }
        }
        let report = &now.report;
        for finding in report.findings.iter().filter(|it| self.open.insert(it.id.clone())) {
            note(finding.severity.into(), format!("{}: {}", finding.id, finding.summary));
        }
        // An incomplete report does not prove that a finding has cleared.
        if report.is_complete() {
            let present: BTreeSet<_> =
                report.findings.iter().map(|it| &it.id).chain(&report.suspected).collect();
            for id in self.open.extract_if(.., |id| !present.contains(id)) {
                note(Tone::Good, format!("{id} has cleared"));
            }
        }
        changes
    }
}
