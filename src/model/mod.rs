//! Jobs, allocations, nodes, processes and snapshots: plain data.

pub mod job;
