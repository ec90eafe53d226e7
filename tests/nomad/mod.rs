//! opsctl against real Nomad.

mod dead_executor;
