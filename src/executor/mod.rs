//! The executor of one run. It starts the run or takes it over, copies its output, and ends its
//! whole tree.
//!
//! An executor is one thread that sleeps until something happens. It talks to the agent only
//! through the run's folder, so either can die, or be of another version, at any moment. Every
//! executor of a run is started the same way, and finds out from the [`Record`] what is left to do.

mod crash;
mod guard;
mod lifecycle;
mod logs;
mod members;
mod record;
mod spec;
pub mod stand_in;
pub mod terminator;

pub(crate) use crash::{crash_point, crash_variables};
pub use guard::{Guard, GuardError, GuardedTask};
pub use lifecycle::run;
pub(crate) use logs::{LogCopier, create_outputs, open_pipes};
pub(crate) use members::Members;
pub(crate) use record::{Entry, MainExit, Record, RecordFile, RunResult};
pub use spec::RunFolder;
pub(crate) use spec::{Logs, Spec, TemplateFile, read_env_files};
