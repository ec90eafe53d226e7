//! End-to-end tests: the real binary, real processes, real Nomad.
#![cfg(target_os = "linux")]
#![allow(unreachable_pub, reason = "nothing is outside this program")]
#![allow(clippy::unwrap_used, clippy::expect_used, clippy::panic, clippy::print_stdout)]
#![allow(clippy::redundant_closure, reason = "`isolated` learns the test's name from the closure")]

mod agent;
mod architecture;
mod containers;
mod demo;
mod doctor;
mod drill;
mod driver;
mod fleet;
mod health;
mod jobs;
mod nomad;
mod packaging;
mod release;
mod repair;
mod support;
mod tui;
mod upgrade;
mod watch;
