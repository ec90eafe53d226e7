//! The gates' results, for people.

use opsctl::diagnose::{Incident, Verdict};
use opsctl::model::Severity;
use opsctl::model::text::{count, list, span};
use opsctl::upgrade::{
    Advice, Assessment, BugStatus, Comparison, KnownBug, TaskComparison, TaskResult,
};

use super::gate::Examination;
use crate::commands::console::or_dash;
use crate::commands::{Context, Text, findings};

/// How many bugs of a list are described. The rest are given by number.
const DESCRIBED_BUGS: usize = 5;

/// The whole report, which ends in the one verdict.
pub(super) fn report(context: &Context, found: &Examination) -> Text {
    let report = &found.report;
    let mut blocks: Vec<_> =
        report.incidents().map(|it| findings::incident(context, report, it)).collect();
    if let Some(assessment) = &found.before {
        blocks.extend([bugs(assessment), reasons(assessment)]);
    }
    if let Some(comparison) = &found.after {
        blocks.extend([tasks(comparison), notes(context, found, comparison)]);
    }
    blocks.push(findings::unchecked(context, report));
    let advice = found.before.as_ref().map(|assessment| assessment.verdict.as_str());
    let word = advice.or((found.verdict() == Verdict::Healthy).then_some("passed"));
    blocks.push(findings::verdict(context, found.verdict(), word, &headline(found)));
    findings::page(report, blocks)
}

/// Why the verdict is what it is, in one line.
pub(super) fn headline(found: &Examination) -> String {
    if let Some(Assessment { verdict, target_version, reasons, .. }) = &found.before {
        let cautions = reasons.iter().filter(|reason| reason.caution).count();
        let clear = format!("nothing stands in the way of {target_version}");
        return match reasons.first().filter(|_| *verdict != Advice::RestartInPlace) {
            Some(reason) => reason.summary.clone(),
            None if cautions == 0 => clear,
            None => format!("{clear}, but read the {} first", count(cautions, "caution")),
        };
    }
    let Some(comparison) = &found.after else { return findings::counts(&found.report) };
    let changes = comparison.changes.iter().map(|change| change.summary.clone());
    let groups = comparison.tasks.chunk_by(|a, b| (a.result, a.severity) == (b.result, b.severity));
    let tallies = groups.filter_map(|tasks| {
        let TaskComparison { result, severity, .. } = tasks.first()?;
        let names = list(tasks.iter().map(name));
        let names = if *severity > Severity::Info { format!(" ({names})") } else { String::new() };
        Some(format!("{} {result}{names}", tasks.len()))
    });
    let is_new = |it: &Incident| {
        let mut faults = it.findings.iter().filter(|finding| finding.severity > Severity::Info);
        faults.any(|finding| !comparison.old_findings.contains(&finding.id))
    };
    let faults = found.report.incidents().filter(|it| it.headline.severity > Severity::Info);
    let (new, old): (Vec<_>, Vec<_>) = faults.partition(is_new);
    let incidents = [(new.len(), "new incident"), (old.len(), "old incident")];
    let incidents = incidents.into_iter().filter(|(number, _)| *number > 0);
    let none = comparison.tasks.is_empty().then(|| "no task ran at the baseline".to_owned());
    let parts = changes.chain(tallies).chain(none);
    parts.chain(incidents.map(|(number, noun)| count(number, noun))).collect::<Vec<_>>().join(", ")
}

fn name(task: &TaskComparison) -> String {
    format!("{}/{}", task.alloc_name, task.task)
}

fn reasons(assessment: &Assessment) -> Text {
    let rows = assessment.reasons.iter().map(|reason| {
        let says = match reason.verdict {
            Advice::RestartInPlace if reason.caution => "caution",
            Advice::RestartInPlace => "ok",
            verdict => verdict.as_str(),
        };
        [reason.check.to_owned(), says.to_owned(), reason.summary.clone()]
    });
    Text::table(&["CHECK", "RESULT", "REASON"], rows)
}

fn bugs(assessment: &Assessment) -> Text {
    let target = &assessment.target_version;
    let line = |bug: &KnownBug| {
        let issue = bug.issue.map(|number| format!("GH-{number}"));
        let fix = bug.fixed_in.first().filter(|_| bug.status != BugStatus::Fixed);
        let fix = fix.map(|it| format!("fixed in {it}"));
        let place = bug.in_servers.then(|| "in the servers".to_owned());
        let about: Vec<_> = [issue, place, fix].into_iter().flatten().collect();
        let about =
            if about.is_empty() { String::new() } else { format!(" ({})", about.join(", ")) };
        format!("  - {}{about}", bug.effect)
    };
    let groups = assessment.known_bugs.chunk_by(|one, other| one.status == other.status);
    let sections = groups.filter_map(|bugs| {
        let verb = match bugs.first()?.status {
            BugStatus::Introduced => "brings",
            BugStatus::Remains => "keeps",
            BugStatus::Fixed => "fixes",
        };
        // A bug that the upgrade brings is always described.
        let is_new = bugs.first()?.status == BugStatus::Introduced;
        let (described, rest) =
            bugs.split_at_checked(DESCRIBED_BUGS).filter(|_| !is_new).unwrap_or((bugs, &[]));
        let mut lines = vec![format!("Known bugs that {target} {verb}:")];
        lines.extend(described.iter().map(line));
        if !rest.is_empty() {
            let issues = rest.iter().filter_map(|bug| Some(format!("GH-{}", bug.issue?)));
            let issues = issues.collect::<Vec<_>>().join(", ");
            lines.push(format!("  - {} more, which --json describes: {issues}", rest.len()));
        }
        Some(lines)
    });
    Text::lines(sections.flatten())
}

fn tasks(comparison: &Comparison) -> Text {
    if comparison.tasks.is_empty() {
        return Text::default();
    }
    let rows = comparison.tasks.iter().map(|task| {
        let needs_attention = task.severity > Severity::Info || task.result == TaskResult::Unknown;
        let result = task.result.to_string();
        [
            name(task),
            task.alloc_id.short().to_owned(),
            if needs_attention { result.to_uppercase() } else { result },
            or_dash(list(task.pid_before)),
            or_dash(list(&task.pids)),
            task.detail.clone(),
        ]
    });
    Text::table(&["TASK", "ALLOC", "FATE", "PID BEFORE", "PID NOW", "DETAIL"], rows)
}

fn notes(context: &Context, found: &Examination, comparison: &Comparison) -> Text {
    let age = span(found.report.observation().since(comparison.taken));
    let since = match comparison {
        Comparison { rebooted: true, .. } => "the host has been rebooted since",
        Comparison { agent_restarted: true, .. } => "the agent has been restarted since",
        _ if found.report.observation().is_local() => "the agent has not been restarted since",
        _ => "the agent cannot be seen now",
    };
    let version = &comparison.version_before;
    let mut lines = vec![format!("The baseline is {age} old and of version {version}; {since}.")];
    if !comparison.old_executors.is_empty() {
        let old =
            list(comparison.old_executors.iter().map(|it| format!("{} ({})", it.pid, it.task)));
        lines.push(format!("Executors on an old binary until their tasks restart: {old}"));
    }
    let changes = comparison.changes.iter();
    let changes = changes.map(|it| findings::headline(context, it.severity, &it.summary));
    Text::lines(lines.into_iter().map(Text::from).chain(changes))
}
