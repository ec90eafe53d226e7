//! The report as a Nagios plugin prints it.

use opsctl::diagnose::{Report, Verdict};
use opsctl::model::{Problem, Severity};

use crate::commands::console::Console;
use crate::commands::{Exit, Text, findings};

/// Answers a command line that could not be parsed.
pub(in crate::commands) fn refuse(console: Console, problem: Problem) -> Exit {
    console.say(render(
        &Report { error: Some(problem), ..Report::default() },
        Verdict::Incomplete,
        None,
    ));
    Verdict::Incomplete.into()
}

/// `gate` is the line that an upgrade gate has to say, which comes first.
pub(super) fn render(report: &Report, verdict: Verdict, gate: Option<String>) -> Text {
    let status = match verdict {
        Verdict::Healthy => "OK",
        Verdict::Warnings => "WARNING",
        Verdict::Critical => "CRITICAL",
        Verdict::Incomplete => "UNKNOWN",
    };
    let incidents =
        report.entries().map(|it| format!("{}: {}", it.headline.id, it.headline.summary));
    let gaps = report.unchecked.iter().filter(|entry| entry.in_scope);
    let gaps = gaps.map(|gap| format!("unchecked: {}: {}", gap.what, gap.reason));
    let unknowns: Vec<_> = report.error.iter().map(ToString::to_string).chain(gaps).collect();
    let lines: Vec<_> = match verdict {
        Verdict::Incomplete => unknowns.into_iter().chain(incidents).collect(),
        Verdict::Healthy => [findings::counts(report)].into_iter().chain(incidents).collect(),
        Verdict::Warnings | Verdict::Critical => incidents.chain(unknowns).collect(),
    };
    // A bar would start the performance data.
    let mut lines = gate.iter().chain(&lines).map(|line| line.replace('|', "/"));
    let tally = |severity| report.incidents().filter(|it| it.headline.severity == severity).count();
    let first = format!(
        "OPSCTL {status} - {} | critical={};;0 warning={};0 runs={}",
        lines.next().unwrap_or_default(),
        tally(Severity::Critical),
        tally(Severity::Warning),
        report.analysis.attribution.runs.len(),
    );
    Text::lines([first].into_iter().chain(lines))
}
