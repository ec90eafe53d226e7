//! Starts, reattaches to and replaces executors, given a run's folder and its spec. It knows
//! nothing of jobs. `decide` holds the decisions, and `run` carries them out.

mod decide;
mod direct_stop;
pub(crate) mod exec;
mod launch;
mod output;
mod run;
#[cfg(test)]
mod tests;
mod watchdog;

pub(crate) use self::decide::{Order, RunEvent};
pub(crate) use self::run::{RunSetup, Supervisor};
