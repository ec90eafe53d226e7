//! The embedded agent, with real executors and real tasks.

mod draining;
mod faults;
pub mod harness;
mod policies;
