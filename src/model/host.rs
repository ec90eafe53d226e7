//! The machine that was observed, and who observed it.
//!
//! Stored format: these types are part of a snapshot.

use std::collections::BTreeMap;
use std::time::Duration;

use jiff::Timestamp;
use serde::{Deserialize, Serialize};

use super::{BootId, Pid, Ticks, UserId};

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Platform {
    #[default]
    Linux,
    /// Windows has no sessions, process groups or cgroups. A process keeps its dead parent's PID, and
    /// its start time is a wall-clock time.
    Windows,
}

impl Platform {
    pub(crate) fn is_linux(&self) -> bool {
        *self == Self::Linux
    }

    /// The user who may see and end every process, in words.
    pub fn superuser(self) -> &'static str {
        match self {
            Self::Linux => "root",
            Self::Windows => "an administrator",
        }
    }
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Host {
    pub name: String,
    #[serde(default, skip_serializing_if = "Platform::is_linux")]
    pub platform: Platform,
    pub boot: BootId,
    /// When the observation was made, on the clock of process starts.
    pub now: Ticks,
    pub ticks_per_second: u64,
    /// The opsctl process that made the observation.
    pub observer: Pid,
    pub observer_user: UserId,
    pub users: BTreeMap<UserId, String>,
}

impl Host {
    /// How long before this observation `moment` was.
    pub fn since(&self, moment: Ticks) -> Duration {
        let ticks = self.now.0.saturating_sub(moment.0);
        Duration::from_millis(ticks.saturating_mul(1000) / self.ticks_per_second.max(1))
    }

    /// The date of a moment, where the clock of process starts is the wall clock.
    pub(crate) fn date_of(&self, moment: Ticks) -> Option<Timestamp> {
        let nanos = i128::from(moment.0) * 1_000_000_000 / i128::from(self.ticks_per_second.max(1));
        Timestamp::from_nanosecond(nanos).ok().filter(|_| self.platform == Platform::Windows)
    }

    /// The user's name, or the number if it has none.
    pub fn user_name(&self, user: UserId) -> String {
        self.users.get(&user).cloned().unwrap_or_else(|| user.0.to_string())
    }
}

/// The file system that holds one of the agent's folders.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Disk {
    pub path: String,
    pub free_bytes: u64,
    /// `None` where inodes are made as they are needed.
    pub free_inodes: Option<u64>,
}
