//! A process of a run that does not collect its ended children.

use std::time::Duration;

use super::draft::pids;
use crate::attribute::Analysis;
use crate::model::text::count;
use crate::model::{Code, Finding, Process, Severity};

/// This many are a leak, however slowly they came.
const MANY: usize = 10;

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
        let finding = Finding::new(
            Code::Zombie,
            severity(analysis, &zombies),
            &oldest.identity.to_string(),
            summary,
        )
        .about_run(analysis, run)
        .with_pids([parent])
        .aged(analysis.age(oldest.pid()))
        .seen([
            format!("ended and not collected: {}", pids(zombies.iter().map(|zombie| zombie.pid()))),
            "no signal removes a zombie; they go when their parent does".to_owned(),
        ])
        .caused_by(format!("{} does not wait for its children", analysis.describe(parent)))
        .then_explain(parent);
        Some(finding)
    });
    findings.collect()
}

/// A few zombies cost nothing. They are a warning if they multiply: they have come one after
/// another, and the next one is not yet overdue.
fn severity(analysis: &Analysis, zombies: &[&Process]) -> Severity {
    let ages = || zombies.iter().map(|zombie| analysis.age(zombie.pid()));
    let (newest, oldest) = (ages().min().unwrap_or_default(), ages().max().unwrap_or_default());
    let interval = (oldest - newest) / zombies.len().saturating_sub(1).clamp(1, MANY) as u32;
    let multiplies =
        zombies.len() >= 3 && oldest - newest > Duration::from_secs(1) && newest < interval * 3;
    if multiplies || zombies.len() >= MANY { Severity::Warning } else { Severity::Info }
}
