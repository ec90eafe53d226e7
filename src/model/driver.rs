//! opsctl as a task driver of Nomad.

use std::fmt;

use serde::{Deserialize, Serialize};

/// The name of the driver's file in Nomad's plugin folder, which is also what jobs call it.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum DriverName {
    Opsctl,
    /// It replaces the built-in driver.
    RawExec,
}

impl DriverName {
    pub const ALL: [Self; 2] = [Self::Opsctl, Self::RawExec];

    pub fn as_str(self) -> &'static str {
        match self {
            Self::Opsctl => "opsctl",
            Self::RawExec => "raw_exec",
        }
    }
}

impl fmt::Display for DriverName {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(self.as_str())
    }
}
