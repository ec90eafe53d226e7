//! A supervised run whose output does not reach its log.
//!
//! The task writes to a pipe or a spool. A collector reads that and writes the log files: on Nomad
//! the task's logmon, and under the embedded agent or our driver the run's executor. Each link is
//! checked. A container has one more: its shim, or a docker_logger, writes its output to the pipe.

use std::collections::BTreeSet;

use super::frozen;
use crate::attribute::reading::is_task_output;
use crate::attribute::{Analysis, Containerised, Run, Supervision};
use crate::model::{Allocation, Code, Finding, Process, Severity, TaskRef, TaskState};

const DELETED: &str = " (deleted)";

enum Break<'a> {
    NoCollector,
    /// The name of the helper that should write a container's output to the pipe.
    NoWriter(&'static str),
    Frozen(&'a Process),
    NotReading(&'a Process),
    NoLog(&'a Process),
    DeletedLog(&'a str),
}

pub(super) fn check(analysis: &Analysis) -> Vec<Finding> {
    let runs =
        analysis.attribution.runs.iter().filter(|run| run.supervision == Supervision::Supervised);
    let findings = runs.filter(|_| analysis.observation.is_local()).filter_map(|run| {
        let allocation = analysis.allocation_of(run).filter(|it| it.is_wanted())?;
        let task = run.task.as_ref()?;
        let outputs = match &run.container {
            None => {
                analysis.processes(run).flat_map(|it| &it.outputs).map(|it| &*it.path).collect()
            }
            Some(container) => match writer_files(analysis, run, container)? {
                Ok(files) => files,
                Err(broken) => return Some(finding(analysis, run, allocation, &broken, false)),
            },
        };
        let is_its = |path: &&str| path.contains(task.alloc.as_str()) && is_task_output(path);
        let outputs: BTreeSet<_> = outputs.into_iter().filter(is_its).collect();
        let collectors = collectors(analysis, run, task)?;
        let broken = outputs.iter().find_map(|output| {
            // One working collector is enough, as beside a logmon that an earlier agent has left.
            let mut breaks = collectors.iter().map(|it| find_break(it, output, &task.name));
            breaks.try_fold(Break::NoCollector, |_, next| next)
        })?;
        let is_folder_gone = outputs.iter().any(|it| it.ends_with(DELETED));
        Some(finding(analysis, run, allocation, &broken, is_folder_gone))
    });
    findings.collect()
}

/// The files that the helper which writes a container's output has open. `None`: none has to.
fn writer_files<'a>(
    analysis: &'a Analysis,
    run: &Run,
    container: &Containerised,
) -> Option<Result<Vec<&'a str>, Break<'a>>> {
    let (task, settings) =
        (run.task.as_ref()?, analysis.observation.engine_settings(container.engine)?);
    let status = analysis.status(task).filter(|it| it.state == TaskState::Running)?;
    // While the engine is away nothing gets its output, and `engine-down` says so.
    if status.discards_logs
        || !settings.collects_logs
        || container.listed.is_none()
        || run.main.is_none()
    {
        return None;
    }
    let loggers = analysis.attribution.logmons.iter().filter(|it| it.is_docker_logger);
    let logger = loggers.filter(|it| it.task.as_ref() == Some(task)).max_by_key(|it| it.connected);
    let (name, writer) = match container.engine.has_loggers() {
        true => ("docker_logger", logger.map(|it| it.pid)),
        false => ("conmon", container.shim),
    };
    Some(match writer.and_then(|pid| analysis.process(pid)) {
        None => Err(Break::NoWriter(name)),
        Some(writer) if writer.is_frozen() => Err(Break::Frozen(writer)),
        Some(writer) => {
            Ok(writer.holdings.as_ref()?.task_files.iter().map(String::as_str).collect())
        }
    })
}

/// `None`: their open files are not known.
fn collectors<'a>(analysis: &'a Analysis, run: &Run, task: &TaskRef) -> Option<Vec<&'a Process>> {
    if analysis.logs_through_executor(run) {
        let executor = analysis.process(run.executor?)?;
        return executor
            .holdings
            .as_ref()
            .filter(|it| !it.task_files.is_empty())
            .map(|_| vec![executor]);
    }
    let logmons = analysis.attribution.logmons.iter().filter(|it| !it.is_docker_logger);
    let mut logmons: Vec<_> = logmons.filter(|it| it.task.as_ref() == Some(task)).collect();
    // The break of the last one is reported.
    logmons.sort_by_key(|it| it.connected);
    Some(logmons.iter().filter_map(|it| analysis.process(it.pid)).collect())
}

fn find_break<'a>(collector: &'a Process, output: &str, task: &str) -> Option<Break<'a>> {
    let files = &collector.holdings.as_ref()?.task_files;
    let name = output.trim_end_matches(DELETED).trim_end_matches(".fifo");
    let stream = if name.ends_with("stderr") { "stderr" } else { "stdout" };
    let log = format!("/alloc/logs/{task}.{stream}.");
    let logs = || files.iter().filter(|path| path.contains(&log));
    if collector.is_frozen() {
        Some(Break::Frozen(collector))
    } else if !files.iter().any(|path| path == output) {
        Some(Break::NotReading(collector))
    } else if logs().any(|path| !path.ends_with(DELETED)) {
        None
    } else {
        Some(
            logs().next().map_or(Break::NoLog(collector), |it| {
                Break::DeletedLog(it.trim_end_matches(DELETED))
            }),
        )
    }
}

fn finding<'a>(
    analysis: &'a Analysis,
    run: &'a Run,
    allocation: &Allocation,
    broken: &Break,
    is_folder_gone: bool,
) -> Finding {
    let summary = format!("the output of {} does not reach its log", analysis.name(run));
    let finding = Finding::new(Code::LogBroken, Severity::Warning, run.id.as_str(), summary)
        .about_run(analysis, run);
    let (cause, effect) = match *broken {
        Break::Frozen(logmon) => {
            let finding = finding
                .with_pids([logmon.pid()].into_iter().chain(run.pids()))
                .seen([frozen::state(analysis, logmon)])
                .seen(
                    run.container
                        .is_none()
                        .then(|| "the task blocks as soon as its pipe is full".to_owned()),
                )
                .seen(logmon.frozen_by().is_none().then(|| frozen::resume(analysis, logmon)));
            return frozen::with_cause(finding, logmon).then_explain(logmon.pid());
        }
        Break::NoWriter(name) => (format!("its {name} is gone"), "Nomad gets none of its output"),
        Break::NoCollector if run.container.is_some() => {
            ("its logmon is gone".to_owned(), "Nomad gets none of its output")
        }
        Break::NoCollector => {
            ("its logmon is gone".to_owned(), "the task dies of SIGPIPE at its next write")
        }
        Break::NotReading(it) => (
            format!("pid {}, which collects its logs, has stopped reading them", it.pid()),
            "the disk may have been full, or the log's folder deleted",
        ),
        Break::NoLog(it) => (
            format!("pid {}, which collects its logs, has no log file open", it.pid()),
            "the disk may have been full, or the log's folder deleted",
        ),
        Break::DeletedLog(path) => {
            (format!("{path} has been deleted"), "what the task writes is lost")
        }
    };
    let finding = finding.caused_by(cause).seen([effect.to_owned()]);
    // A restart opens the logs anew, but only a new allocation gets a new folder.
    match run.task.as_ref().filter(|_| !is_folder_gone) {
        Some(task) => finding.then_restart(task),
        None => finding.then_replace(allocation),
    }
}
