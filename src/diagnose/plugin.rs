//! The plugin of opsctl's task driver. Nomad replaces one that dies, but takes a frozen one for healthy.

use super::frozen;
use crate::attribute::{Analysis, Plugin, Run};
use crate::model::text::count;
use crate::model::{Code, DriverRun, Finding, Process, ProcessState, Severity, Unchecked};

pub(super) fn check(analysis: &Analysis) -> Vec<Finding> {
    let finding = |plugin: &Plugin| {
        let process = analysis.process(plugin.pid).filter(|it| it.is_frozen())?;
        let Plugin { name, pid, .. } = *plugin;
        let runs = analysis.attribution.runs.iter().filter(|run| run.driver == Some(name));
        let runs = count(runs.count(), "run");
        let summary = format!("the plugin of the {name} driver, pid {pid}, is frozen");
        let subject = process.identity.to_string();
        let finding = Finding::new(Code::Frozen, Severity::Critical, &subject, summary)
            .with_pids([pid])
            .seen([
                frozen::state(analysis, process),
                format!("it has {runs}; the agent can start, stop and signal none of its tasks"),
            ])
            .seen((process.state == ProcessState::Stopped).then(|| {
                let resume = frozen::resume(analysis, process);
                format!("{resume}; or kill it: the agent starts another, and the tasks run on")
            }))
            .then_explain(pid);
        Some(frozen::with_cause(finding, process))
    };
    analysis.attribution.plugins.iter().filter_map(finding).collect()
}

/// The plugin that serves this run, if it is frozen.
pub(super) fn frozen_for<'a>(analysis: &'a Analysis, run: &Run) -> Option<&'a Process> {
    analysis.process(analysis.attribution.plugin_of(run)?.pid).filter(|it| it.is_frozen())
}

/// Only a plugin knows which runs its agent has forgotten, and it says so in its file.
pub(super) fn silent(analysis: &Analysis) -> impl Iterator<Item = Unchecked> {
    let Analysis { observation, attribution, .. } = analysis;
    let readable = observation.drivers.iter().filter_map(|it| Some((it, it.runs.as_ref()?)));
    readable.filter_map(|(folder, runs)| {
        let mut live = runs.iter().filter_map(|it| attribution.run(&it.record.id));
        let plugin = attribution.plugin_of(live.next()?)?;
        let is_pending =
            |run: &DriverRun| run.is_unclaimed && attribution.run(&run.record.id).is_some();
        let reason = if plugin.folder.as_ref() != Some(&folder.path) {
            format!("has not written plugin.{}.json there; the agent's log says why", folder.name)
        } else if runs.iter().any(is_pending) {
            "has just started, and the agent has not asked about them all; try again in ten seconds"
                .to_owned()
        } else {
            return None;
        };
        let what = format!("whether the agent knows the runs in {}", folder.path);
        Some(Unchecked::gap(what, format!("its plugin, pid {}, {reason}", plugin.pid)))
    })
}
