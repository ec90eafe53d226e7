//! `opsctl explain`

mod container;
mod file;

use std::path::PathBuf;

use clap::ArgGroup;
use opsctl::diagnose::{Explanation, Report, Verdict, explain};
use opsctl::model::text::{list, shorten, span};
use opsctl::model::{Finding, LockState, Observation, Pid, Process, Unchecked};
use opsctl::os;
use opsctl::survey::Depth;
use serde_json::{Value, json};

use self::file::Content;
use super::document::Document;
use super::source::Source;
use super::{CommandResult, Context, Failure, Text, findings, processes};

/// Say who owns a process, port, container, file lock or PID file, how that is known, and what to do
///
/// Exits 1 or 2 if there is a warning or a critical finding about it.
#[derive(clap::Args)]
#[command(group = ArgGroup::new("subject").required(true).args(["pid", "port", "container", "file"]))]
pub(super) struct Args {
    /// A process
    #[arg(long, value_name = "N")]
    pid: Option<Pid>,

    /// The process that listens on this TCP or UDP port, or the task that it is forwarded to
    #[arg(long, value_name = "N")]
    port: Option<u16>,

    /// The main process of the container that has this name, or whose id starts so
    #[arg(long, value_name = "ID|NAME")]
    container: Option<String>,

    /// The processes that hold, or wait for, a lock on this file, and the one that it names if it is
    /// a PID file
    #[arg(long, value_name = "PATH")]
    file: Option<PathBuf>,

    #[command(flatten)]
    source: Source,
}

pub(super) fn run(args: Args, context: &Context) -> CommandResult {
    // Read first, so that the process that wrote it is in the survey if it still runs.
    let content = args.file.as_deref().filter(|_| args.source.from.is_none()).map(Content::read);
    let mut report = args.source.survey(context, Depth::Everyone)?;
    let observation = &*report.analysis.observation;
    let claim = content.as_ref().and_then(|it| it.claim(observation, &mut report.unchecked));
    let named = claim.as_ref().filter(|claim| claim.status.is_some()).map(|claim| claim.pid);
    let main =
        args.container.as_ref().map(|it| container::main_process(&report, it)).transpose()?;
    let mut holders = args.holders(observation, args.pid.or(named).or(main.flatten()));
    holders
        .splice(..0, args.port.iter().flat_map(|&port| container::behind(&report.analysis, port)));
    if holders.is_empty() {
        if let Some(path) =
            args.file.as_ref().filter(|_| content.as_ref().is_some_and(Content::is_missing))
        {
            let hint = "check the path; no process was seen to have a lock on a deleted file there";
            return Err(Failure::usage(format!("{} does not exist", path.display()), hint));
        }
        report.unchecked.extend(content.as_ref().and_then(Content::unreadable));
    }
    if holders.iter().all(|(_, holds)| holds.is_empty()) {
        report.unchecked.extend(args.unseen(observation, claim.is_some()));
    }

    let explained: Vec<_> =
        holders.into_iter().map(|(it, holds)| (explain(&report, it), holds)).collect();
    let is_about = |finding: &&Finding| {
        explained.iter().any(|(it, _)| it.findings.iter().any(|its| its.id == finding.id))
    };
    let about: Vec<_> = report.findings.iter().filter(is_about).collect();
    let verdict = Verdict::of(report.is_complete(), about.iter().copied());
    if let Some(pid) = args.pid.filter(|_| explained.is_empty() && report.is_complete()) {
        let hint = "it may have ended; threads are not listed";
        return Err(Failure::usage(format!("there is no process {pid}"), hint));
    }

    if !context.console.json {
        let summary = claim.iter().map(|claim| Text::from(&claim.summary));
        let mut blocks: Vec<_> =
            summary.chain(explained.iter().map(|it| as_text(observation, it))).collect();
        blocks.extend(explained.is_empty().then(|| args.nobody(&report).into()));
        let incidents = report.entries().filter(|it| it.findings.iter().any(|it| is_about(&it)));
        blocks.extend(incidents.map(|incident| findings::incident(context, &report, incident)));
        let gaps = report.unchecked.iter().filter(|entry| entry.in_scope);
        blocks.extend(gaps.map(|gap| findings::unchecked_line(context, gap)));
        context.console.say(findings::page(&report, blocks));
        report.error.iter().for_each(|problem| context.console.problem(problem));
    }
    let holders: Value = explained.iter().map(|it| as_json(observation, it)).collect();
    let body = json!({ "processes": holders, "findings": about, "pid_file": claim });
    context.console.conclude(Document::new(&report, body), Ok(verdict.into()))
}

impl Args {
    /// The process `named` and the subject's holders, each with what it holds of the subject.
    fn holders<'a>(
        &self,
        observation: &'a Observation,
        named: Option<Pid>,
    ) -> Vec<(&'a Process, Vec<String>)> {
        let file = self.file.as_deref().map(file::resolve);
        // In a container the same path names another file. A snapshot's files are not at hand.
        let path = file.as_ref().and_then(|it| it.to_str()).filter(|_| self.source.from.is_none());
        let id = path.and_then(|path| os::file_id_for(observation.host.observer, path).ok());
        let holder = |process: &'a Process| {
            let ports = process.ports().iter().filter(|port| Some(port.number()) == self.port);
            let locks = process.locks().iter().filter(|lock| {
                let path = lock.path.trim_end_matches(" (deleted)");
                let is_named = file.as_ref().is_some_and(|file| file.as_os_str() == path);
                match id.zip(lock.file).filter(|_| path == lock.path) {
                    Some((wanted, its)) => wanted == its,
                    None => is_named,
                }
            });
            let place =
                if process.host_ports().is_empty() { ", in its own network namespace" } else { "" };
            let ports = ports.map(|port| format!("listens on {} ({port}){place}", port.address));
            let locks = locks.map(|lock| match lock.state {
                LockState::Exclusive => format!("holds the lock on {}", lock.path),
                LockState::Shared => format!("shares the lock on {}", lock.path),
                LockState::Waiting => format!("waits for the lock on {}", lock.path),
            });
            let holds: Vec<_> = ports.chain(locks).collect();
            (Some(process.pid()) == named || !holds.is_empty()).then_some((process, holds))
        };
        observation.processes.iter().filter_map(holder).collect()
    }

    fn nobody(&self, report: &Report) -> String {
        let who = if report.is_complete() { "no process" } else { "no process that can be seen" };
        match (self.port, &self.file) {
            (Some(port), _) => format!("{who} listens on port {port}"),
            (None, Some(file)) => format!("{who} has a lock on {}", file.display()),
            (None, None) if self.container.is_some() => format!("{who} is in that container"),
            (None, None) => format!("{who} has that PID"),
        }
    }

    /// Says why a holder may exist although none was found.
    fn unseen(&self, observation: &Observation, is_pid_file: bool) -> Option<Unchecked> {
        let hidden = || {
            let who = observation.host.platform.superuser();
            format!("it is taken, by a process that cannot be seen from here; run as {who}")
        };
        let reason = match (self.port, &self.file) {
            (None, None) => None,
            _ if self.source.from.is_some() => {
                Some("a snapshot has the open files of the agent's processes only".to_owned())
            }
            _ if observation.processes.is_empty() => None,
            (Some(port), _) => os::is_port_taken(port).then(hidden),
            (None, Some(file)) => match os::is_locked(file) {
                Some(is_locked) => is_locked.then(hidden),
                // Its content is the answer that was asked for.
                None if is_pid_file => None,
                None => Some("this system does not show who has a file locked".to_owned()),
            },
        };
        Some(Unchecked::gap("the holder", reason?))
    }
}

/// A process, and what it holds of the subject.
type Holder<'a> = (Explanation<'a>, Vec<String>);

fn as_json(observation: &Observation, (explanation, holds): &Holder) -> Value {
    let Explanation { process, role, run, summary, reasons, findings } = explanation;
    let task = run.and_then(|run| run.task.as_ref());
    let mut value = processes::json(observation, process, run.map(|run| &run.id));
    value["role"] = json!(role);
    value["alloc_id"] = json!(task.map(|task| &task.alloc));
    value["task"] = json!(task.map(|task| &task.name));
    value["container"] =
        json!(run.and_then(|it| it.container.as_ref()).map(processes::container_json));
    value["summary"] = json!(format!("pid {} {summary}", process.pid()));
    value["holds"] = json!(holds);
    value["evidence"] = json!(reasons);
    value["next"] = json!(findings.first().map(|finding| &finding.next));
    value
}

fn as_text(observation: &Observation, (explanation, holds): &Holder) -> Text {
    let (Explanation { process, summary, reasons, .. }, host) = (explanation, &observation.host);
    let (user, age) = (host.user_name(process.user), span(host.since(process.started())));
    let mut lines = vec![
        format!("pid {} {summary}", process.pid()),
        format!("  {}", shorten(&process.command_line(), 200)),
        format!("  user {user}, {}, {age} old", process.state),
    ];
    lines.extend(holds.iter().map(|it| format!("  {it}")));
    if holds.is_empty() && !process.ports().is_empty() {
        lines.push(format!("  listens on {}", list(process.ports())));
    }
    lines.extend(reasons.iter().map(|reason| format!("  - {reason}")));
    Text::lines(lines)
}
