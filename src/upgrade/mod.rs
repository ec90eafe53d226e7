//! The two gates of an upgrade: a verdict before the agent is restarted, and a comparison after.
//! No I/O.

mod after;
mod before;
mod profile;
mod releases;
#[cfg(test)]
mod releases_tests;
mod table;
mod task;
#[cfg(test)]
mod tests;
mod version;

pub use self::after::{Baseline, Comparison, FailOn};
pub use self::before::{Advice, Assessment, Reason, assess};
pub use self::releases::{BugStatus, KnownBug};
pub use self::task::{TaskComparison, TaskResult};
pub use self::version::Version;
