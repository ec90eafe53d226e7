//! Jobs, allocations, nodes, processes and snapshots: plain data.

mod allocation;
pub mod duration;
mod host;
mod id;
mod identity;
pub mod job;
mod node;
mod problem;
mod process;
mod rollout;
mod run;
mod signal;
pub mod text;
mod tree;

pub use allocation::*;
pub use host::*;
pub use id::*;
pub use identity::*;
pub use node::*;
pub use problem::*;
pub use process::*;
pub use rollout::*;
pub use run::*;
pub use signal::*;
pub use tree::*;
