//! Restart, reschedule and update policies. Each block changes only the settings that it names.

use std::time::Duration;

use super::fields::Fields;
use super::{MAX_COUNT, unsupported};
use crate::model::job::{
    DelayFunction, JobKind, ReschedulePolicy, RestartMode, RestartPolicy, UpdatePolicy,
};

pub(super) const RESTART_MODES: [(&str, RestartMode); 2] =
    [("fail", RestartMode::Fail), ("delay", RestartMode::Delay)];

pub(super) const DELAY_FUNCTIONS: [(&str, DelayFunction); 3] = [
    ("constant", DelayFunction::Constant),
    ("exponential", DelayFunction::Exponential),
    ("fibonacci", DelayFunction::Fibonacci),
];

pub(super) fn restart(block: Option<Fields>, base: RestartPolicy) -> RestartPolicy {
    let Some(mut fields) = block else { return base };
    let policy = RestartPolicy {
        attempts: fields.number("Attempts", "attempts", 0..=u32::MAX).unwrap_or(base.attempts),
        interval: fields.duration("Interval").unwrap_or(base.interval),
        delay: fields.duration("Delay").unwrap_or(base.delay),
        mode: fields.choice("Mode", "mode", &RESTART_MODES).unwrap_or(base.mode),
    };
    if policy.interval.is_zero() {
        fields.error("Interval", "the `interval` of `restart` cannot be zero");
    }
    if policy.attempts == 0 && policy.mode == RestartMode::Delay {
        fields.error("Mode", "with no `attempts`, the `mode` of `restart` must be \"fail\"");
    }
    fields.finish(unsupported::RESTART);
    policy
}

pub(super) fn reschedule(
    block: Option<Fields>,
    kind: JobKind,
    base: ReschedulePolicy,
) -> ReschedulePolicy {
    let Some(mut fields) = block else { return base };
    let policy = ReschedulePolicy {
        unlimited: fields.flag("Unlimited").unwrap_or(base.unlimited),
        attempts: fields.number("Attempts", "attempts", 0..=u32::MAX).unwrap_or(base.attempts),
        interval: fields.duration("Interval").unwrap_or(base.interval),
        delay: fields.duration("Delay").unwrap_or(base.delay),
        delay_function: fields
            .choice("DelayFunction", "delay_function", &DELAY_FUNCTIONS)
            .unwrap_or(base.delay_function),
        max_delay: fields.duration("MaxDelay").unwrap_or(base.max_delay),
    };
    if kind.is_per_node() && is_enabled(&policy) {
        let why = format!("a {} job is never rescheduled", kind.as_str());
        fields.warn("", format!("`reschedule` is ignored: {why}"));
    }
    fields.finish(&[]);
    if kind.is_per_node() { ReschedulePolicy::NEVER } else { policy }
}

/// Checked only after the group's block is merged with the job's, since either may be partial.
pub(super) fn reschedule_fault(policy: &ReschedulePolicy) -> Option<&'static str> {
    if !is_enabled(policy) {
        None
    } else if policy.unlimited && policy.attempts > 0 {
        Some("`reschedule` has `attempts` and is also unlimited: add `unlimited = false`")
    } else if !policy.unlimited && policy.interval.is_zero() {
        Some("`reschedule` needs an `interval` for its `attempts`")
    } else if policy.delay.is_zero() {
        Some("the `delay` of `reschedule` cannot be zero")
    } else if policy.delay_function != DelayFunction::Constant && policy.max_delay < policy.delay {
        Some("the `max_delay` of `reschedule` cannot be less than its `delay`")
    } else {
        None
    }
}

fn is_enabled(policy: &ReschedulePolicy) -> bool {
    policy.unlimited || policy.attempts > 0
}

pub(super) fn update(block: Option<Fields>, kind: JobKind, base: UpdatePolicy) -> UpdatePolicy {
    let Some(mut fields) = block else { return base };
    let max_parallel = fields.number("MaxParallel", "max_parallel", 0..=MAX_COUNT);
    let min_healthy_time = fields.duration("MinHealthyTime");
    // Nomad prints a block of zeros for a batch job that has none.
    let is_set = max_parallel.is_some_and(|count| count > 0)
        || min_healthy_time.is_some_and(|time| !time.is_zero());
    if kind.is_batch() && is_set {
        fields.warn("", "`update` is ignored: a batch job has no rolling update");
    }
    let ignores_checks = match fields.text("HealthCheck").as_deref() {
        None => base.ignores_checks,
        Some("task_states") => true,
        Some("checks") => false,
        Some(_) => {
            let why = "the embedded agent knows only \"checks\" and \"task_states\"";
            fields.warn("HealthCheck", format!("`health_check` is ignored: {why}"));
            base.ignores_checks
        }
    };
    let deadlines = ["HealthyDeadline", "ProgressDeadline"].map(|key| fields.duration(key));
    let policy = UpdatePolicy {
        max_parallel: max_parallel.unwrap_or(base.max_parallel),
        min_healthy_time: min_healthy_time.unwrap_or(base.min_healthy_time),
        ignores_checks,
        healthy_deadline: deadlines[0].unwrap_or(base.healthy_deadline),
        progress_deadline: deadlines[1].unwrap_or(base.progress_deadline),
        auto_revert: fields.flag("AutoRevert").unwrap_or(base.auto_revert),
    };
    let is_void = |deadline: Duration| !deadline.is_zero() && policy.in_force(deadline).is_none();
    if !kind.is_batch() && deadlines.into_iter().flatten().any(is_void) {
        fields.warn("", "a deadline is ignored unless it is longer than `min_healthy_time`");
    }
    fields.finish(unsupported::UPDATE);
    if kind.is_batch() { base } else { policy }
}
