//! The inside of the `opsctl` program.
//!
//! This library exists so that the binary and its tests share code. It is not published and
//! promises nothing to other programs: they use the commands, exit codes and JSON documents.
#![doc(hidden)]

pub mod agent;
pub mod attribute;
pub mod client;
pub mod diagnose;
pub mod driver;
pub mod executor;
pub mod fleet;
pub mod history;
pub mod jobspec;
pub mod model;
pub mod os;
pub mod remedy;
#[cfg(test)]
mod stage;
mod supervise;
pub mod survey;
pub mod template;
pub mod upgrade;
pub mod watch;
pub mod wire;
