//! `doctor` without a working agent: saved snapshots, and things that are not agents.

mod snapshots;
mod unreachable;
