//! An executor, a logger or a pause container that serves nothing.

use crate::attribute::{Analysis, Logmon, PauseContainer, Supervision};
use crate::model::text::{size, span};
use crate::model::{Code, Finding, Pid, Severity, TaskRef, TaskState};

pub(super) fn check(analysis: &Analysis) -> Vec<Finding> {
    // While an agent is down, all its helpers are cut off from it.
    if !analysis.observation.is_local() {
        return Vec::new();
    }
    let executors =
        (analysis.attribution.runs.iter()).filter(|run| run.members.is_empty()).filter_map(|run| {
            let why = match run.supervision {
                Supervision::Unmanaged => "its task has ended, and the agent does not hold it",
                Supervision::Supervised if analysis.is_over(&run.task.as_ref()?.alloc) => {
                    "its allocation is over"
                }
                _ => return None,
            };
            let finding = leaked(analysis, "executor", run.executor?, run.task.as_ref(), why)?;
            Some(Finding { run: Some(run.id.clone()), ..finding })
        });
    let logmons = analysis.attribution.logmons.iter().filter_map(|logmon| {
        let why = why_idle(analysis, logmon)?;
        leaked(analysis, logmon.kind(), logmon.pid, logmon.task.as_ref(), why)
    });
    let pauses = analysis.attribution.pause_containers.iter().filter_map(|it| pause(analysis, it));
    let unproven = analysis.attribution.unproven_logmons.iter();
    let unproven = unproven.filter_map(|&pid| unproven_logmon(analysis, pid));
    executors.chain(logmons).chain(unproven).chain(pauses).collect()
}

fn unproven_logmon(analysis: &Analysis, pid: Pid) -> Option<Finding> {
    let why = "no agent is connected to it, and it has no log open";
    let advice = format!("nothing proves that this agent started it; to end it, run: kill {pid}");
    let finding = leaked(analysis, "logmon", pid, None, why)?;
    Some(finding.seen([advice]).then_explain(pid))
}

fn pause(analysis: &Analysis, pause: &PauseContainer) -> Option<Finding> {
    let PauseContainer { container, alloc, pids, is_proved } = pause;
    if !analysis.is_over(alloc) || analysis.needs_network(alloc, |_| false) {
        return None;
    }
    let summary = format!("the pause {container} serves nothing");
    let finding =
        Finding::new(Code::LeakedHelper, Severity::Warning, container.id.as_str(), summary)
            .with_pids(pids.iter().copied())
            .aged(analysis.age(*pids.first()?))
            .seen([
                "its allocation is over, and has no task left that needs its network".to_owned()
            ]);
    let finding = match analysis.allocation(alloc) {
        Some(allocation) => finding.about(allocation, None),
        None => Finding { alloc_id: Some(alloc.clone()), ..finding },
    };
    if *is_proved {
        return Some(finding.reaped());
    }
    let id = container.id.short();
    let advice = format!(
        "nothing proves that this agent started it; if no other client did, run: docker rm -f {id}"
    );
    Some(finding.seen([advice]).then(&["explain", "--container", id]))
}

fn why_idle(analysis: &Analysis, logmon: &Logmon) -> Option<&'static str> {
    let cut_off = (logmon.connected == Some(false)).then_some("the agent is not connected to it");
    let Some(task) = &logmon.task else { return cut_off };
    let is_successor = |it: &Logmon| {
        (&it.task, it.kind()) == (&logmon.task, logmon.kind()) && it.connected == Some(true)
    };
    let has_successor = cut_off.is_some() && analysis.attribution.logmons.iter().any(is_successor);
    // Without a reader, a process that writes to the log dies of SIGPIPE.
    let mut runs = analysis.attribution.runs_of(task);
    let has_writers =
        runs.any(|run| !run.members.is_empty() && !analysis.logs_through_executor(run));
    // A finished prestart task keeps its logmon, which a restarted agent does not connect to.
    let is_resting =
        analysis.allocation(&task.alloc).is_some_and(|it| !it.client_status.is_finished())
            && analysis.status(task).is_some_and(|status| status.state == TaskState::Dead);
    if (has_writers || is_resting) && !has_successor {
        return None;
    }
    cut_off.or(analysis.is_gone(&task.alloc).then_some("its allocation is gone"))
}

fn leaked(
    analysis: &Analysis,
    kind: &str,
    pid: Pid,
    task: Option<&TaskRef>,
    why: &str,
) -> Option<Finding> {
    let helper = analysis.process(pid)?;
    let of_task = task.map(|task| format!(" of {}", task.short())).unwrap_or_default();
    let summary = format!("the {kind}{of_task}, pid {pid}, serves nothing");
    let (age, memory) = (analysis.age(pid), size(helper.memory_bytes));
    let finding =
        Finding::new(Code::LeakedHelper, Severity::Warning, &helper.identity.to_string(), summary)
            .with_pids([pid])
            .aged(age)
            .seen([
                why.to_owned(),
                format!("pid {pid} is {} old and holds {memory} of memory", span(age)),
            ])
            .reaped();
    let finding = match task.and_then(|task| analysis.allocation(&task.alloc)) {
        Some(allocation) => finding.about(allocation, None),
        None => Finding { alloc_id: task.map(|task| task.alloc.clone()), ..finding },
    };
    Some(Finding { task: task.map(|task| task.name.clone()), ..finding })
}
