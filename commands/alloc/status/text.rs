//! `alloc status` for people: a line for each task, or everything about an allocation.

use opsctl::attribute::{Run, TaskRef};
use opsctl::model::text::{count, list, printable, size, span};
use opsctl::model::{Allocation, Process, TaskStatus};

use super::View;
use crate::commands::{Context, findings, processes};

const EVENTS_SHOWN: usize = 5;

pub(super) fn render(
    view: &View,
    allocations: &[&Allocation],
    in_full: bool,
    context: &Context,
) -> String {
    let mut blocks = vec![printable(&view.report.agent.to_string()).into_owned()];
    if allocations.is_empty() {
        blocks.push("no allocations".to_owned());
    } else if in_full {
        blocks.extend(allocations.iter().map(|allocation| full(view, allocation, context)));
    } else {
        blocks.push(overview(view, allocations, context));
    }
    blocks.push(findings::unchecked(context, view.report).join("\n"));
    let incidents = view.report.incidents().count();
    if incidents > 0 && !in_full {
        blocks.push(format!("{} on this node: see `opsctl doctor`", count(incidents, "incident")));
    }
    blocks.retain(|block| !block.is_empty());
    blocks.join("\n\n")
}

fn overview(view: &View, allocations: &[&Allocation], context: &Context) -> String {
    let tasks = allocations.iter().flat_map(|&it| it.tasks.iter().map(move |task| (it, task)));
    let rows = tasks.map(|(allocation, task)| {
        let current = view.current(&TaskRef::of(allocation, task));
        let members =
            || current.into_iter().flat_map(Run::pids).filter_map(|pid| view.tree.get(pid));
        let or_dash = |cell: Option<String>| cell.unwrap_or_else(|| "-".to_owned());
        let findings = view.findings(allocation, Some(&task.name));
        let codes: Vec<_> = findings.iter().map(|finding| finding.code.as_str()).collect();
        [
            allocation.id.short().to_owned(),
            allocation.name.clone(),
            task.name.clone(),
            allocation.status(),
            or_dash(current.and_then(|run| run.main).map(|pid| pid.to_string())),
            or_dash(current.map(|run| run.supervision.to_string())),
            or_dash(current.map(|_| size(members().map(|it| it.memory_bytes).sum()))),
            or_dash(Some(codes.join(",")).filter(|codes| !codes.is_empty())),
        ]
    });
    context
        .console
        .table(&["ALLOC", "NAME", "TASK", "STATUS", "PID", "RUN", "MEMORY", "FINDINGS"], rows)
}

fn full(view: &View, allocation: &Allocation, context: &Context) -> String {
    let Allocation { id, name, namespace, job_version, description, .. } = allocation;
    let mut facts = vec![
        format!("Allocation {id}  {name}{}", if allocation.canary { "  (canary)" } else { "" }),
        format!(
            "  {}{}{description}",
            allocation.status(),
            if description.is_empty() { "" } else { ": " }
        ),
        format!(
            "  namespace {namespace}, job version {job_version}, created {} ago",
            span(view.observation.since(allocation.created))
        ),
    ];
    if !allocation.ports.is_empty() {
        facts.push(format!("  ports {}", list(&allocation.ports)));
    }
    let mut blocks = vec![facts.iter().map(|line| printable(line)).collect::<Vec<_>>().join("\n")];
    blocks.extend(allocation.tasks.iter().map(|it| task(view, allocation, it, context)));
    let is_about = |it: &opsctl::diagnose::Incident| {
        it.findings.iter().any(|it| it.alloc_id.as_ref() == Some(id))
    };
    blocks
        .extend(view.report.incidents().filter(is_about).map(|it| findings::incident(context, it)));
    blocks.join("\n\n")
}

fn task(view: &View, allocation: &Allocation, task: &TaskStatus, context: &Context) -> String {
    let TaskStatus { name, driver, state, .. } = task;
    let failed = if task.failed { " (failed)" } else { "" };
    let heading = format!(
        "Task {name}: {state}{failed}, {driver}, {}",
        count(task.restarts as usize, "restart")
    );
    let mut lines = vec![printable(&heading).into_owned()];
    for run in view.report.analysis.attribution.runs_of(&TaskRef::of(allocation, task)).rev() {
        let age = span(view.observation.host.since(run.began));
        lines.push(format!(
            "  Run {}: {}, {age} old; {}",
            run.id,
            run.supervision,
            executor(view, run)
        ));
        let table = processes::table(view.observation, &view.tree, run, context.console);
        lines.extend(table.lines().map(|line| format!("    {line}")));
    }
    let recent = task.events.iter().rev().take(EVENTS_SHOWN);
    let rows = recent.map(|it| {
        [
            format!("{} ago", span(view.observation.since(it.time))),
            it.kind.clone(),
            it.message.clone(),
        ]
    });
    if !task.events.is_empty() {
        let table = context.console.table(&["WHEN", "EVENT", "MESSAGE"], rows);
        lines.extend(table.lines().map(|line| format!("  {line}")));
    }
    lines.join("\n")
}

fn executor(view: &View, run: &Run) -> String {
    match (run.executor.and_then(|pid| view.tree.get(pid)), run.lost_executor) {
        (Some(Process { identity, state, memory_bytes, .. }), _) => {
            format!("executor pid {} is {state} and uses {}", identity.pid, size(*memory_bytes))
        }
        (None, Some(pid)) => format!("executor pid {pid} is gone"),
        (None, None) => "no executor".to_owned(),
    }
}
