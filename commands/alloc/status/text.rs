//! `alloc status` for people: a line for each task, or everything about an allocation.

use opsctl::attribute::{Containerised, Run};
use opsctl::diagnose::Incident;
use opsctl::model::text::{count, list, size, span};
use opsctl::model::{Allocation, Process, TaskRef, TaskStatus};

use super::View;
use crate::commands::console::or_dash;
use crate::commands::{Context, Text, findings, processes};

const EVENTS_SHOWN: usize = 5;

pub(super) fn render(
    view: &View,
    allocations: &[&Allocation],
    in_full: bool,
    context: &Context,
) -> Text {
    let mut blocks = match allocations {
        [] => vec!["no allocations".into()],
        _ if in_full => allocations.iter().map(|it| full(view, it, context)).collect(),
        _ if view.is_of_cluster() => vec![cluster_overview(view, allocations)],
        _ => vec![overview(view, allocations)],
    };
    if view.is_focused {
        // Those of a rival or of the node are under no allocation above.
        let is_shown = |incident: &Incident| allocations.iter().any(|it| is_about(incident, it));
        let others = view.report.entries().filter(|it| !is_shown(it));
        blocks.extend(others.map(|it| findings::incident(context, view.report, it)));
    }
    blocks.push(findings::unchecked(context, view.report));
    let incidents = view.report.incidents().count();
    if incidents > 0 && !in_full {
        let place = if view.is_of_cluster() { "in the cluster" } else { "on this node" };
        let incidents = count(incidents, "incident");
        blocks.push(format!("{incidents} {place}: see `opsctl doctor`").into());
    }
    findings::page(view.report, blocks)
}

fn overview(view: &View, allocations: &[&Allocation]) -> Text {
    let rows = tasks(allocations).map(|(allocation, task)| {
        let current = view.current(&TaskRef::of(allocation, task));
        let memory = |run| view.report.analysis.processes(run).map(|it| it.memory_bytes).sum();
        [
            allocation.id.short().to_owned(),
            allocation.name.clone(),
            task.name.clone(),
            allocation.status(),
            or_dash(current.and_then(|run| run.main).map(|pid| pid.to_string())),
            or_dash(current.map(|run| run.supervision.to_string())),
            or_dash(current.map(memory).map(size)),
            codes(view, allocation, task),
        ]
    });
    let header = ["ALLOC", "NAME", "TASK", "STATUS", "PID", "RUN", "MEMORY", "FINDINGS"];
    Text::table(&header, rows)
}

/// A server shows no processes, so the node stands in their place.
fn cluster_overview(view: &View, allocations: &[&Allocation]) -> Text {
    let rows = tasks(allocations).map(|(allocation, task)| {
        [
            allocation.id.short().to_owned(),
            allocation.name.clone(),
            task.name.clone(),
            allocation.status(),
            node(allocation),
            codes(view, allocation, task),
        ]
    });
    Text::table(&["ALLOC", "NAME", "TASK", "STATUS", "NODE", "FINDINGS"], rows)
}

fn tasks<'a>(all: &[&'a Allocation]) -> impl Iterator<Item = (&'a Allocation, &'a TaskStatus)> {
    all.iter().flat_map(|&it| it.tasks.iter().map(move |task| (it, task)))
}

fn codes(view: &View, allocation: &Allocation, task: &TaskStatus) -> String {
    let findings = view.findings(allocation, Some(&task.name));
    let codes: Vec<_> = findings.iter().map(|finding| finding.code.as_str()).collect();
    or_dash(codes.join(","))
}

/// `web-3 (6f1c2a9e)`. Two nodes can have one name.
fn node(allocation: &Allocation) -> String {
    let id = allocation.node_id.short();
    allocation.node_name.as_ref().map_or_else(|| id.to_owned(), |name| format!("{name} ({id})"))
}

fn full(view: &View, allocation: &Allocation, context: &Context) -> Text {
    let Allocation { id, name, namespace, job_version, description, .. } = allocation;
    let canary = if allocation.canary { "  (canary)" } else { "" };
    let colon = if description.is_empty() { "" } else { ": " };
    let age = span(view.observation.since(allocation.created));
    let mut facts = vec![
        format!("Allocation {id}  {name}{canary}"),
        format!("  {}{colon}{description}", allocation.status()),
        format!("  namespace {namespace}, job version {job_version}, created {age} ago"),
    ];
    if view.is_of_cluster() {
        facts.push(format!("  on node {}", node(allocation)));
    }
    if !allocation.ports.is_empty() {
        facts.push(format!("  ports {}", list(&allocation.ports)));
    }
    facts.extend(allocation.checks.iter().map(|check| format!("  check {check}")));
    let mut blocks = vec![Text::lines(facts)];
    blocks.extend(allocation.tasks.iter().map(|it| task(view, allocation, it)));
    let incidents = view.report.entries().filter(|it| is_about(it, allocation));
    blocks.extend(incidents.map(|it| findings::incident(context, view.report, it)));
    Text::blocks(blocks)
}

fn is_about(incident: &Incident, allocation: &Allocation) -> bool {
    incident.findings.iter().any(|it| it.alloc_id.as_ref() == Some(&allocation.id))
}

fn task(view: &View, allocation: &Allocation, task: &TaskStatus) -> Text {
    let (TaskStatus { name, driver, state, .. }, analysis) = (task, &view.report.analysis);
    let failed = if task.failed { " (failed)" } else { "" };
    let restarts = count(task.restarts as usize, "restart");
    // A server's list does not name the driver.
    let driver = if driver.is_empty() { String::new() } else { format!("{driver}, ") };
    let mut lines = vec![Text::from(format!("Task {name}: {state}{failed}, {driver}{restarts}"))];
    for run in analysis.attribution.runs_of(&TaskRef::of(allocation, task)).rev() {
        let (age, executor) = (span(view.observation.host.since(run.began)), executor(view, run));
        lines.push(format!("  Run {}: {}, {age} old; {executor}", run.id, run.supervision).into());
        lines.extend(
            run.container.as_ref().map(|it| Text::from(helpers(view, run, it)).indented(4)),
        );
        lines.push(processes::table(analysis, run).indented(4));
    }
    let rows = task.events.iter().rev().take(EVENTS_SHOWN).map(|it| {
        let age = span(view.observation.since(it.time));
        [format!("{age} ago"), it.kind.clone(), it.message.clone()]
    });
    if !task.events.is_empty() {
        lines.push(Text::table(&["WHEN", "EVENT", "MESSAGE"], rows).indented(2));
    }
    Text::lines(lines)
}

fn helpers(view: &View, run: &Run, container: &Containerised) -> String {
    let image = container.listed.as_ref().map(|it| format!("image {}", it.image));
    let ports = Some(list(container.ports())).filter(|it| !it.is_empty());
    let shim = container.shim.map_or("no shim".to_owned(), |pid| format!("shim pid {pid}"));
    let loggers = view.report.analysis.attribution.loggers_of(run);
    let loggers = loggers.map(|it| format!("{} pid {}", it.kind(), it.pid));
    let facts = image.into_iter().chain(ports.map(|it| format!("publishes {it}")));
    facts.chain([shim]).chain(loggers).collect::<Vec<_>>().join("; ")
}

fn executor(view: &View, run: &Run) -> String {
    if let Some(container) = &run.container {
        return format!("{container}{}", if container.is_paused() { " is paused" } else { "" });
    }
    match (run.executor.and_then(|pid| view.report.analysis.process(pid)), run.lost_executor) {
        (Some(Process { identity, state, memory_bytes, .. }), _) => {
            let built_in =
                run.built_in_executor.map(|pid| format!("; Nomad's executor is pid {pid}"));
            let (pid, memory) = (identity.pid, size(*memory_bytes));
            format!(
                "executor pid {pid} is {state} and uses {memory}{}",
                built_in.unwrap_or_default()
            )
        }
        (None, Some(pid)) => format!("executor pid {pid} is gone"),
        (None, None) => "no executor".to_owned(),
    }
}
