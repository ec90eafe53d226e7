//! Actions on a whole job. They need no access to a node, and work with a token that can only deploy.

mod file;
mod run;
mod stop;

pub use self::file::{CheckError, CheckedJob, JobFile};
pub use self::run::{JobRun, RunResult};
pub use self::stop::JobStop;
