//! A task that the API reports as running, but that has no process.

use std::time::Duration;

use crate::attribute::{Analysis, Supervision, task_name};
use crate::model::job::RestartMode;
use crate::model::text::span;
use crate::model::{Allocation, Code, Finding, Severity, TaskRef, TaskState, TaskStatus};

/// A Nomad agent that has just started can take half a minute to report a change.
const REPORTS_LATE_FOR: Duration = Duration::from_secs(45);

pub(super) fn check(analysis: &Analysis) -> Vec<Finding> {
    let Some(agent) = analysis.observation.agent_process() else {
        return Vec::new();
    };
    let agent_age = analysis.observation.host.since(agent.started);
    let may_lag = analysis.observation.kind().is_some_and(|it| it.has_servers())
        && agent_age < REPORTS_LATE_FOR;
    analysis
        .wanted_tasks()
        .filter(|(allocation, task)| is_missing(analysis, allocation, task))
        .map(|(allocation, task)| {
            let mut runs = analysis.attribution.runs_of(&TaskRef::of(allocation, task));
            let idle = runs.rfind(|run| run.executor.is_some());
            // Nomad reports that a leader or a failed task has ended only once the others have too.
            let mut others = analysis.runs_in(allocation).filter(|it| it.main.is_some());
            let mut missing =
                allocation.tasks.iter().filter(|it| is_missing(analysis, allocation, it));
            let may_be_ending = idle.is_none()
                && missing.any(|it| may_end_its_allocation(allocation, it))
                && others.any(|it| !it.is_stray());
            let severity =
                if may_lag || may_be_ending { Severity::Warning } else { Severity::Critical };
            let subject = format!("{}/{}/{:?}", allocation.id, task.name, task.started);
            let name = task_name(&allocation.job, &task.name);
            let summary = format!("{name} is reported as running, but has no process");
            let finding = Finding::new(Code::MissingProcess, severity, &subject, summary)
                .about(allocation, Some(task))
                .seen([match idle.and_then(|run| run.executor) {
                    Some(executor) => format!("its executor, pid {executor}, has no child"),
                    None if task.engine().is_some() => "no container of it runs".to_owned(),
                    None => "it has no executor".to_owned(),
                }])
                .seen(may_lag.then(|| {
                    format!("the agent started {} ago and may yet catch up", span(agent_age))
                }))
                .seen(may_be_ending.then(|| {
                    "the agent may be stopping the allocation's other tasks, and report it then"
                        .to_owned()
                }))
                // A restart would answer 200 and start nothing: the agent has nothing to restart.
                .then_replace(allocation);
            let age_seconds =
                task.started.map(|started| analysis.observation.since(started).as_secs());
            Finding { run: idle.map(|run| run.id.clone()), age_seconds, ..finding }
        })
        .collect()
}

fn is_missing(analysis: &Analysis, allocation: &Allocation, task: &TaskStatus) -> bool {
    let (attribution, name) = (&analysis.attribution, TaskRef::of(allocation, task));
    let mut runs = attribution.runs_of(&name);
    task.state == TaskState::Running
        && analysis.observation.can_check(task)
        && !attribution.disputed_tasks.contains(&name)
        && runs.all(|run| run.supervision == Supervision::LeftOver || run.members.is_empty())
}

fn may_end_its_allocation(allocation: &Allocation, task: &TaskStatus) -> bool {
    let may_be_out_of_restarts = (task.restart.as_ref())
        .is_none_or(|it| it.mode == RestartMode::Fail && task.restarts >= it.attempts.into());
    task.is_leader || may_be_out_of_restarts || !allocation.is_long_running()
}
