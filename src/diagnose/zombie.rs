//! A process of a run that does not collect its ended children.

use super::draft::pids;
use crate::attribute::Analysis;
use crate::model::text::count;
use crate::model::{Code, Finding, Severity};

pub(super) fn check(analysis: &Analysis) -> Vec<Finding> {
    let members =
        analysis.attribution.runs.iter().flat_map(|run| run.pids().map(move |pid| (run, pid)));
    let findings = members.filter_map(|(run, parent)| {
        let zombies: Vec<_> =
            analysis.tree().children(parent).filter(|child| !child.is_alive()).collect();
        // A busy parent always has some zombie. Only the same one in both observations is a fault.
        let oldest = zombies.iter().min_by_key(|zombie| (zombie.started(), zombie.pid()))?;
        let summary = format!(
            "pid {parent} of {} has {}",
            analysis.name(run),
            count(zombies.len(), "zombie")
        );
        let finding =
            Finding::new(Code::Zombie, Severity::Warning, &oldest.identity.to_string(), summary)
                .about_run(analysis, run)
                .with_pids([parent])
                .aged(analysis.age(oldest.pid()))
                .seen([
                    format!(
                        "ended and not collected: {}",
                        pids(zombies.iter().map(|zombie| zombie.pid()))
                    ),
                    "no signal removes a zombie; they go when their parent does".to_owned(),
                ])
                .caused_by(format!("{} does not wait for its children", analysis.describe(parent)))
                .then(&["explain", "--pid", &parent.to_string()]);
        Some(finding)
    });
    findings.collect()
}
