//! The Details tab: what is known of the selection, and the evidence against it.

use opsctl::attribute::Run;
use opsctl::diagnose::{Incident, explain};
use opsctl::model::text::{self, count, list, shell_words};
use opsctl::model::{AllocId, Finding, NodeId, Pid, RunId, TaskRef, duration};
use ratatui::style::Style;

use super::text::{Page, span};
use super::usage;
use crate::ui::app::App;
use crate::ui::outline::{Key, Row};
use crate::ui::scene::{Scene, Scope, finding_key};
use crate::ui::theme::{ACCENT, FAINT, STRONG, Tone};

/// The most incidents shown for one selection. The rest are only in the findings list.
const INCIDENTS_SHOWN: usize = 5;
/// A finding about the cluster can have a line for each of thousands of instances.
const EVIDENCE_SHOWN: usize = 50;

pub(super) fn describe(app: &App, page: &mut Page) {
    let scene = &*app.scene;
    let Some(row) = app.selected() else {
        return page.text("Nothing is selected. An arrow key selects a line.", FAINT);
    };
    if row.ended.is_some() {
        return page.text(format!("{}: {}", row.title, row.status), STRONG);
    }
    let findings: Vec<_> = scene.findings_of(row).collect();
    let incidents = findings.chunk_by(|one, other| Key::incident(one) == Key::incident(other));
    match &row.key {
        Key::Incident(_) if scene.scope == Scope::Cluster => {
            return cluster_finding(scene, row, page);
        }
        Key::Incident(_) => {
            incident(&findings, page);
            return usage::lines(app, page);
        }
        Key::Gap(_) => return gap(row, page),
        Key::Process(pid, _) => {
            process(scene, row, *pid, page);
            usage::lines(app, page);
        }
        key => {
            page.text(format!("{}: {}", row.title, row.status), STRONG);
            usage::lines(app, page);
            match key {
                Key::Node => node(scene, page),
                Key::ClusterNode(id) => return cluster_node(scene, id, page),
                Key::Job(job) => page.field("namespace", [&job.namespace]),
                Key::Allocation(id) => allocation(scene, id, page),
                Key::Task(it) => task(scene, it, page),
                Key::Run(id) => run(scene, id, page),
                Key::Process(..) | Key::Incident(_) | Key::Gap(_) | Key::Past => {}
            }
            page.field("age", row.age.map(text::span));
        }
    }
    for findings in incidents.take(INCIDENTS_SHOWN).filter(|_| row.key != Key::Node) {
        page.gap();
        incident(findings, page);
    }
}

fn cluster_node(scene: &Scene, id: &NodeId, page: &mut Page) {
    let Some(node) = scene.fleet.nodes.iter().find(|it| it.node_id.as_ref() == Some(id)) else {
        return;
    };
    for finding in node.findings.iter().take(INCIDENTS_SHOWN) {
        let tone = Tone::from(finding.severity);
        page.hang(
            span(format!("{} ", tone.symbol()), tone.style().bold()),
            &finding.summary,
            Style::new(),
        );
    }
    page.field("unchecked", &node.reason);
    page.styled_field("uncovered", &node.not_covered, FAINT);
    let facts = [
        Some(id.to_string()),
        node.datacenter.clone(),
        node.version.as_ref().map(|it| format!("Nomad {it}")),
    ];
    page.field("node", [facts.into_iter().flatten().collect::<Vec<_>>().join(", ")]);
}

fn cluster_finding(scene: &Scene, row: &Row, page: &mut Page) {
    let Some(finding) = scene.fleet.findings.iter().find(|it| finding_key(it) == row.key) else {
        return;
    };
    page.hang(span(format!("{} ", row.tone.symbol()), row.tone.style().bold()), &row.name, STRONG);
    page.field("nodes", [list(&finding.nodes)]);
    page.field("evidence", finding.evidence.iter().take(EVIDENCE_SHOWN));
    let more = finding.evidence.len().saturating_sub(EVIDENCE_SHOWN);
    page.field(
        "",
        (more > 0).then(|| format!("and {more} more in `opsctl fleet doctor --published --json`")),
    );
}

fn incident(findings: &[&Finding], page: &mut Page) {
    let findings: &[Finding] = &findings.iter().copied().cloned().collect::<Vec<_>>();
    let Some(headline) = findings.first() else { return };
    let incident = Incident { headline, findings };
    let tone = Tone::from(headline.severity);
    page.hang(span(format!("{} ", tone.symbol()), tone.style().bold()), &headline.summary, STRONG);
    page.field("cause", incident.cause());
    page.field("evidence", incident.evidence());
    page.styled_field("next", incident.next().map(shell_words), ACCENT);
}

fn gap(row: &Row, page: &mut Page) {
    page.hang(span("? ", row.tone.style().bold()), &row.name, STRONG);
    page.field("hint", Some(&row.note).filter(|hint| !hint.is_empty()));
    page.text("This could not be checked, so it may not be healthy. opsctl keeps trying.", FAINT);
}

fn node(scene: &Scene, page: &mut Page) {
    let (answer, report) = (&scene.answer, &scene.report);
    page.field("agent", [opsctl::diagnose::AgentSummary::of(answer).to_string()]);
    let drain = answer.node.as_ref().and_then(|node| node.drain.as_ref()).map(|drain| {
        let left =
            answer.listed().iter().filter(|it| !it.client_status.is_finished() && drain.covers(it));
        let deadline = drain.deadline.map(|deadline| {
            let left = duration::between(answer.taken, deadline);
            format!(", deadline in {}", text::span(left))
        });
        format!("{} left{}", count(left.count(), "allocation"), deadline.unwrap_or_default())
    });
    page.field("drain", drain);
    let processes = count(scene.observation.processes.len(), "process");
    page.field(
        "host",
        (!scene.is_remote()).then(|| format!("{}, {processes}", scene.observation.host.name)),
    );
    page.styled_field("uncovered", scene.published().iter().flat_map(|it| &it.not_covered), FAINT);
    let notes = report.unchecked.iter().filter(|entry| !entry.in_scope);
    page.styled_field("uncovered", notes.map(|it| format!("{}: {}", it.what, it.reason)), FAINT);
}

fn allocation(scene: &Scene, id: &AllocId, page: &mut Page) {
    page.field("id", [id.as_str()]);
    let Some(it) = scene.allocation(id) else { return };
    let description = Some(&it.description).filter(|it| !it.is_empty()).map(|it| format!(": {it}"));
    page.field("status", [it.status() + &description.unwrap_or_default()]);
    page.field("job", [format!("{}, {}, version {}", it.job, it.scheduler, it.job_version)]);
    page.field("ports", Some(list(&it.ports)).filter(|ports| !ports.is_empty()));
    page.field("checks", it.checks.iter().map(ToString::to_string));
    page.field("replaces", it.previous.as_ref().map(AllocId::short));
    if let [only] = &it.tasks[..] {
        page.field("task", [format!("{}, {}", only.name, only.state)]);
        task(scene, &TaskRef::of(it, only), page);
    }
}

fn task(scene: &Scene, task: &TaskRef, page: &mut Page) {
    let Some(it) = scene.allocation(&task.alloc).and_then(|it| it.task(&task.name)) else { return };
    let line = |run: &Run| format!("{} is {}: pid {}", run.id, run.supervision, list(run.pids()));
    page.field("runs", scene.report.analysis.attribution.runs_of(task).map(line));
    page.field("latest", it.events.last().map(|it| format!("{}: {}", it.kind, it.message)));
    let restarts = count(it.restarts as usize, "restart");
    let timeout = text::span(scene.observation.stop_policy(it).timeout);
    let cpu = match (it.cores, it.cpu_mhz) {
        (0, 0) => String::new(),
        (0, mhz) => format!(" and {mhz} MHz"),
        (cores, _) => format!(" and {}", count(cores as usize, "core")),
    };
    page.field("driver", [format!("{}, {} MB{cpu} declared, {restarts}", it.driver, it.memory_mb)]);
    page.field("stop", [format!("{}, then SIGKILL after {timeout}", it.stop.signal)]);
}

fn run(scene: &Scene, id: &RunId, page: &mut Page) {
    let Some(run) = scene.report.analysis.attribution.run(id) else { return };
    let executor = match (run.executor, run.lost_executor) {
        (Some(pid), _) => format!("pid {pid}"),
        (None, Some(pid)) => format!("none; it was pid {pid}"),
        (None, None) => "none".to_owned(),
    };
    match &run.container {
        None => page.field("executor", [executor]),
        Some(container) => {
            page.field("container", [container.id.as_str()]);
            page.field("image", container.listed.as_ref().map(|it| &it.image));
            page.field("shim", container.shim.map(|pid| format!("pid {pid}")));
            page.field("publishes", Some(list(container.ports())).filter(|it| !it.is_empty()));
        }
    }
    let loggers = scene.report.analysis.attribution.loggers_of(run);
    page.field("loggers", loggers.map(|it| format!("{} pid {}", it.kind(), it.pid)));
    page.field("processes", Some(list(run.pids())).filter(|pids| !pids.is_empty()));
}

fn process(scene: &Scene, row: &Row, pid: Pid, page: &mut Page) {
    let (observation, report) = (&scene.observation, &scene.report);
    let Some(process) = report.analysis.process(pid) else { return };

    let explanation = explain(report, process);
    page.text(format!("{} {}", row.title, explanation.summary), STRONG);
    let facts = [
        Some(process.state.to_string()),
        Some(format!("user {}", observation.host.user_name(process.user))),
        row.age.map(|age| format!("{} old", text::span(age))),
        Some(count(process.threads as usize, "thread")),
        Some(format!("parent {}", process.parent)),
        Some(list(process.ports())).filter(|it| !it.is_empty()).map(|it| format!("on {it}")),
    ];
    page.field("process", [facts.into_iter().flatten().collect::<Vec<_>>().join(", ")]);
    page.field("command", [text::shorten(&process.command_line(), 4000)]);
    page.field("because", &explanation.reasons);
    page.field("locks", process.locks().iter().map(|lock| &lock.path));
}
