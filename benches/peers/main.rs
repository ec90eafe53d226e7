//! opsctl beside its peers: `cargo bench --bench peers [-- ROW...]`. See docs/performance.md.
#![allow(unreachable_pub, reason = "nothing is outside this program")]
#![allow(clippy::unwrap_used, clippy::panic, clippy::print_stdout)]

#[cfg(target_os = "linux")]
mod linux;

fn main() {
    #[cfg(target_os = "linux")]
    linux::main();
}
