//! Adds to a finding what is known of the death behind it.

use crate::attribute::Analysis;
use crate::model::{Code, Death, Finding};

pub(super) const EXECUTOR_DIED: &str = "its executor died";

pub(super) fn explain(analysis: &Analysis, finding: Finding) -> Finding {
    let mut deaths = analysis.observation.deaths.iter();
    if finding.cause.as_deref() == Some(EXECUTOR_DIED) {
        let death = deaths.rfind(|it| it.executor_of.is_some() && it.executor_of == finding.run);
        let Some(Death { time, cause, .. }) = death else { return finding };
        let cause = cause.describe().map(|it| format!("{EXECUTOR_DIED}: {it}"));
        return Finding {
            began: time.or(finding.began),
            cause: cause.or(finding.cause),
            ..finding
        };
    }
    let is_about_exits = matches!(finding.code, Code::RestartLoop | Code::Down | Code::BatchFailed);
    let kills = deaths.filter(|it| {
        is_about_exits
            && it.cause.is_oom_kill
            && it.executor_of.is_none()
            && finding.alloc_id.as_ref() == Some(&it.alloc_id)
            && finding.task.as_ref().is_none_or(|task| *task == it.task)
    });
    let clause = |death: &Death| {
        Some(format!("task {} last ended with {}", death.task, death.cause.describe()?))
    };
    let clauses: Vec<_> = kills.filter_map(clause).chain(finding.cause.clone()).collect();
    Finding { cause: (!clauses.is_empty()).then(|| clauses.join("; ")), ..finding }
}
