//! A supervised run whose output does not reach its log.
//!
//! The task writes to a pipe or a spool. A collector reads that and writes the log files: on Nomad
//! the task's logmon, and on the embedded agent the run's executor. Each link is checked.

use std::collections::BTreeSet;

use super::frozen;
use crate::attribute::reading::is_task_output;
use crate::attribute::{Analysis, Run, Supervision, TaskRef};
use crate::model::{Allocation, Code, Finding, Process, Severity};

const DELETED: &str = " (deleted)";

enum Break<'a> {
    NoCollector,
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
        let outputs = analysis.processes(run).flat_map(|it| &it.outputs).map(|it| &*it.path);
        let outputs: BTreeSet<_> =
            outputs.filter(|it| it.contains(task.alloc.as_str()) && is_task_output(it)).collect();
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

/// `None`: their open files are not known.
fn collectors<'a>(analysis: &'a Analysis, run: &Run, task: &TaskRef) -> Option<Vec<&'a Process>> {
    if analysis.observation.kind()?.has_our_executors() {
        let executor = analysis.process(run.executor?)?;
        return executor
            .holdings
            .as_ref()
            .filter(|it| !it.task_files.is_empty())
            .map(|_| vec![executor]);
    }
    let mut logmons: Vec<_> =
        analysis.attribution.logmons.iter().filter(|it| it.task.as_ref() == Some(task)).collect();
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
                .seen(["the task blocks as soon as its pipe is full".to_owned()])
                .seen(logmon.frozen_by().is_none().then(|| frozen::resume(analysis, logmon)));
            return frozen::with_cause(finding, logmon).then_explain(logmon.pid());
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
        Some(task) => {
            finding.then(&["alloc", "restart", "--task", &task.name, allocation.id.as_str()])
        }
        None => finding.then_replace(allocation),
    }
}
