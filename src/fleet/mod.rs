//! `doctor` across a cluster. Nomad runs it on the nodes, or somebody else has; this gathers the
//! reports and checks what no single node can see.
//!
//! `gather`, `published`, `node` and `folder` get the reports. The rest is pure.

mod checks;
mod folder;
mod gather;
mod instance;
mod job;
mod node;
pub(crate) mod published;
mod report;
#[cfg(test)]
mod tests;

pub use self::checks::{ClusterCode, ClusterFinding};
pub use self::folder::read_folder;
pub(crate) use self::gather::{Gathering, Submission, SubmitError};
pub use self::instance::{Instance, Standing, instances};
pub use self::job::{DoctorJob, JOB_ID, NodeFilter};
pub use self::node::read_published_node;
pub use self::published::{STALE_AFTER, read_published};
use self::report::NodeReport;
pub use self::report::{Fleet, NodeResult, Status};
