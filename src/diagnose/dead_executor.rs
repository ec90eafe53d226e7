//! A run whose executor is gone or frozen.

use super::Case;
use crate::attribute::{Run, Supervision};
use crate::model::{Code, Finding, Pid, Platform, RunStanding};

pub fn check(case: &Case) -> Vec<Finding> {
    let finding = |run| match (run as &Run).supervision {
        Supervision::Lost => Some(gone(case, run)),
        Supervision::Frozen => Some(frozen(case, run, run.executor?)),
        _ => None,
    };
    case.attribution.runs.iter().filter_map(finding).collect()
}

fn gone<'a>(case: &Case<'a>, run: &'a Run) -> Finding {
    let summary = format!("the executor of {} is gone", case.name(run));
    let proof = match run.lost_executor {
        Some(pid) if !case.look.host.platform.is_linux() => {
            format!("the parent of its main process, pid {pid}, has ended")
        }
        Some(pid) => format!("the run is in session {pid}, whose leader, its executor, has ended"),
        None => "the run's main process is alive, and no executor is".to_owned(),
    };
    let finding = Finding::of_run(Code::DeadExecutor, case, run, summary).seen([proof]);
    let id = finding.id.clone();
    let finding = finding.caused_by("its executor died");
    match run.standing {
        Some(RunStanding::Held) => finding.then(&["adopt", id.as_str()]),
        _ => finding,
    }
}

fn frozen<'a>(case: &Case<'a>, run: &'a Run, executor: Pid) -> Finding {
    let summary = format!("the executor of {}, pid {executor}, is frozen", case.name(run));
    let resume = match case.look.host.platform {
        Platform::Linux => format!("kill -CONT {executor}"),
        Platform::Windows => format!("resume pid {executor} in Resource Monitor"),
    };
    Finding::of_run(Code::DeadExecutor, case, run, summary)
        .with_pids(std::iter::once(executor).chain(run.pids()))
        .seen([
            "the agent can neither stop nor restart the task, and will not see it exit".to_owned(),
            format!("to keep the run, let its executor go on: {resume}"),
            case.agents_view(run),
        ])
        .caused_by("a signal or a debugger stopped its executor")
}
