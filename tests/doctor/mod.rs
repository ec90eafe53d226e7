//! `doctor` without a working agent: saved snapshots, PID files, and things that are not agents.
//! Also the commands on a host that has run out of PIDs or descriptors.

mod endless;
mod escapes;
mod pid_files;
mod scarcity;
pub mod snapshots;
mod unreachable;
