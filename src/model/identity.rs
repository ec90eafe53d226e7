//! What tells one process from every other that has had, or will have, its PID.
//!
//! Stored format: an identity is kept in snapshots, the data folder, the audit log and adoption jobs.

use std::fmt;
use std::str::FromStr;

use serde::{Deserialize, Serialize};

/// A process number. The kernel reuses them, so this alone never justifies a signal.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
#[derive(Serialize, Deserialize)]
#[serde(transparent)]
pub struct Pid(pub u32);

impl Pid {
    pub const INIT: Self = Self(1);
}

impl fmt::Display for Pid {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.fmt(f)
    }
}

impl FromStr for Pid {
    type Err = std::num::ParseIntError;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        text.parse().map(Self)
    }
}

/// A moment on the kernel's clock for process starts. On Linux it counts from boot, and steps of the
/// wall clock do not move it; on Windows it counts from 1970.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
#[derive(Serialize, Deserialize)]
#[serde(transparent)]
pub struct Ticks(pub u64);

/// Random bits that the kernel draws anew at every boot.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
#[derive(Serialize, Deserialize)]
#[serde(into = "String", try_from = "String")]
pub struct BootId(pub u128);

impl From<BootId> for String {
    fn from(boot: BootId) -> Self {
        format!("{:032x}", boot.0)
    }
}

impl TryFrom<String> for BootId {
    type Error = std::num::ParseIntError;

    fn try_from(text: String) -> Result<Self, Self::Error> {
        u128::from_str_radix(&text.trim().replace('-', ""), 16).map(Self)
    }
}

/// Names one process, even after its PID has been reused. Compare two with [`Identity::is`].
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Identity {
    pub boot: BootId,
    pub pid: Pid,
    pub started: Ticks,
    /// The pidfs inode (Linux 6.9 and later), which tells apart two processes that got one PID
    /// within one tick. It costs a system call, so a plain listing leaves it out.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub inode: Option<u64>,
}

impl Identity {
    /// Whether both name the same process, as far as both can tell.
    pub fn is(&self, other: &Self) -> bool {
        (self.boot, self.pid, self.started) == (other.boot, other.pid, other.started)
            && self.inode.zip(other.inode).is_none_or(|(ours, theirs)| ours == theirs)
    }
}

/// `BOOT:PID:TICKS`, then `:INODE` if it is known.
impl fmt::Display for Identity {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{:032x}:{}:{}", self.boot.0, self.pid, self.started.0)?;
        self.inode.map_or(Ok(()), |inode| write!(f, ":{inode}"))
    }
}

impl FromStr for Identity {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        let parse = || {
            let mut parts = text.split(':');
            let identity = Self {
                boot: parts.next()?.to_owned().try_into().ok()?,
                pid: parts.next()?.parse().ok()?,
                started: Ticks(parts.next()?.parse().ok()?),
                inode: parts.next().map(str::parse).transpose().ok()?,
            };
            parts.next().is_none().then_some(identity)
        };
        parse().ok_or_else(|| "expected BOOT:PID:TICKS[:INODE]".to_owned())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const ONE: Identity =
        Identity { boot: BootId(0xab), pid: Pid(7), started: Ticks(900), inode: Some(3) };

    #[test]
    fn a_reused_pid_is_another_process() {
        assert!(!ONE.is(&Identity { started: Ticks(901), ..ONE }));
        assert!(!ONE.is(&Identity { inode: Some(4), ..ONE }));
        assert!(!ONE.is(&Identity { boot: BootId(0xac), ..ONE }));
        assert!(ONE.is(&Identity { inode: None, ..ONE }));
    }

    #[test]
    fn an_identity_survives_being_written_as_text() {
        for identity in [ONE, Identity { inode: None, ..ONE }] {
            assert_eq!(identity.to_string().parse(), Ok(identity));
        }
        assert!("ab:7".parse::<Identity>().is_err());
    }
}
