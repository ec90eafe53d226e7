//! What is done about a failure, and about a change of the job.

use std::time::Duration;

use serde::{Deserialize, Serialize};

use super::JobKind;

/// How a failed task is started again within its allocation.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct RestartPolicy {
    /// Restarts allowed in each `interval`.
    pub attempts: u32,
    pub interval: Duration,
    pub delay: Duration,
    pub mode: RestartMode,
}

impl RestartPolicy {
    pub(crate) fn default_for(kind: JobKind) -> Self {
        let (attempts, interval) = match kind {
            JobKind::Service | JobKind::System => (2, Duration::from_mins(30)),
            JobKind::Batch | JobKind::Sysbatch => (3, Duration::from_hours(24)),
        };
        Self { attempts, interval, delay: Duration::from_secs(15), mode: RestartMode::Fail }
    }
}

/// What happens once the attempts of an interval are used up.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum RestartMode {
    /// The allocation fails.
    Fail,
    /// The task waits for the next interval.
    Delay,
}

/// How a failed allocation is replaced by a new one.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct ReschedulePolicy {
    /// When set, `attempts` and `interval` do not apply.
    pub unlimited: bool,
    /// Replacements allowed in any `interval`.
    pub attempts: u32,
    pub interval: Duration,
    /// The first wait, which `delay_function` grows up to `max_delay`.
    pub delay: Duration,
    pub delay_function: DelayFunction,
    /// Zero if the delay is constant.
    pub max_delay: Duration,
}

impl ReschedulePolicy {
    pub(crate) const NEVER: Self = Self {
        unlimited: false,
        attempts: 0,
        interval: Duration::ZERO,
        delay: Duration::ZERO,
        delay_function: DelayFunction::Constant,
        max_delay: Duration::ZERO,
    };

    pub(crate) fn default_for(kind: JobKind) -> Self {
        match kind {
            JobKind::Service => Self {
                unlimited: true,
                delay: Duration::from_secs(30),
                delay_function: DelayFunction::Exponential,
                max_delay: Duration::from_hours(1),
                ..Self::NEVER
            },
            JobKind::Batch => Self {
                attempts: 1,
                interval: Duration::from_hours(24),
                delay: Duration::from_secs(5),
                ..Self::NEVER
            },
            JobKind::System | JobKind::Sysbatch => Self::NEVER,
        }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum DelayFunction {
    Constant,
    Exponential,
    Fibonacci,
}

/// How a changed job replaces its allocations.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
pub struct UpdatePolicy {
    /// Allocations replaced at a time. Zero: all at once.
    pub max_parallel: u32,
    /// How long a replacement must run, and pass its checks, before the next one is begun.
    pub min_healthy_time: Duration,
    /// `health_check = "task_states"`
    pub ignores_checks: bool,
    /// How long an allocation may take to become healthy.
    pub healthy_deadline: Duration,
    /// How long a deployment may go on while no further allocation becomes healthy.
    pub progress_deadline: Duration,
    /// A failed deployment brings back the latest stable version.
    pub auto_revert: bool,
}

impl UpdatePolicy {
    /// One of the two deadlines, unless no allocation could ever meet it. Zero turns it off.
    pub(crate) fn in_force(&self, deadline: Duration) -> Option<Duration> {
        (deadline > self.min_healthy_time).then_some(deadline)
    }
}

impl Default for UpdatePolicy {
    fn default() -> Self {
        Self {
            max_parallel: 1,
            min_healthy_time: Duration::from_secs(10),
            ignores_checks: false,
            healthy_deadline: Duration::from_mins(5),
            progress_deadline: Duration::from_mins(10),
            auto_revert: false,
        }
    }
}
