//! A run whose executor is gone or frozen.

use crate::attribute::{Analysis, Run, Supervision};
use crate::model::{Code, Finding, Pid, Platform, RunStanding};

pub(super) fn check(analysis: &Analysis) -> Vec<Finding> {
    let finding = |run| match (run as &Run).supervision {
        Supervision::Orphaned => Some(gone(analysis, run)),
        Supervision::Frozen => Some(frozen(analysis, run, run.executor?)),
        _ => None,
    };
    analysis.attribution.runs.iter().filter_map(finding).collect()
}

fn gone<'a>(analysis: &'a Analysis, run: &'a Run) -> Finding {
    let summary = format!("the executor of {} is gone", analysis.name(run));
    let proof = match run.lost_executor {
        Some(pid) if !analysis.observation.host.platform.is_linux() => {
            format!("the parent of its main process, pid {pid}, has ended")
        }
        Some(pid) => format!("the run is in session {pid}, whose leader, its executor, has ended"),
        None => "the run's main process is alive, and no executor is".to_owned(),
    };
    let finding = Finding::of_run(Code::DeadExecutor, analysis, run, summary).seen([proof]);
    let id = finding.id.clone();
    let finding = finding.caused_by("its executor died");
    match run.standing {
        Some(RunStanding::Held) => finding.then(&["adopt", id.as_str()]),
        _ => finding,
    }
}

fn frozen<'a>(analysis: &'a Analysis, run: &'a Run, executor: Pid) -> Finding {
    let summary = format!("the executor of {}, pid {executor}, is frozen", analysis.name(run));
    let resume = match analysis.observation.host.platform {
        Platform::Linux => format!("kill -CONT {executor}"),
        Platform::Windows => format!("resume pid {executor} in Resource Monitor"),
    };
    Finding::of_run(Code::DeadExecutor, analysis, run, summary)
        .with_pids(std::iter::once(executor).chain(run.pids()))
        .seen([
            "the agent can neither stop nor restart the task, and will not see it exit".to_owned(),
            format!("to keep the run, let its executor go on: {resume}"),
            analysis.agents_view(run),
        ])
        .caused_by("a signal or a debugger stopped its executor")
}
