//! An allocation that runs, and fails a check of one of its services.

use std::time::Duration;

use crate::attribute::Analysis;
use crate::model::{Allocation, CheckResult, CheckStatus, Code, Finding, Severity, TaskState};

pub(super) fn check(analysis: &Analysis, pending_after: Duration) -> Vec<Finding> {
    let wanted = analysis.observation.listed().iter().filter(|it| it.is_wanted());
    wanted.filter_map(|it| failing(analysis, it, pending_after)).collect()
}

fn failing(
    analysis: &Analysis,
    allocation: &Allocation,
    pending_after: Duration,
) -> Option<Finding> {
    let counts = |check: &&CheckResult| {
        let lasting = allocation.tasks.iter().filter(|it| it.hook.is_none() || it.is_sidecar);
        let mut tasks =
            lasting.filter(|it| check.task.as_ref().is_none_or(|name| *name == it.name));
        // A server that has only just started may not listen yet. One that answers wrongly does.
        let is_up = tasks.all(|task| {
            let age = task.started.map(|it| analysis.observation.since(it)).unwrap_or_default();
            let is_judged = allocation.has_health && task.restarts == 0;
            task.state == TaskState::Running
                && (check.status_code.is_some() || is_judged || age > pending_after)
        });
        check.status == CheckStatus::Failure && is_up
    };
    let failing: Vec<_> = allocation.checks.iter().filter(counts).collect();
    let worst = failing.iter().min_by_key(|it| it.is_optional)?;
    let severity = if worst.is_optional { Severity::Info } else { Severity::Warning };
    let summary = format!("{} runs, and fails the check {}", allocation.name, worst.name);
    let finding = Finding::new(Code::CheckFailing, severity, allocation.id.as_str(), summary)
        .about(allocation, worst.task.as_ref().and_then(|name| allocation.task(name)))
        .caused_by(worst.answer())
        .seen(failing.iter().map(ToString::to_string))
        .then_inspect(allocation);
    Some(finding)
}
