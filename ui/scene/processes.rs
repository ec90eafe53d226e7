//! The process tree.

use std::collections::{HashMap, HashSet};

use opsctl::attribute::is_launcher;
use opsctl::diagnose::Report;
use opsctl::model::text::shorten;
use opsctl::model::{Code, Locality, Observation, Pid, Process, ProcessState};

use super::Scene;
use crate::ui::outline::{Alert, Key, Outline, ProcessColumns, Row, Usage};
use crate::ui::theme::Tone;

/// A row keeps only as much of a command line as the widest screen could show.
const LONGEST_NOTE: usize = 400;

pub(super) fn outline(report: &Report, answer: &Observation, before: &Scene) -> Outline {
    let analysis = &report.analysis;
    let (tree, attribution) = (analysis.tree(), &analysis.attribution);
    let alerts = alerts(report);
    let logmons: HashMap<_, _> = attribution.logmons.iter().map(|it| (it.pid, it)).collect();
    let ours: HashSet<_> = (attribution.pids().chain(alerts.keys().copied()))
        .chain(attribution.disputed.iter().copied())
        .chain(attribution.unproven.iter().map(|(_, pid)| *pid))
        .collect();
    // Taken from the last answer, so that an agent that hangs is still shown.
    let is_agent = |it: &Process| match answer.locality {
        Locality::Local { process, .. } => process.is(&it.identity),
        Locality::Unproven | Locality::Remote => false,
    };

    let mut outline = Outline::with_capacity(analysis.observation.processes.len());
    // The rows of the current process's ancestors, from the top down.
    let mut above = Vec::new();
    let family = |root| std::iter::once((root, 0)).chain(tree.descendants(Process::pid(root)));
    for (process, depth) in tree.roots().flat_map(family) {
        let (pid, key) = (process.pid(), Key::process(process));
        let then = before.processes.find_near(outline.rows.len(), &key);
        let cpu = cpu_percent(&analysis.observation, process, before, then);
        let mut row = row(&analysis.observation, process, cpu);
        above.truncate(depth);
        row.parent = above.last().copied();
        row.alert = alerts.get(&pid).cloned().unwrap_or_default();
        let is_our_zombie = !process.is_alive() && ours.contains(&process.parent);
        let starts_executors =
            |it: &Process| is_agent(it) || attribution.plugin(it.pid()).is_some();
        let is_our_launcher =
            is_launcher(process) && tree.parent(pid).is_some_and(starts_executors);
        row.foreign =
            !(ours.contains(&pid) || is_our_zombie || is_our_launcher || is_agent(process));
        if let Some(run) = attribution.run_of(pid) {
            let name = analysis.name(run);
            row.link = Some(Key::Run(run.id.clone()));
            row.words += &format!(" {name} {}", run.id);
            if run.executor == Some(pid) {
                row.note = format!("executor of {name}");
            } else if run.built_in_executor == Some(pid) {
                row.note = format!("Nomad's executor of {name}");
            } else if let Some(container) = &run.container {
                row.words += &format!(" {container}");
                if container.helpers().any(|it| it == pid) {
                    let part = if container.shim == Some(pid) { "shim" } else { "port proxy" };
                    row.note = format!("{part} of {name}, container {}", container.id.short());
                }
            }
        } else if let Some(logmon) = logmons.get(&pid)
            && let Some(task) = &logmon.task
        {
            row.link = Some(Key::Task(task.clone()));
            row.note = format!("{} of {}", logmon.kind(), task.name);
        } else if let Some(plugin) = attribution.plugin(pid) {
            row.link = Some(Key::Node);
            row.note = format!("plugin of the {} driver", plugin.name);
        } else if is_our_launcher || is_agent(process) {
            row.link = Some(Key::Node);
        }
        above.push(outline.entry(key, || row));
    }
    outline
}

/// The healthy half of a duplicate is among the finding's PIDs, but gets no alert.
fn alerts(report: &Report) -> HashMap<Pid, Alert> {
    let mut alerts: HashMap<_, Alert> = HashMap::new();
    for finding in &report.findings {
        let is_main_of_its_run = |pid| {
            let run = report.analysis.attribution.run_of(pid);
            run.is_some_and(|run| run.main == Some(pid) && finding.run.as_ref() == Some(&run.id))
        };
        for &pid in &finding.pids {
            if finding.code != Code::Duplicate || is_main_of_its_run(pid) {
                alerts.entry(pid).or_default().add(&Alert::of([finding]));
            }
        }
    }
    alerts
}

fn row(observation: &Observation, process: &Process, cpu: f32) -> Row {
    let pid = process.pid();
    let bracketed = format!("[{}]", process.name);
    let (name, note) = match process.command.split_first() {
        Some((program, arguments)) => (without_folder(program), arguments.join(" ")),
        None => (&*bracketed, String::new()),
    };
    let mut ports: Vec<_> = process.ports().iter().map(|port| port.number()).collect();
    ports.sort_unstable();
    ports.dedup();
    let ports = ports.iter().map(u16::to_string).collect::<Vec<_>>().join(",");
    let user = observation.host.user_name(process.user);
    let name = shorten(name, LONGEST_NOTE).into_owned();
    Row {
        title: format!("pid {pid} ({name})"),
        name,
        note: shorten(&note, LONGEST_NOTE).into_owned(),
        status: process.state.to_string(),
        tone: match process.state {
            ProcessState::Running => Tone::Good,
            ProcessState::Sleeping => Tone::Past,
            ProcessState::Blocked | ProcessState::Stopped | ProcessState::Zombie => Tone::Warning,
        },
        usage: Usage { cpu, memory_kib: process.memory_bytes as f32 / 1024.0 },
        age: Some(observation.host.since(process.started())),
        order: (String::new(), process.started().0 << 24 | u64::from(pid.0) & 0xff_ffff),
        words: format!("{user} {ports}"),
        process: Some(ProcessColumns { pid, user, ports, cpu_ms: process.cpu_ms }),
        ..Row::default()
    }
}

/// The command without its folder. A title such as `sshd: me@pts/0` is not a path, and stays whole.
fn without_folder(program: &str) -> &str {
    if opsctl::model::path::is_windows(program) {
        return program.rsplit(['/', '\\']).next().unwrap_or(program);
    }
    let is_path = program.starts_with('/') && !program.contains(' ');
    program.rsplit('/').next().filter(|_| is_path).unwrap_or(program)
}

/// The usage since the previous observation, in which its row was `then`. For a new process, the
/// usage over its whole life.
fn cpu_percent(
    observation: &Observation,
    process: &Process,
    before: &Scene,
    then: Option<usize>,
) -> f32 {
    let known = then.map(|at| &before.processes.rows[at]).filter(|row| row.ended.is_none());
    let (used_ms, since) = match known.and_then(|row| row.process.as_ref()) {
        Some(then) => (process.cpu_ms.saturating_sub(then.cpu_ms), before.observation.host.now),
        None => (process.cpu_ms, process.started()),
    };
    // Over a shorter time, a single tick of the kernel's clock would look like a burst.
    used_ms as f32 / 10.0 / observation.host.since(since).as_secs_f32().max(0.25)
}
