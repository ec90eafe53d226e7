//! Everything that differs between operating systems, behind safe types.
#![expect(unsafe_code, reason = "the one place for system calls that no crate wraps")]

#[cfg(not(target_os = "linux"))]
compile_error!("opsctl has a back end for Linux only");

#[cfg(target_os = "linux")]
mod linux;
#[cfg(target_os = "linux")]
pub use linux::*;
