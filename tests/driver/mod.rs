//! opsctl as a task driver of real Nomad.

mod chaos;
mod diagnosis;
mod faults;
mod features;
mod harm;
pub mod harness;
mod install;
mod parity;
mod slots;
mod switch;
