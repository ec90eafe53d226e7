//! The allocation tree: node, job, allocation, task, run.

use std::collections::BTreeMap;

use opsctl::attribute::{Analysis, Run, Supervision, TaskRef};
use opsctl::diagnose::Report;
use opsctl::model::text::{count, list};
use opsctl::model::{
    Allocation, CheckStatus, ClientStatus, Finding, Locality, Observation, TaskState, TaskStatus,
};

use crate::ui::outline::{Alert, Key, Outline, Row};
use crate::ui::theme::Tone;

const NODE: usize = 0;

/// Jobs, allocations and tasks come from `answer`, the agent's last reply. Runs are current.
pub(super) fn outline(report: &Report, answer: &Observation, processes: &Outline) -> Outline {
    let analysis = &report.analysis;
    let mut outline = Outline::default();
    outline.entry(Key::Node, || node(answer));
    for allocation in answer.listed() {
        let job = job(&mut outline, &allocation.namespace, &allocation.job);
        let key = Key::Allocation(allocation.id.clone());
        let at = outline.entry(key, || allocation_row(&analysis.observation, allocation, job));
        for task in &allocation.tasks {
            let key = Key::Task(TaskRef::of(allocation, task));
            outline.entry(key, || task_row(&analysis.observation, allocation, task, at));
        }
    }
    sum_up_jobs(&mut outline);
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
    let Finding { run, alloc_id, task, job, namespace, .. } = finding.clone();
    let keys = [
        run.map(Key::Run),
        alloc_id.clone().zip(task).map(|(alloc, name)| Key::Task(TaskRef { alloc, name })),
        alloc_id.map(Key::Allocation),
        job.map(|id| Key::Job { namespace: namespace.unwrap_or_default(), id }),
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
    let link = match answer.locality {
        Locality::Local { process, .. } => Some(Key::Process(process.pid, process.started)),
        Locality::Unproven | Locality::Remote => None,
    };
    let (status, tone) = node_status(answer);
    let title = format!("node {name}");
    Row { name, title, link, status: status.to_owned(), tone, ..Row::default() }
}

fn job(outline: &mut Outline, namespace: &str, id: &str) -> usize {
    outline.entry(Key::Job { namespace: namespace.to_owned(), id: id.to_owned() }, || Row {
        parent: Some(NODE),
        name: id.to_owned(),
        note: if namespace == "default" { String::new() } else { namespace.to_owned() },
        title: format!("job {id}"),
        status: "unlisted".to_owned(),
        tone: Tone::Unknown,
        order: (format!("{id} {namespace}"), 0),
        ..Row::default()
    })
}

fn allocation_row(observation: &Observation, allocation: &Allocation, job: usize) -> Row {
    let Allocation { id, name, client_status, .. } = allocation;
    let fails_check =
        allocation.checks.iter().any(|it| it.status == CheckStatus::Failure && !it.is_optional);
    let (status, tone) = match client_status {
        ClientStatus::Failed | ClientStatus::Lost => (client_status.as_str(), Tone::Warning),
        ClientStatus::Complete => (client_status.as_str(), Tone::Past),
        _ if !allocation.is_wanted() => ("stopping", Tone::Busy),
        ClientStatus::Pending => (client_status.as_str(), Tone::Busy),
        ClientStatus::Running if fails_check => ("unhealthy", Tone::Warning),
        ClientStatus::Running => (client_status.as_str(), Tone::Good),
        ClientStatus::Unknown => (client_status.as_str(), Tone::Unknown),
    };
    let in_job = name.strip_prefix(&allocation.job).and_then(|rest| rest.strip_prefix('.'));
    Row {
        parent: Some(job),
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
        starts_folded: client_status.is_finished(),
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
        words: allocation.id.to_string(),
        starts_folded: true,
        ..Row::default()
    }
}

/// A job's status is how many of its unfinished allocations run, or else how its last one ended.
fn sum_up_jobs(outline: &mut Outline) {
    let mut by_job = BTreeMap::<usize, Vec<&Row>>::new();
    for row in outline.rows.iter().filter(|row| matches!(row.key, Key::Allocation(_))) {
        by_job.entry(row.parent.unwrap_or(NODE)).or_default().push(row);
    }
    let sum_up = |mut rows: Vec<&Row>| {
        let running = rows.iter().filter(|row| row.tone == Tone::Good).count();
        let unfinished = rows.iter().filter(|row| !row.starts_folded).count();
        rows.sort_by_key(|row| &row.order);
        let last_of_each: BTreeMap<_, _> = rows.iter().map(|row| (&row.name, row.tone)).collect();
        match unfinished {
            0 if last_of_each.values().any(|tone| *tone == Tone::Warning) => {
                ("failed".to_owned(), Tone::Warning)
            }
            0 => ("finished".to_owned(), Tone::Past),
            _ if running == unfinished => (format!("{running} running"), Tone::Good),
            _ => (format!("{running}/{unfinished} running"), Tone::Busy),
        }
    };
    let summed: Vec<_> = by_job.into_iter().map(|(at, rows)| (at, sum_up(rows))).collect();
    for (at, (status, tone)) in summed {
        let job = &mut outline.rows[at];
        (job.status, job.tone, job.starts_folded) = (status, tone, tone == Tone::Past);
    }
}

fn add_run(outline: &mut Outline, analysis: &Analysis, run: &Run, processes: &Outline) {
    let key_of = |pid| analysis.process(pid).map(Key::process);
    let link = run.main.or_else(|| run.pids().next()).or(run.helpers().next()).and_then(key_of);
    let mut row = Row {
        parent: Some(run.task.as_ref().map_or(NODE, |task| task_of(outline, analysis, run, task))),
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
        let job =
            job(outline, namespace.unwrap_or_default(), analysis.job(run).unwrap_or("unknown"));
        outline.entry(key, || unlisted(job, "allocation", task.alloc.short()))
    });
    outline.entry(Key::Task(task.clone()), || unlisted(allocation, "task", &task.name))
}
