//! The two gates of an upgrade: a verdict before the agent is restarted, and a comparison after.
//! No I/O.

mod after;
mod before;
mod bugs;
mod fate;
#[cfg(test)]
mod tests;
mod version;

pub use self::after::{Baseline, Change, Comparison, FailOn, OldExecutor};
pub use self::before::{Advice, Assessment, Reason, assess};
pub use self::bugs::{KnownBug, Outlook};
pub use self::fate::{Fate, TaskFate};
pub use self::version::Version;
