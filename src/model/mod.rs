//! Jobs, allocations, nodes, processes and snapshots: plain data.

mod allocation;
mod digest;
pub mod duration;
pub mod encoding;
mod finding;
mod host;
mod id;
mod identity;
pub mod job;
mod node;
mod problem;
mod process;
mod redact;
mod restart;
mod rollout;
mod run;
mod signal;
mod snapshot;
pub mod text;
mod tree;

pub use allocation::*;
pub use digest::*;
pub use finding::*;
pub use host::*;
pub use id::*;
pub use identity::*;
pub use node::*;
pub use problem::*;
pub use process::*;
pub use redact::*;
pub use restart::*;
pub use rollout::*;
pub use run::*;
pub use signal::*;
pub use snapshot::*;
pub use tree::*;
