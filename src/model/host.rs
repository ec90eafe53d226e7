//! The machine that was looked at, and who looked.

use std::collections::BTreeMap;
use std::time::Duration;

use serde::{Deserialize, Serialize};

use super::{BootId, Pid, Ticks, UserId};

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Host {
    pub name: String,
    pub boot: BootId,
    /// When the look was taken, on the clock of process starts.
    pub now: Ticks,
    pub ticks_per_second: u64,
    /// The opsctl process that looked.
    pub observer: Pid,
    pub observer_user: UserId,
    pub users: BTreeMap<UserId, String>,
}

impl Host {
    /// How long before this look `moment` was.
    pub fn since(&self, moment: Ticks) -> Duration {
        let ticks = self.now.0.saturating_sub(moment.0);
        Duration::from_millis(ticks.saturating_mul(1000) / self.ticks_per_second.max(1))
    }

    /// The user's name, or the number if it has none.
    pub fn user_name(&self, user: UserId) -> String {
        self.users.get(&user).cloned().unwrap_or_else(|| user.0.to_string())
    }
}
