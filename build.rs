//! Gives the main thread on Windows the stack that it has on Linux. The limits on nesting in job
//! files count on it, and MSVC's default is an eighth.

const STACK_BYTES: u32 = 8 << 20;

fn main() {
    println!("cargo::rerun-if-changed=build.rs");
    let target = std::env::var("TARGET").unwrap_or_default();
    if target.ends_with("windows-msvc") {
        println!("cargo::rustc-link-arg=/STACK:{STACK_BYTES}");
    } else if target.ends_with("windows-gnu") {
        println!("cargo::rustc-link-arg=-Wl,--stack,{STACK_BYTES}");
    }
}
