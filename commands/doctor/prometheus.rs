//! The report in Prometheus's text format, for the node exporter's textfile collector.

use std::collections::BTreeMap;

use opsctl::diagnose::{Report, Verdict};
use opsctl::model::Code;
use opsctl::model::text::labels;

use crate::commands::Exit;

pub(super) fn render(report: &Report, verdict: Verdict) -> String {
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
    let plain = |value: i64| vec![(String::new(), value)];
    [
        gauge(
            "doctor_status",
            "0 healthy, 1 warnings, 2 critical, 3 could not see enough",
            plain(Exit::from(verdict) as i64),
        ),
        gauge(
            "doctor_complete",
            "1 if everything in scope was checked",
            plain(report.is_complete().into()),
        ),
        gauge(
            "doctor_timestamp_seconds",
            "When the node was looked at",
            plain(report.observation().taken.as_second()),
        ),
        gauge("doctor_agent_info", "The agent that the report is about", vec![(info, 1)]),
        gauge(
            "doctor_runs",
            "Runs with a live process",
            plain(report.analysis.attribution.runs.len() as i64),
        ),
        gauge("findings", "Findings by code; every code is always present", by_code.collect()),
        gauge("job_findings", "Findings by job", by_job.into_iter().collect()),
    ]
    .join("\n")
}

fn gauge(name: &str, help: &str, samples: Vec<(String, i64)>) -> String {
    let header = format!("# HELP opsctl_{name} {help}.\n# TYPE opsctl_{name} gauge");
    samples
        .iter()
        .fold(header, |text, (labels, value)| format!("{text}\nopsctl_{name}{labels} {value}"))
}
