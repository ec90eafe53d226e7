//! opsctl as a task driver of real Nomad.

mod faults;
pub mod harness;
