//! How long the TUI takes to answer a key on a node with 1,000 allocations and 10,000 processes.
//!
//! It times the real program in a 250x70 pseudo-terminal, from the write of a key until the last
//! byte of the frame that answers it has been read. Run it with `cargo bench --bench keys`.
#![allow(unreachable_pub, reason = "nothing is outside this program")]
#![allow(clippy::unwrap_used, clippy::panic, clippy::print_stdout)]

#[cfg(target_os = "linux")]
mod linux;

fn main() {
    #[cfg(target_os = "linux")]
    linux::main();
}
