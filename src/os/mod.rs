//! Everything that differs between operating systems, behind safe types.
//!
//! Each back end exports the same names. The other modules here hold the code that they share.
#![expect(unsafe_code, reason = "the one place for system calls that no crate wraps")]

mod access;
mod event;
mod launch;
mod machine;
mod net;

pub use self::access::{Access, Readers};
pub use self::event::{Exit, Interruption, Reaped};
pub use self::launch::Launch;
pub use self::machine::Machine;
pub use self::net::is_own_address;

// `cfg_select!` is not used, because rustfmt does not see the modules inside it.
#[cfg(target_os = "linux")]
mod linux;
#[cfg(target_os = "linux")]
pub use self::linux::*;

#[cfg(windows)]
mod windows;
#[cfg(windows)]
pub use self::windows::*;

#[cfg(not(any(target_os = "linux", windows)))]
compile_error!("opsctl runs on Linux and Windows only: it has no back end for this system");
