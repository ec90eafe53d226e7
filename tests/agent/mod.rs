//! The embedded agent, with real executors and real tasks.

mod chaos;
pub mod crashes;
mod draining;
mod faults;
pub mod harm;
pub mod harness;
mod incidents;
mod launcher;
mod logs;
mod policies;
mod state;
mod tasks;
mod wrappers;
