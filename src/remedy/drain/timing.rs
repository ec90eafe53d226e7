//! When a drain stops each stray that Nomad would kill: as late as is safe, since it may be serving.

use std::time::Duration;

use crate::model::{Allocation, Scheduler};
use crate::remedy::at_risk::{self, AtRisk};

/// Covers one poll of the drain, and a small difference between this clock and the servers'.
const MARGIN: Duration = Duration::from_secs(10);

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Timing {
    /// Nomad may stop the allocation at any moment. It gives no notice, so that includes every
    /// service, even one that turns out to wait for the replacement of another.
    Now,
    /// Batch work runs until the deadline.
    BeforeDeadline,
    /// System jobs stop when all other work has gone, which can be at any moment. So the drain
    /// leaves them out until their strays have been stopped.
    AfterOtherWork,
}

/// The state of a drain that decides the timing.
pub(super) struct Schedule<'a> {
    allocations: &'a [Allocation],
    is_deadline_near: bool,
    /// Whether the system jobs can be left out of the drain for now.
    can_defer: bool,
}

impl<'a> Schedule<'a> {
    /// `time_left` is `None` without a deadline.
    pub(super) fn new(
        allocations: &'a [Allocation],
        strays: &[AtRisk],
        time_left: Option<Duration>,
        can_defer: bool,
    ) -> Self {
        let needed = at_risk::time_to_stop(strays).saturating_add(MARGIN);
        let is_deadline_near = time_left.is_some_and(|left| left <= needed);
        Self { allocations, can_defer, is_deadline_near }
    }

    pub(super) fn timing(&self, stray: &AtRisk) -> Timing {
        let mut wanted = self.allocations.iter().filter(|it| it.is_wanted());
        let scheduler = wanted.clone().find(|it| it.id == stray.allocation).map(|it| it.scheduler);
        match scheduler.filter(|_| !self.is_deadline_near) {
            Some(Scheduler::Batch | Scheduler::Sysbatch) => Timing::BeforeDeadline,
            Some(Scheduler::System)
                if self.can_defer && wanted.any(|it| it.scheduler != Scheduler::System) =>
            {
                Timing::AfterOtherWork
            }
            _ => Timing::Now,
        }
    }
}
