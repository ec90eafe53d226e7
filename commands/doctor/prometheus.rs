//! The report in Prometheus's text format, for the node exporter's textfile collector.

use std::collections::BTreeMap;

use opsctl::diagnose::{Report, Verdict};
use opsctl::model::Code;
use opsctl::model::text::labels;

use crate::commands::{Exit, Text};

pub(super) fn render(report: &Report, verdict: Verdict) -> Text {
    let mut by_job: BTreeMap<_, i64> = BTreeMap::new();
    for finding in &report.findings {
        let (namespace, job) = (finding.namespace.as_deref(), finding.job.as_deref());
        // Prometheus reserves the label `job`.
        let key = labels(&[
            ("code", finding.code.as_str()),
            ("severity", &finding.severity.to_string()),
            ("namespace", namespace.unwrap_or_default()),
            ("job_id", job.unwrap_or_default()),
        ]);
        *by_job.entry(key).or_default() += 1;
    }
    let by_code = Code::ALL.iter().map(|&code| {
        let number = report.findings.iter().filter(|finding| finding.code == code).count();
        (labels(&[("code", code.as_str())]), number as i64)
    });
    let agent = &report.agent;
    let kind = serde_json::to_value(agent.kind).unwrap_or_default();
    let info = labels(&[
        ("kind", kind.as_str().unwrap_or_default()),
        ("version", agent.version.as_deref().unwrap_or_default()),
        ("node_id", agent.node_id.as_ref().map(|id| id.as_str()).unwrap_or_default()),
    ]);
    let single = |name, help, value: i64| gauge(name, help, [(String::new(), value)]);
    let status = "0 healthy, 1 warnings, 2 critical, 3 could not see enough";
    let (complete, taken) = (report.is_complete().into(), report.observation().taken.as_second());
    let runs = report.analysis.attribution.runs.len() as i64;
    Text::lines([
        single("doctor_status", status, Exit::from(verdict) as i64),
        single("doctor_complete", "1 if everything in scope was checked", complete),
        single("doctor_timestamp_seconds", "When the node was looked at", taken),
        gauge("doctor_agent_info", "The agent that the report is about", [(info, 1)]),
        single("doctor_runs", "Runs with a live process", runs),
        gauge("findings", "Findings by code; every code is always present", by_code),
        gauge("job_findings", "Findings by job", by_job),
    ])
}

/// With what only a watch knows.
pub(crate) fn render_watched(report: &Report, has_healing_stopped: bool) -> Text {
    let help = "1 if healing has stopped, as when its budget of repairs is spent";
    let stopped =
        gauge("watch_healing_stopped", help, [(String::new(), has_healing_stopped.into())]);
    Text::lines([render(report, report.verdict()), stopped])
}

fn gauge(name: &str, help: &str, samples: impl IntoIterator<Item = (String, i64)>) -> Text {
    let header = [format!("# HELP opsctl_{name} {help}."), format!("# TYPE opsctl_{name} gauge")];
    let lines = samples.into_iter().map(|(labels, value)| format!("opsctl_{name}{labels} {value}"));
    Text::lines(header.into_iter().chain(lines))
}
