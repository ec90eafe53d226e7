//! Nomad's JSON, to and from the model.

pub mod job;
