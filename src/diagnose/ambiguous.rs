//! Detached processes that an orphaned run or a healthy one could have started.

use super::draft::pids;
use crate::attribute::Analysis;
use crate::model::{Code, Finding, Severity};

pub(super) fn check(analysis: &Analysis) -> Vec<Finding> {
    let findings = analysis.attribution.ambiguous.iter().filter_map(|family| {
        let run = analysis.attribution.run(family.orphaned.as_ref().unwrap_or(&family.healthy))?;
        let oldest = analysis.process(family.members.first()?.pid)?;
        let members = || family.members.iter().map(|member| member.pid);
        let summary =
            format!("either run of {} may have started {}", analysis.name(run), pids(members()));
        let finding =
            Finding::new(Code::Ambiguous, Severity::Warning, &oldest.identity.to_string(), summary)
                .about_run(analysis, run)
                .with_pids(members())
                .aged(analysis.age(oldest.pid()))
                .seen(analysis.links(&family.members))
                .seen([format!(
                    "it may come from {} or from the healthy run {}; only \
                 `reap --pid` ends it",
                    family.earlier_run(),
                    family.healthy
                )])
                .then_explain(oldest.pid());
        Some(finding)
    });
    findings.collect()
}
