//! Restart and reschedule policies.

use std::time::Duration;

use crate::agent::state::Uptime;
use crate::model::job::{DelayFunction, ReschedulePolicy, RestartMode, RestartPolicy};

/// Counts one more attempt, and says how long to wait for it or why there is none.
pub(super) fn restart(
    policy: &RestartPolicy,
    attempts: &mut Option<(Uptime, u32)>,
    now: Uptime,
) -> Result<Duration, String> {
    let RestartPolicy { attempts: allowed, interval, delay, mode } = *policy;
    let current = attempts.filter(|(start, _)| now < start.saturating_add(interval));
    let (start, made) = current.unwrap_or((now, 0));
    *attempts = Some((start, made.saturating_add(1)));
    match mode {
        _ if made < allowed => Ok(delay),
        RestartMode::Delay => Ok(start.saturating_add(interval).saturating_sub(now).max(delay)),
        RestartMode::Fail if allowed == 0 => Err("Its policy allows no restart".to_owned()),
        RestartMode::Fail => Err(format!("It has used its {allowed} restarts in {interval:?}")),
    }
}

/// The earlier reschedules that still count against an allocation that failed at `failed`.
pub(super) fn recent<'a>(
    policy: &ReschedulePolicy,
    all: &'a [Uptime],
    failed: Uptime,
) -> &'a [Uptime] {
    if policy.unlimited {
        // An allocation that outlasted the longest delay starts a new count. After 64 doublings the
        // delay grows no further.
        let lasted = all.last().map(|last| failed.saturating_sub(*last));
        let afresh = lasted.is_some_and(|lasted| lasted > policy.max_delay.max(policy.delay));
        return if afresh { &[] } else { &all[all.len().saturating_sub(64)..] };
    }
    &all[all.partition_point(|at| at.saturating_add(policy.interval) < failed)..]
}

/// How long after its failure an allocation is replaced, given `made` recent reschedules.
pub(super) fn reschedule(policy: &ReschedulePolicy, made: usize) -> Option<Duration> {
    if !policy.unlimited && made >= policy.attempts as usize {
        return None;
    }
    let (mut delay, mut before) = (policy.delay, Duration::ZERO);
    for _ in 0..made {
        (delay, before) = match policy.delay_function {
            DelayFunction::Constant => (delay, delay),
            DelayFunction::Exponential => (delay.saturating_mul(2), delay),
            DelayFunction::Fibonacci => (delay.saturating_add(before), delay),
        };
    }
    Some(delay.min(policy.max_delay.max(policy.delay)))
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::model::job::JobKind;

    const fn seconds(count: u64) -> Duration {
        Duration::from_secs(count)
    }

    #[test]
    fn attempts_run_out_within_an_interval_and_return_with_the_next() {
        let delays = |mode| {
            let policy =
                RestartPolicy { attempts: 2, interval: seconds(60), delay: seconds(1), mode };
            let mut attempts = None;
            [0, 10, 20, 60]
                .map(|at| restart(&policy, &mut attempts, seconds(at)).ok().map(|d| d.as_secs()))
        };
        assert_eq!(delays(RestartMode::Fail), [Some(1), Some(1), None, Some(1)]);
        assert_eq!(delays(RestartMode::Delay), [Some(1), Some(1), Some(40), Some(1)]);
    }

    #[test]
    fn reschedule_delays_grow_up_to_their_limit() {
        let delays = |delay_function| {
            let service = ReschedulePolicy::default_for(JobKind::Service);
            let policy = ReschedulePolicy { delay_function, ..service };
            [0, 1, 2, 3, 64].map(|made| reschedule(&policy, made).unwrap().as_secs())
        };
        assert_eq!(delays(DelayFunction::Exponential), [30, 60, 120, 240, 3600]);
        assert_eq!(delays(DelayFunction::Fibonacci), [30, 30, 60, 90, 3600]);
        assert_eq!(reschedule(&ReschedulePolicy::default_for(JobKind::Batch), 1), None);
    }
}
