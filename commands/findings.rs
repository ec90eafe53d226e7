//! Findings, for people.

use std::time::Duration;

use crossterm::style::Color;
use opsctl::diagnose::{Incident, Report, Verdict};
use opsctl::model::text::{count, list, shell_words, span};
use opsctl::model::{Severity, Unchecked};

use super::{Context, Exit, Text};

impl From<Verdict> for Exit {
    fn from(verdict: Verdict) -> Self {
        match verdict {
            Verdict::Healthy => Self::Ok,
            Verdict::Warnings => Self::Warnings,
            Verdict::Incomplete => Self::Blind,
            Verdict::Critical => Self::Critical,
        }
    }
}

/// `WARNING  summary`
pub(super) fn headline(context: &Context, severity: Severity, summary: &str) -> Text {
    let colour = match severity {
        Severity::Critical => Color::Red,
        Severity::Warning => Color::Yellow,
        Severity::Info => Color::Blue,
    };
    let severity = context.console.paint(&severity.to_string().to_uppercase(), colour);
    severity + "  " + summary
}

/// A report's last line. `word` replaces the usual word for the verdict.
pub(super) fn verdict(context: &Context, verdict: Verdict, word: Option<&str>, why: &str) -> Text {
    let (usual, colour) = match verdict {
        Verdict::Healthy => ("healthy", Color::Green),
        Verdict::Warnings => ("warning", Color::Yellow),
        Verdict::Incomplete => ("unknown", Color::Magenta),
        Verdict::Critical => ("critical", Color::Red),
    };
    context.console.paint(word.unwrap_or(usual), colour) + ": " + why
}

/// The name of the report's agent, and below it each block that is not empty.
pub(super) fn page(report: &Report, blocks: impl IntoIterator<Item = Text>) -> Text {
    Text::blocks([report.agent.to_string().into()].into_iter().chain(blocks))
}

/// One entry: the headline, the other findings of the run, the evidence and the next command.
pub(super) fn incident(context: &Context, report: &Report, incident: Incident) -> Text {
    let Incident { headline, findings } = incident;
    let mut lines = vec![self::headline(context, headline.severity, &headline.summary)];
    let mut field = |name: &str, values: Vec<String>| {
        for (at, value) in values.iter().enumerate() {
            lines.push(format!("  {:<9} {value}", if at == 0 { name } else { "" }).into());
        }
    };
    let ids: Vec<_> = findings.iter().map(|finding| finding.id.as_str()).collect();
    field("findings", ids.chunks(3).map(|ids| ids.join("  ")).collect());
    let began = findings.iter().filter_map(|it| it.began).min();
    let began = began.map(|time| format!("began {} ago", span(report.observation().since(time))));
    let age = headline.age_seconds.map(|age| format!("age {}", span(Duration::from_secs(age))));
    let place = [
        headline.alloc_id.as_ref().map(|id| format!("allocation {}", id.short())),
        headline.namespace.as_ref().map(|namespace| format!("namespace {namespace}")),
        began.or(age),
    ];
    let place: Vec<_> = place.into_iter().flatten().collect();
    field("about", place.chunks(3).map(|place| place.join(", ")).collect());
    field("cause", incident.cause().map(str::to_owned).into_iter().collect());
    field("evidence", incident.evidence().map(str::to_owned).collect());
    // With the address, if that was given as a flag, each works when it is pasted.
    let address = context.connection.flags();
    field(
        "next",
        incident.next().map(|words| shell_words(&[words, &address[..]].concat())).collect(),
    );
    Text::lines(lines)
}

pub(super) fn unchecked_line(context: &Context, entry: &Unchecked) -> Text {
    let label = match entry.in_scope {
        true => context.console.paint("UNCHECKED", Color::Magenta),
        false => "not covered:".into(),
    };
    label + format!(" {}: {}", entry.what, entry.reason)
}

/// One line for each thing that was not checked.
pub(super) fn unchecked(context: &Context, report: &Report) -> Text {
    Text::lines(report.unchecked.iter().map(|it| unchecked_line(context, it)))
}

/// The counts behind the verdict.
pub(super) fn counts(report: &Report) -> String {
    let runs = &report.analysis.attribution.runs;
    let processes = runs.iter().map(|run| run.members.len()).sum();
    let mut counts = format!(
        "{} in {} with {}",
        count(report.incidents().count(), "incident"),
        count(runs.len(), "run"),
        count(processes, "process")
    );
    if let notes @ 1.. = report.notes().count() {
        counts += &format!("; {}", count(notes, "note"));
    }
    if !report.ignored.is_empty() {
        counts += &format!("; {} ignored", count(report.ignored.len(), "finding"));
    }
    if let tasks @ [_, ..] = &report.tasks_of_other_drivers()[..] {
        counts += &format!("; not checked against the OS: {}", list(tasks));
    }
    if !report.is_complete() {
        counts += "; not everything could be checked";
    }
    counts
}

/// The whole report.
pub(super) fn report(context: &Context, report: &Report) -> Text {
    let incidents = report.entries().map(|entry| incident(context, report, entry));
    let verdict = verdict(context, report.verdict(), None, &counts(report));
    if report.findings.is_empty() && report.unchecked.is_empty() {
        return Text::lines([page(report, []), verdict]);
    }
    page(report, incidents.chain([unchecked(context, report), verdict]))
}
