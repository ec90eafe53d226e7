//! The allocation tree: node, job, allocation, task, run.

use std::collections::{HashMap, HashSet};

use opsctl::attribute::{Analysis, Run, Supervision};
use opsctl::diagnose::Report;
use opsctl::model::text::{count, list};
use opsctl::model::{
    Allocation, CheckStatus, ClientStatus, Finding, Locality, Observation, TaskRef, TaskState,
    TaskStatus,
};

use crate::ui::outline::{Alert, JobName, Key, Outline, Row, Usage};
use crate::ui::theme::Tone;

const NODE: usize = 0;

/// Jobs, allocations and tasks come from `answer`, the agent's last reply. Runs are current.
pub(super) fn outline(report: &Report, answer: &Observation, processes: &Outline) -> Outline {
    let analysis = &report.analysis;
    let mut outline = Outline::default();
    outline.entry(Key::Node, || node(answer));
    let (present, past) = present_and_past(report, answer);
    let mut by_job = HashMap::<usize, Vec<&Allocation>>::new();
    for allocation in present {
        let job = job(&mut outline, JobName::of(allocation));
        by_job.entry(job).or_default().push(allocation);
        add_allocation(&mut outline, &analysis.observation, allocation, job);
    }
    for (job, allocations) in by_job {
        (outline.rows[job].status, outline.rows[job].tone) = job_status(&allocations);
    }
    for &allocation in &past {
        let parent = outline.entry(Key::Past, || past_row(&past));
        let at = add_allocation(&mut outline, &analysis.observation, allocation, parent);
        let newest_first = u64::MAX - allocation.modified.as_millisecond().unsigned_abs();
        outline.rows[at].name.clone_from(&allocation.name);
        outline.rows[at].order = (String::new(), newest_first);
    }
    // The newest first, since the first run to arrive is the one that its task links to.
    for run in analysis.attribution.runs.iter().rev() {
        add_run(&mut outline, analysis, run, processes);
    }
    for finding in &report.findings {
        let at = home(&outline, finding);
        outline.rows[at].alert.add(&Alert::of([finding]));
    }
    outline
}

/// The innermost row that a finding is about.
pub(super) fn home(outline: &Outline, finding: &Finding) -> usize {
    let Finding { run, alloc_id, task, .. } = finding.clone();
    let keys = [
        run.map(Key::Run),
        alloc_id.clone().zip(task).map(|(alloc, name)| Key::Task(TaskRef { alloc, name })),
        alloc_id.map(Key::Allocation),
        JobName::in_finding(finding).map(Key::Job),
    ];
    keys.iter().flatten().find_map(|key| outline.find(key)).unwrap_or(NODE)
}

/// The node's status, which says whether it accepts work.
pub(crate) fn node_status(answer: &Observation) -> (&str, Tone) {
    match &answer.node {
        None => ("unknown", Tone::Unknown),
        Some(node) if node.drain.is_some() => ("draining", Tone::Warning),
        Some(node) if node.status != "ready" => (&node.status, Tone::Warning),
        Some(node) if !node.eligible => ("ineligible", Tone::Warning),
        Some(_) => ("eligible", Tone::Good),
    }
}

fn node(answer: &Observation) -> Row {
    let name = match (&answer.node, answer.locality) {
        (Some(node), _) => node.name.clone(),
        (None, Locality::Remote) => "cluster".to_owned(),
        (None, _) => answer.host.name.clone(),
    };
    let link = answer.agent_process().map(|it| Key::Process(it.pid, it.started));
    let (status, tone) = node_status(answer);
    let title = format!("node {name}");
    Row { name, title, link, status: status.to_owned(), tone, ..Row::default() }
}

fn job(outline: &mut Outline, name: JobName) -> usize {
    let JobName { namespace, id } = name.clone();
    outline.entry(Key::Job(name), || Row {
        parent: Some(NODE),
        title: format!("job {id}"),
        status: "unlisted".to_owned(),
        tone: Tone::Unknown,
        order: (format!("{id} {namespace}"), 0),
        name: id,
        note: if namespace == "default" { String::new() } else { namespace },
        ..Row::default()
    })
}

/// A finished allocation stays in view while it has a process or a finding. So does the latest one of
/// a job that has a finding.
fn present_and_past<'a>(
    report: &Report,
    answer: &'a Observation,
) -> (Vec<&'a Allocation>, Vec<&'a Allocation>) {
    let running = report.analysis.attribution.runs.iter().filter_map(|run| run.task.as_ref());
    let named = report.findings.iter().filter_map(|it| it.alloc_id.as_ref());
    let latest: HashMap<_, _> = {
        let mut oldest_first: Vec<_> = answer.listed().iter().collect();
        oldest_first.sort_by_key(|it| it.created);
        oldest_first.into_iter().map(|it| (JobName::of(it), &it.id)).collect()
    };
    let of_jobs = report.findings.iter().filter(|it| it.alloc_id.is_none());
    let of_jobs = of_jobs.filter_map(|it| latest.get(&JobName::in_finding(it)?).copied());
    let kept: HashSet<_> = running.map(|it| &it.alloc).chain(named).chain(of_jobs).collect();
    answer.listed().iter().partition(|it| !it.client_status.is_finished() || kept.contains(&it.id))
}

fn past_row(past: &[&Allocation]) -> Row {
    let failed = past.iter().filter(|it| it.client_status != ClientStatus::Complete).count();
    Row {
        parent: Some(NODE),
        name: format!("{} finished", past.len()),
        title: count(past.len(), "finished allocation"),
        status: if failed > 0 { format!("{failed} failed") } else { "complete".to_owned() },
        tone: Tone::Past,
        order: (char::MAX.to_string(), 0),
        starts_folded: true,
        is_fleeting: true,
        ..Row::default()
    }
}

/// An allocation with one task has one row, which stands for both.
fn add_allocation(
    outline: &mut Outline,
    observation: &Observation,
    allocation: &Allocation,
    parent: usize,
) -> usize {
    let key = Key::Allocation(allocation.id.clone());
    let at = outline.entry(key.clone(), || allocation_row(observation, allocation, parent));
    for task in &allocation.tasks {
        let (task_key, row) =
            (Key::Task(TaskRef::of(allocation, task)), task_row(observation, allocation, task, at));
        for above in outline.lineage(&key).filter(|&it| it != NODE).collect::<Vec<_>>() {
            outline.rows[above].declared += row.declared;
        }
        if allocation.tasks.len() > 1 {
            outline.entry(task_key, || row);
            continue;
        }
        outline.alias(task_key, at);
        let both = &mut outline.rows[at];
        both.note.extend((!row.note.is_empty()).then(|| format!(", {}", row.note)));
        both.words += &format!(" {}", task.name);
        both.starts_folded = true;
        if both.tone == Tone::Good {
            (both.status, both.tone) = (row.status, row.tone);
        }
    }
    at
}

fn allocation_status(allocation: &Allocation) -> (&'static str, Tone) {
    let status = allocation.client_status;
    let fails_check =
        allocation.checks.iter().any(|it| it.status == CheckStatus::Failure && !it.is_optional);
    match status {
        ClientStatus::Failed | ClientStatus::Lost => (status.as_str(), Tone::Warning),
        ClientStatus::Complete => (status.as_str(), Tone::Past),
        _ if !allocation.is_wanted() => ("stopping", Tone::Busy),
        ClientStatus::Pending => (status.as_str(), Tone::Busy),
        ClientStatus::Running if fails_check => ("unhealthy", Tone::Warning),
        ClientStatus::Running => (status.as_str(), Tone::Good),
        ClientStatus::Unknown => (status.as_str(), Tone::Unknown),
    }
}

fn allocation_row(observation: &Observation, allocation: &Allocation, parent: usize) -> Row {
    let Allocation { id, name, .. } = allocation;
    let (status, tone) = allocation_status(allocation);
    let in_job = name.strip_prefix(&allocation.job).and_then(|rest| rest.strip_prefix('.'));
    Row {
        parent: Some(parent),
        name: in_job.unwrap_or(name).to_owned(),
        note: format!("{}{}", id.short(), if allocation.canary { " canary" } else { "" }),
        title: format!("allocation {name} ({})", id.short()),
        status: status.to_owned(),
        tone,
        age: Some(observation.since(allocation.created)),
        // Padded, so that [2] comes before [10].
        order: (
            format!("{} {name:>200}", allocation.group),
            allocation.created.as_millisecond().unsigned_abs(),
        ),
        words: format!("{id} {}", list(&allocation.ports)),
        starts_folded: allocation.client_status.is_finished(),
        ..Row::default()
    }
}

fn task_row(
    observation: &Observation,
    allocation: &Allocation,
    task: &TaskStatus,
    parent: usize,
) -> Row {
    let (status, tone) = match task.state {
        _ if task.failed => ("failed", Tone::Warning),
        TaskState::Running => ("running", Tone::Good),
        TaskState::Pending => ("pending", Tone::Busy),
        TaskState::Dead => ("dead", Tone::Past),
        TaskState::Unknown => ("unknown", Tone::Unknown),
    };
    let notes = [
        task.hook.clone(),
        (!task.has_executor()).then(|| task.driver.clone()),
        (task.restarts > 0).then(|| count(task.restarts as usize, "restart")),
    ];
    Row {
        parent: Some(parent),
        name: task.name.clone(),
        note: notes.into_iter().flatten().collect::<Vec<_>>().join(", "),
        title: format!("task {} of {}", task.name, allocation.name),
        status: status.to_owned(),
        tone,
        age: task.started.map(|started| observation.since(started)),
        order: (task.name.clone(), 0),
        declared: declared(observation, task),
        words: allocation.id.to_string(),
        starts_folded: true,
        ..Row::default()
    }
}

/// What a running task reserves.
fn declared(observation: &Observation, task: &TaskStatus) -> Usage {
    let mhz_per_core = observation.node.as_ref().and_then(|node| node.mhz_per_core);
    let cores = match mhz_per_core.filter(|&mhz| mhz > 0 && task.cores == 0) {
        Some(mhz) => task.cpu_mhz as f32 / mhz as f32,
        None => task.cores as f32,
    };
    let all =
        Usage { cpu: cores * 100.0, memory_kib: task.memory_mb as f32 * 1024.0, processes: 0 };
    if task.state == TaskState::Running { all } else { Usage::default() }
}

/// How many of its unfinished allocations run, or else whether one has failed.
fn job_status(allocations: &[&Allocation]) -> (String, Tone) {
    let with = |tone| allocations.iter().filter(|it| allocation_status(it).1 == tone).count();
    let running = with(Tone::Good);
    match allocations.iter().filter(|it| !it.client_status.is_finished()).count() {
        0 if with(Tone::Warning) > 0 => ("failed".to_owned(), Tone::Warning),
        0 => ("finished".to_owned(), Tone::Past),
        unfinished if running == unfinished => (format!("{running} running"), Tone::Good),
        unfinished => (format!("{running}/{unfinished} running"), Tone::Busy),
    }
}

fn add_run(outline: &mut Outline, analysis: &Analysis, run: &Run, processes: &Outline) {
    let key_of = |pid| analysis.process(pid).map(Key::process);
    let link = run.main.or_else(|| run.pids().next()).or(run.helpers().next()).and_then(key_of);
    let parent = run.task.as_ref().map_or(NODE, |task| task_of(outline, analysis, run, task));
    let mut row = Row {
        parent: Some(parent),
        declared: outline.rows[parent].declared,
        link: link.clone(),
        name: match &run.container {
            Some(container) => format!("container {}", container.id.short()),
            None => format!("run {}", run.id),
        },
        note: run.main.map(|pid| format!("pid {pid}")).unwrap_or_default(),
        title: format!("run {} of {}", run.id, analysis.name(run)),
        status: run.supervision.to_string(),
        tone: match run.supervision {
            Supervision::Supervised => Tone::Good,
            Supervision::OtherDriver => Tone::Past,
            _ => Tone::Warning,
        },
        age: Some(analysis.observation.host.since(run.began)),
        order: (String::new(), run.began.0),
        ..Row::default()
    };
    for member in run.pids().filter_map(key_of).filter_map(|key| processes.get(&key)) {
        row.usage += member.usage;
        row.words += &format!(" {} {}", member.title, member.words);
    }
    let key = Key::Run(run.id.clone());
    outline.entry(key.clone(), || row);
    for at in outline.lineage(&key).filter(|&at| at != NODE).collect::<Vec<_>>() {
        outline.rows[at].link = outline.rows[at].link.take().or(link.clone());
    }
}

/// The task's row. If the agent does not list the task, the row is built from the run.
fn task_of(outline: &mut Outline, analysis: &Analysis, run: &Run, task: &TaskRef) -> usize {
    let unlisted = |parent, kind: &str, name: &str| Row {
        parent: Some(parent),
        name: name.to_owned(),
        title: format!("{kind} {name}"),
        status: if analysis.is_gone(&task.alloc) { "gone" } else { "unlisted" }.to_owned(),
        tone: Tone::Unknown,
        order: (name.to_owned(), 0),
        ..Row::default()
    };
    let key = Key::Allocation(task.alloc.clone());
    let allocation = outline.find(&key).unwrap_or_else(|| {
        let namespace = (analysis.allocation_of(run).map(|it| &*it.namespace))
            .or_else(|| analysis.processes(run).find_map(|it| it.task_variable("NOMAD_NAMESPACE")));
        let id = analysis.job(run).unwrap_or("unknown").to_owned();
        let job = job(outline, JobName { namespace: namespace.unwrap_or_default().to_owned(), id });
        outline.entry(key, || unlisted(job, "allocation", task.alloc.short()))
    });
    outline.entry(Key::Task(task.clone()), || unlisted(allocation, "task", &task.name))
}
