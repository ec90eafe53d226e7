//! Detached processes that an orphaned run or a healthy one could have started.

use super::Case;
use super::draft::pids;
use crate::model::{Code, Finding, Severity};

pub fn check(case: &Case) -> Vec<Finding> {
    let findings = case.attribution.ambiguous.iter().filter_map(|family| {
        let orphaned = case.attribution.run(&family.orphaned)?;
        let oldest = case.tree.get(family.members.first()?.pid)?;
        let members = || family.members.iter().map(|member| member.pid);
        let summary =
            format!("either run of {} may have started {}", case.name(orphaned), pids(members()));
        let finding =
            Finding::new(Code::Ambiguous, Severity::Warning, &oldest.identity.to_string(), summary)
                .about_run(case, orphaned)
                .with_pids(members())
                .aged(case.age(oldest.pid()))
                .seen(case.links(&family.members))
                .seen([format!(
                    "it is younger than both the orphaned run {} and the healthy run {}; only \
                 `reap --pid` ends it",
                    family.orphaned, family.healthy
                )])
                .then(&["explain", "--pid", &oldest.pid().to_string()]);
        Some(finding)
    });
    findings.collect()
}
