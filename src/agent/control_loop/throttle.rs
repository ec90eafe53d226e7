//! Limits how often the reconciler takes a turn.
//!
//! Each turn costs O(allocations) and one sync, so events are batched under load.

use std::time::Duration;

use crate::agent::state::Uptime;

/// The time between two turns under load, for each allocation.
const INTERVAL: Duration = Duration::from_micros(100);
/// This many turns in a row do not wait.
const FREE_TURNS: u32 = 8;

#[derive(Default)]
pub(super) struct Throttle {
    /// When the turns so far would have ended if each had taken a whole interval.
    booked_until: Uptime,
}

impl Throttle {
    /// Counts a turn, and says how long it should wait. That is never more than one interval.
    pub(super) fn pause(&mut self, now: Uptime, allocations: usize) -> Duration {
        let interval = INTERVAL * u32::try_from(allocations).unwrap_or(u32::MAX);
        let free_until = now + interval * FREE_TURNS;
        self.booked_until = (self.booked_until.max(now) + interval).min(free_until + interval);
        self.booked_until.saturating_sub(free_until)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_a_burst_waits() {
        let (mut throttle, mut now) = (Throttle::default(), Duration::ZERO);
        for _ in 0..2 {
            now += Duration::from_secs(1);
            let pauses = [(); 11].map(|()| {
                let pause = throttle.pause(now, 1000);
                now += pause;
                pause.as_millis()
            });
            assert_eq!(pauses, [0, 0, 0, 0, 0, 0, 0, 0, 100, 100, 100]);
        }
    }
}
