//! Findings, for people.

use crossterm::style::Color;
use opsctl::diagnose::{Incident, Report, Verdict};
use opsctl::model::Severity;
use opsctl::model::text::{count, printable, shell_words, span};

use super::{Context, Exit};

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

pub(super) fn colour(severity: Severity) -> Color {
    match severity {
        Severity::Critical => Color::Red,
        Severity::Warning => Color::Yellow,
        Severity::Info => Color::Blue,
    }
}

/// A command that works when it is pasted: with the address, if that was given as a flag.
pub(super) fn pastable(context: &Context, words: &[String]) -> String {
    let address = context.connection.flags();
    printable(&shell_words(&[words, &address].concat())).into_owned()
}

/// One entry: the headline, the other findings of the run, the evidence and the next command.
pub(super) fn incident(context: &Context, Incident { headline, findings }: Incident) -> String {
    let severity = headline.severity.to_string().to_uppercase();
    let severity = context.console.paint(&severity, colour(headline.severity));
    let mut lines = vec![format!("{severity}  {}", printable(&headline.summary))];
    let mut field = |name: &str, values: Vec<String>| {
        for (at, value) in values.iter().enumerate() {
            lines.push(format!("  {:<9} {}", if at == 0 { name } else { "" }, printable(value)));
        }
    };
    let ids: Vec<_> = findings.iter().map(|finding| finding.id.as_str()).collect();
    field("findings", ids.chunks(3).map(|ids| ids.join("  ")).collect());
    let place = [
        headline.alloc_id.as_ref().map(|id| format!("allocation {}", id.short())),
        headline.namespace.as_ref().map(|namespace| format!("namespace {namespace}")),
        headline
            .age_seconds
            .map(|age| format!("age {}", span(std::time::Duration::from_secs(age)))),
    ];
    let place: Vec<_> = place.into_iter().flatten().collect();
    field("about", place.chunks(3).map(|place| place.join(", ")).collect());
    field("cause", findings.iter().find_map(|finding| finding.cause.clone()).into_iter().collect());
    let mut evidence: Vec<String> = Vec::new();
    for line in findings.iter().flat_map(|finding| &finding.evidence) {
        if !evidence.contains(line) {
            evidence.push(line.clone());
        }
    }
    field("evidence", evidence);
    let mut next = vec![&headline.next];
    // Adopting is a real alternative to reaping; the other findings' commands would do the same.
    next.extend(
        findings
            .iter()
            .map(|it| &it.next)
            .filter(|it| it.get(1).is_some_and(|verb| verb == "adopt")),
    );
    next.dedup();
    field("next", next.into_iter().map(|words| pastable(context, words)).collect());
    lines.join("\n")
}

/// One line for each thing that was not checked.
pub(super) fn unchecked(context: &Context, report: &Report) -> Vec<String> {
    let line = |entry: &opsctl::model::Unchecked| {
        let label = match entry.in_scope {
            true => context.console.paint("UNCHECKED", Color::Magenta),
            false => "not covered:".to_owned(),
        };
        format!("{label} {}: {}", printable(&entry.what), printable(&entry.reason))
    };
    report.unchecked.iter().map(line).collect()
}

/// The verdict as a word, and the counts behind it.
pub(super) fn verdict(report: &Report) -> (&'static str, Color, String) {
    let (word, colour) = match report.verdict() {
        Verdict::Healthy => ("healthy", Color::Green),
        Verdict::Warnings => ("warning", Color::Yellow),
        Verdict::Incomplete => ("unknown", Color::Magenta),
        Verdict::Critical => ("critical", Color::Red),
    };
    let runs = &report.analysis.attribution.runs;
    let processes = runs.iter().map(|run| run.members.len()).sum();
    let mut counts = format!(
        "{} in {} with {}",
        count(report.incidents().count(), "incident"),
        count(runs.len(), "run"),
        count(processes, "process")
    );
    if !report.ignored.is_empty() {
        counts += &format!("; {} ignored", count(report.ignored.len(), "finding"));
    }
    if !report.is_complete() {
        counts += "; not everything could be checked";
    }
    (word, colour, counts)
}

/// The whole report.
pub(super) fn report(context: &Context, report: &Report) -> String {
    let (word, colour, counts) = verdict(report);
    let mut blocks = vec![printable(&report.agent.to_string()).into_owned()];
    blocks.extend(report.incidents().map(|entry| incident(context, entry)));
    blocks.push(unchecked(context, report).join("\n"));
    blocks.push(format!("{}: {counts}", context.console.paint(word, colour)));
    blocks.retain(|block| !block.is_empty());
    blocks.join(if blocks.len() > 2 { "\n\n" } else { "\n" })
}
