//! End-to-end tests for Windows, which Wine can run too: the real binary and real processes.
#![allow(unreachable_pub, reason = "nothing is outside this program")]
#![allow(clippy::unwrap_used, clippy::expect_used, clippy::panic, clippy::print_stdout)]

#[cfg(windows)]
mod suite;

fn main() {
    #[cfg(windows)]
    suite::main();
}
