//! Processes of a run that is over or has lost its executor.

use super::draft::pids;
use crate::attribute::{Analysis, Supervision};
use crate::model::{Code, Finding};

pub fn check(analysis: &Analysis) -> Vec<Finding> {
    let orphans = analysis.attribution.runs.iter().filter(|run| run.is_orphan());
    orphans
        .map(|run| {
            let (name, pids) = (analysis.name(run), pids(run.pids()));
            let (summary, cause) = match run.supervision {
                Supervision::Lost => {
                    (format!("{name} runs without an executor: {pids}"), "its executor died")
                }
                _ => (
                    format!("an earlier run of {name} left {pids} behind"),
                    "the run ended, and its detached processes were not stopped",
                ),
            };
            Finding::of_run(Code::Orphan, analysis, run, summary)
                .seen(analysis.links(&run.members))
                .seen([analysis.agents_view(run)])
                .caused_by(cause)
        })
        .collect()
}
