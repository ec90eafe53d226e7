//! Converts between Nomad's JSON and the model.

pub mod agent;
pub mod agent_log;
pub mod allocation;
pub mod check;
pub mod cluster;
pub(crate) mod driver_setup;
pub(crate) mod engine;
pub mod exec;
pub(crate) mod features;
pub mod job;
pub mod job_change;
mod lenient;
pub mod node;
pub(crate) mod placement;
mod plugin;
pub mod rollout;
