//! `doctor` without a working agent: saved snapshots, PID files, and things that are not agents.

mod endless;
mod escapes;
mod pid_files;
mod snapshots;
mod unreachable;
