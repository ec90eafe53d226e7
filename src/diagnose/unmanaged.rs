//! A run with a live executor, or a container, that the agent no longer holds.

use super::collector;
use super::draft::pids;
use crate::attribute::{Analysis, Run, Supervision, Wanted};
use crate::model::{Code, Finding};

pub(super) fn check(analysis: &Analysis) -> Vec<Finding> {
    (analysis.attribution.runs.iter())
        .filter(|run| run.supervision == Supervision::Unmanaged && !run.members.is_empty())
        .map(|run| {
            let summary = format!(
                "{} runs, but the agent has let go of it: {}",
                analysis.name(run),
                pids(run.pids())
            );
            Finding::of_run(Code::Unmanaged, analysis, run, summary)
                .with_pids(run.executor.into_iter().chain(run.pids()))
                .seen([
                    format!("the agent is up, yet {}", run.unmanaged_because.unwrap_or_default()),
                    "the agent will not stop the task, nor notice when it exits".to_owned(),
                    analysis.agents_view(run),
                ])
                .seen(run.container.as_ref().map(|container| format!("it runs in {container}")))
                .seen(collector::outlook(analysis, run))
                .seen(way_back(analysis, run))
                .caused_by("the agent restarted without its state, or could not reattach")
        })
        .collect()
}

/// Our driver binds a repeated start to the run that exists.
fn way_back(analysis: &Analysis, run: &Run) -> Option<String> {
    let name = run.driver.filter(|_| analysis.wanted(run) == Wanted::Still)?;
    let step = match analysis.attribution.plugin_of(run) {
        Some(_) => "restart the agent".to_owned(),
        None => format!("put the {name} driver back in plugin_dir, and restart the agent"),
    };
    Some(format!("to keep the task instead, {step}: it then takes the same processes back"))
}
