//! The messages of Nomad's plugin protocol, with only the fields that opsctl reads or writes.
//!
//! An enumeration is declared as a plain number, and a choice as optional fields. On the wire they
//! are the same.

mod exec;
mod plugin;
mod stats;
mod task;

use prost::Message;

pub(super) use self::exec::*;
pub(super) use self::plugin::*;
pub(super) use self::stats::*;
pub(super) use self::task::*;
use crate::os::Exit;

/// A duration, or a time since 1970.
#[derive(Clone, Copy, PartialEq, Message)]
pub(super) struct Time {
    #[prost(int64, tag = 1)]
    seconds: i64,
    #[prost(int32, tag = 2)]
    nanos: i32,
}

impl Time {
    pub(super) fn now() -> Self {
        let now = jiff::Timestamp::now();
        Self { seconds: now.as_second(), nanos: now.subsec_nanosecond() }
    }
}

impl ExitStatus {
    /// As in a shell, death by signal N has the code 128 + N. An unknown exit is never 0.
    pub(super) fn of(exit: Exit) -> Self {
        let (code, signal) = match exit {
            Exit::Code(code) => (code, 0),
            Exit::Signal(signal) => (128 + signal, signal),
            Exit::Unknown => (-1, 0),
        };
        Self { code, signal, is_oom_kill: false }
    }
}

/// A duration that is missing or negative is zero.
pub(super) fn duration(time: Option<Time>) -> std::time::Duration {
    let Time { seconds, nanos } = time.unwrap_or_default();
    let whole = std::time::Duration::from_secs(seconds.try_into().unwrap_or(0));
    whole.saturating_add(std::time::Duration::from_nanos(nanos.try_into().unwrap_or(0)))
}
