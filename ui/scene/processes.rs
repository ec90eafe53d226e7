//! The process tree.

use std::collections::{HashMap, HashSet};
use std::time::Duration;

use opsctl::attribute::{Analysis, Run, is_launcher};
use opsctl::diagnose::Report;
use opsctl::model::text::shorten;
use opsctl::model::{Code, Observation, Pid, Process, ProcessState};

use super::Scene;
use crate::ui::outline::{Alert, Key, Outline, ProcessColumns, Row, Usage};
use crate::ui::theme::Tone;

/// A row keeps only as much of a command line as the widest screen could show.
const LONGEST_NOTE: usize = 400;
/// The end of a worker that is younger than this is routine.
const LONG_LIVED: Duration = Duration::from_mins(5);

/// Without `whole_host` it leaves out the processes that have nothing to do with the agent. On a
/// large host, their rows would cost most of a refresh.
pub(super) fn outline(
    report: &Report,
    answer: &Observation,
    before: &Scene,
    whole_host: bool,
) -> Outline {
    let analysis = &report.analysis;
    let (tree, attribution) = (analysis.tree(), &analysis.attribution);
    let alerts = alerts(report);
    let logmons: HashMap<_, _> = attribution.logmons.iter().map(|it| (it.pid, it)).collect();
    let ours: HashSet<_> = (attribution.pids().chain(alerts.keys().copied()))
        .chain(attribution.disputed.iter().copied())
        .chain(attribution.unproven.iter().map(|(_, pid)| *pid))
        .collect();
    // Taken from the last answer, so that an agent that hangs is still shown.
    let is_agent =
        |it: &Process| answer.agent_process().is_some_and(|agent| agent.is(&it.identity));

    let mut outline = Outline::default();
    for (process, parent) in from_the_top(analysis) {
        let (pid, key) = (process.pid(), Key::process(process));
        let is_our_zombie = !process.is_alive() && ours.contains(&process.parent);
        let starts_executors =
            |it: &Process| is_agent(it) || attribution.plugin(it.pid()).is_some();
        let is_our_launcher =
            is_launcher(process) && tree.parent(pid).is_some_and(starts_executors);
        let foreign =
            !(ours.contains(&pid) || is_our_zombie || is_our_launcher || is_agent(process));
        // One that has just ceased to be the agent's must not be shown as ended.
        let would_linger = || before.processes.get(&key).is_some_and(|it| !it.is_fleeting);
        if foreign && !whole_host && !would_linger() {
            continue;
        }
        let cpu = cpu_percent(&analysis.observation, process, &before.report.analysis);
        let mut row = Row { foreign, ..row(&analysis.observation, process, cpu) };
        row.parent = parent.and_then(|parent| outline.find(&Key::process(parent)));
        row.alert = alerts.get(&pid).cloned().unwrap_or_default();
        let is_worker = |run: &Run| run.main != Some(pid) && run.helpers().all(|it| it != pid);
        let is_routine = (is_our_zombie || attribution.run_of(pid).is_some_and(is_worker))
            && row.alert.severity.is_none()
            && row.age < Some(LONG_LIVED);
        row.is_fleeting = foreign || is_routine;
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
        outline.entry(key, || row);
    }
    outline
}

/// Each process with the one that it is drawn under, which comes earlier. That is its parent, except
/// that what an executor has adopted goes under the executor.
fn from_the_top(analysis: &Analysis) -> Vec<(&Process, Option<&Process>)> {
    let (tree, attribution) = (analysis.tree(), &analysis.attribution);
    let (mut adopted, mut moved) = (HashMap::<Pid, Vec<&Process>>::new(), HashSet::new());
    for run in &attribution.runs {
        // An executor that descends from a run could end up below itself.
        let is_outside =
            |pid: &Pid| tree.ancestors(*pid).all(|above| attribution.run_of(above.pid()).is_none());
        let Some(executor) = run.executor.filter(is_outside) else { continue };
        let own: HashSet<_> = run.pids().chain(run.helpers()).collect();
        let is_detached = |pid: &Pid| tree.parent(*pid).is_none_or(|it| !own.contains(&it.pid()));
        let detached = run.pids().chain(run.built_in_executor).filter(is_detached);
        let detached = detached.filter(|pid| moved.insert(*pid)).filter_map(|pid| tree.get(pid));
        adopted.entry(executor).or_default().extend(detached);
    }
    let stays = |process: &&Process| !moved.contains(&process.pid());
    let mut order: Vec<_> = tree.roots().filter(stays).map(|root| (root, None)).collect();
    let mut next = 0;
    while let Some(&(parent, _)) = order.get(next) {
        let children = tree.children(parent.pid()).filter(stays);
        let adopted = adopted.get(&parent.pid()).into_iter().flatten().copied();
        order.extend(children.chain(adopted).map(|child| (child, Some(parent))));
        next += 1;
    }
    order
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
        usage: Usage { cpu, memory_kib: process.memory_bytes as f32 / 1024.0, processes: 1 },
        age: Some(observation.host.since(process.started())),
        order: (String::new(), process.started().0 << 24 | u64::from(pid.0) & 0xff_ffff),
        words: format!("{user} {ports}"),
        process: Some(ProcessColumns { pid, user, ports }),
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

/// The usage since the previous observation. For a new process, the usage over its whole life.
fn cpu_percent(observation: &Observation, process: &Process, before: &Analysis) -> f32 {
    let then = before.process(process.pid()).filter(|it| it.started() == process.started());
    let (used_ms, since) = match then {
        Some(then) => (process.cpu_ms.saturating_sub(then.cpu_ms), before.observation.host.now),
        None => (process.cpu_ms, process.started()),
    };
    // Over a shorter time, a single tick of the kernel's clock would look like a burst.
    used_ms as f32 / 10.0 / observation.host.since(since).as_secs_f32().max(0.25)
}
