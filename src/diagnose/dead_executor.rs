//! A run whose executor is gone or frozen. A container's shim counts as its executor.

use super::death::EXECUTOR_DIED;
use super::{frozen, plugin};
use crate::attribute::{Analysis, Run, Supervision};
use crate::model::{AgentKind, Code, Finding, Process, ProcessState, RunStanding, Severity};

pub(super) fn check(analysis: &Analysis) -> Vec<Finding> {
    let finding = |run: &Run| match run.supervision {
        Supervision::Orphaned if run.container.is_none() => Some(gone(analysis, run)),
        Supervision::Frozen => Some(frozen(analysis, run, analysis.process(run.parent()?)?)),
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
        Some(pid) => format!("its executor, pid {pid}, which led its session, has exited"),
        None => "the run's main process is alive, and no executor is".to_owned(),
    };
    let finding = Finding::of_run(Code::DeadExecutor, analysis, run, summary).seen([proof]);
    let id = finding.id.clone();
    let finding = finding.caused_by(EXECUTOR_DIED);
    match run.standing {
        Some(RunStanding::Held) => finding.then(&["adopt", id.as_str()]),
        _ if analysis.awaits_adoption(run) => not_yet_adopted(analysis, run, finding),
        _ => finding.seen(lasting_cure(analysis, run)),
    }
}

/// Reaping would end a task that is about to be supervised again.
fn not_yet_adopted(analysis: &Analysis, run: &Run, finding: Finding) -> Finding {
    let advice = match plugin::frozen_for(analysis, run) {
        Some(plugin) => format!("let the frozen plugin, pid {}, go on", plugin.pid()),
        None if analysis.observation.agent.is_none() => "start the agent again".to_owned(),
        None => "mend what the task's events say keeps an executor from starting".to_owned(),
    };
    finding
        .seen([format!("{advice}: the driver then adopts the task, which keeps its processes")])
        .then_explain(run.main.unwrap_or_default())
}

fn lasting_cure(analysis: &Analysis, run: &Run) -> Option<String> {
    let (observation, task) = (&analysis.observation, analysis.status(run.task.as_ref()?)?);
    let applies = observation.kind() == Some(AgentKind::Nomad)
        && observation.host.platform.is_linux()
        && task.driver == "raw_exec"
        && !observation.has_our_driver(task);
    let cure = "to prevent this, run the task on opsctl's driver, which replaces a dead executor: \
                see `opsctl driver install --help`";
    applies.then(|| cure.to_owned())
}

fn frozen<'a>(analysis: &'a Analysis, run: &'a Run, executor: &Process) -> Finding {
    let pid = executor.pid();
    let part = if run.container.is_some() { "shim" } else { "executor" };
    let summary = format!("the {part} of {}, pid {pid}, is frozen", analysis.name(run));
    let finding = Finding::of_run(Code::DeadExecutor, analysis, run, summary)
        .with_pids(std::iter::once(pid).chain(run.pids()))
        .seen([
            "the agent can neither stop nor restart the task, and will not see it exit".to_owned()
        ])
        .seen((executor.state == ProcessState::Stopped).then(|| frozen::resume(analysis, executor)))
        .seen([analysis.agents_view(run)]);
    // Nomad 1.6 keeps the executor in its task's cgroup. If that freezes a stop, nothing is down.
    let is_in_stop = executor.frozen_by().is_some()
        && analysis.allocation_of(run).is_some_and(|it| !it.is_wanted());
    let severity = if is_in_stop { Severity::Warning } else { Severity::Critical };
    Finding { severity, ..frozen::with_cause(finding, executor) }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::stage::Stage;

    #[test]
    fn the_driver_is_advised_only_for_a_task_that_it_could_run() {
        for (driver, is_advised) in [("raw_exec", true), ("qemu", false)] {
            let mut stage = Stage::new();
            stage.run(100);
            stage.log(101, 1);
            stage.kill(100);
            stage.allocation().tasks[0].driver = driver.into();
            let evidence = check(&Analysis::new(stage.0))[0].evidence.concat();
            assert_eq!(evidence.contains("opsctl driver install"), is_advised, "{evidence}");
        }
    }
}
