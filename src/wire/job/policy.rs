//! Restart, reschedule and update policies. Each block changes only the settings that it names.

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
    if kind == JobKind::System && is_enabled(&policy) {
        fields.warn("", "`reschedule` is ignored: a system job is never rescheduled");
    }
    fields.finish(&[]);
    if kind == JobKind::System { ReschedulePolicy::NEVER } else { policy }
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
    if kind == JobKind::Batch && is_set {
        fields.warn("", "`update` is ignored: a batch job has no rolling update");
    }
    fields.finish(unsupported::UPDATE);
    match kind {
        JobKind::Batch => base,
        JobKind::Service | JobKind::System => UpdatePolicy {
            max_parallel: max_parallel.unwrap_or(base.max_parallel),
            min_healthy_time: min_healthy_time.unwrap_or(base.min_healthy_time),
        },
    }
}
