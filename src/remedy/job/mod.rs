//! Actions on a whole job. They need no access to a node, and work with a token that can only deploy.

mod file;
pub(super) mod restart;
mod run;
mod stop;
mod submit;

pub use self::file::{CheckError, JobFile};
pub use self::restart::JobRestart;
pub use self::run::{JobRun, RunResult, Wait};
pub use self::stop::JobStop;
pub use self::submit::Submission;
