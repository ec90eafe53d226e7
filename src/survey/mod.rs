//! Looks at the agent and the OS, diagnoses, and looks again if it must.

mod connect;

pub use connect::{Target, listeners};
