//! `opsctl explain`

use std::path::PathBuf;

use clap::ArgGroup;

use opsctl::diagnose::{Explanation, Report, Verdict, explain};
use opsctl::model::text::{list, printable, shorten, span};
use opsctl::model::{FindingId, LockState, Observation, Pid, Process, Unchecked};
use opsctl::os;
use opsctl::survey::Depth;
use serde_json::{Value, json};

use super::document::Document;
use super::source::Source;
use super::{CommandResult, Context, Exit, Failure, findings, processes};

/// Say who owns a process, port or file lock, how that is known, and what to do
///
/// Exits 1 or 2 if there is a warning or a critical finding about it.
#[derive(clap::Args)]
#[command(group = ArgGroup::new("subject").required(true).args(["pid", "port", "file"]))]
pub(super) struct Args {
    /// A process
    #[arg(long, value_name = "N")]
    pid: Option<Pid>,

    /// The process that listens on this TCP or UDP port
    #[arg(long, value_name = "N")]
    port: Option<u16>,

    /// The processes that hold, or wait for, a lock on this file
    #[arg(long, value_name = "PATH")]
    file: Option<PathBuf>,

    #[command(flatten)]
    source: Source,
}

pub(super) fn run(args: Args, context: &Context) -> CommandResult {
    let mut report = args.source.survey(context, Depth::Everyone)?;
    let observation = &*report.analysis.observation;
    let holders = args.holders(observation);
    report.unchecked.extend(args.unseen(observation, &holders));

    let explained: Vec<_> =
        holders.into_iter().map(|(it, holds)| (explain(&report, it), holds)).collect();
    let about =
        || explained.iter().flat_map(|(explanation, _)| explanation.findings.iter().copied());
    let verdict = Verdict::of(report.is_complete(), about());
    let absent = args.pid.filter(|_| explained.is_empty() && report.is_complete());
    if let Some(pid) = absent {
        return Err(Failure::usage(
            format!("there is no process {pid}"),
            "it may have ended; threads are not listed",
        ));
    }

    if context.console.json {
        let findings: Vec<_> =
            report.findings.iter().filter(|it| about().any(|about| about.id == it.id)).collect();
        let holders: Value =
            explained.iter().map(|(it, holds)| as_json(observation, it, holds)).collect();
        context.console.document(&Document::new(
            &report,
            json!({ "processes": holders, "findings": findings }),
        ));
    } else {
        context.console.say(as_text(&args, observation, &report, &explained, context));
        report.error.iter().for_each(|problem| context.console.problem(problem));
    }
    Ok(Exit::from(verdict))
}

impl Args {
    /// Each with what it holds of the subject.
    fn holders<'a>(&self, observation: &'a Observation) -> Vec<(&'a Process, Vec<String>)> {
        // A deleted file cannot be resolved, but can still be locked.
        let file = self
            .file
            .as_ref()
            .and_then(|it| it.canonicalize().or_else(|_| std::path::absolute(it)).ok());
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
            let holds: Vec<_> = (ports
                .map(|port| format!("listens on {} ({port}){place}", port.address)))
            .chain(locks.map(|lock| match lock.state {
                LockState::Exclusive => format!("holds the lock on {}", lock.path),
                LockState::Shared => format!("shares the lock on {}", lock.path),
                LockState::Waiting => format!("waits for the lock on {}", lock.path),
            }))
            .collect();
            (Some(process.pid()) == self.pid || !holds.is_empty()).then_some((process, holds))
        };
        observation.processes.iter().filter_map(holder).collect()
    }

    /// Says why a holder may exist although none was found.
    fn unseen(
        &self,
        observation: &Observation,
        holders: &[(&Process, Vec<String>)],
    ) -> Option<Unchecked> {
        let hidden = || {
            let who = observation.host.platform.superuser();
            format!("it is taken, by a process that cannot be seen from here; run as {who}")
        };
        let reason = match (self.port, &self.file) {
            _ if !holders.is_empty() => None,
            (None, None) => None,
            _ if self.source.from.is_some() => {
                Some("a snapshot has the open files of the agent's processes only".to_owned())
            }
            _ if observation.processes.is_empty() => None,
            (Some(port), _) => os::is_port_taken(port).then(hidden),
            (None, Some(file)) => match os::is_locked(file) {
                Some(is_locked) => is_locked.then(hidden),
                None => Some("this system does not show who has a file locked".to_owned()),
            },
        };
        Some(Unchecked::gap("the holder", reason?))
    }
}

fn as_json(observation: &Observation, explanation: &Explanation, holds: &[String]) -> Value {
    let Explanation { process, role, run, summary, reasons, findings } = explanation;
    let task = run.and_then(|run| run.task.as_ref());
    let mut value = processes::json(observation, process, run.map(|run| &run.id));
    let more = [
        ("role", json!(role)),
        ("alloc_id", json!(task.map(|task| &task.alloc))),
        ("task", json!(task.map(|task| &task.name))),
        ("summary", json!(format!("pid {} {summary}", process.pid()))),
        ("holds", json!(holds)),
        ("evidence", json!(reasons)),
        ("next", json!(findings.first().map(|finding| &finding.next))),
    ];
    for (key, entry) in more {
        value[key] = entry;
    }
    value
}

fn as_text(
    args: &Args,
    observation: &Observation,
    report: &Report,
    explained: &[(Explanation, Vec<String>)],
    context: &Context,
) -> String {
    let mut blocks = vec![printable(&report.agent.to_string()).into_owned()];
    for (Explanation { process, summary, reasons, .. }, holds) in explained {
        let (user, age) = (
            observation.host.user_name(process.user),
            span(observation.host.since(process.started())),
        );
        let mut lines = vec![
            format!("pid {} {summary}", process.pid()),
            format!("  {}", shorten(&process.command_line(), 200)),
            format!("  user {user}, {}, {age} old", process.state),
        ];
        let ports =
            Some(list(process.ports())).filter(|ports| holds.is_empty() && !ports.is_empty());
        lines.extend(
            holds
                .iter()
                .cloned()
                .chain(ports.map(|ports| format!("listens on {ports}")))
                .map(|it| format!("  {it}")),
        );
        lines.extend(reasons.iter().map(|reason| format!("  - {reason}")));
        blocks.push(lines.iter().map(|line| printable(line)).collect::<Vec<_>>().join("\n"));
    }
    if explained.is_empty() {
        let subject = args.port.map(|port| format!("listens on port {port}"));
        let subject =
            subject.or_else(|| Some(format!("has a lock on {}", args.file.as_ref()?.display())));
        let nobody =
            if report.is_complete() { "no process" } else { "no process that can be seen" };
        blocks.push(
            printable(&format!(
                "{nobody} {}",
                subject.unwrap_or_else(|| "has that PID".to_owned())
            ))
            .into_owned(),
        );
    }
    let concerns = |id: &FindingId| {
        explained.iter().any(|(it, _)| it.findings.iter().any(|finding| finding.id == *id))
    };
    let incidents =
        report.incidents().filter(|it| it.findings.iter().any(|finding| concerns(&finding.id)));
    blocks.extend(incidents.map(|incident| findings::incident(context, incident)));
    let gaps = report
        .unchecked
        .iter()
        .zip(findings::unchecked(context, report))
        .filter(|(it, _)| it.in_scope);
    blocks.extend(gaps.map(|(_, line)| line));
    blocks.join("\n\n")
}
