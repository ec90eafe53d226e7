//! Everything that differs between operating systems, behind safe types.
//!
//! Each back end exports the same names. The modules beside them hold what they share.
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

cfg_select! {
    target_os = "linux" => {
        mod linux;
        pub use self::linux::*;
    }
    windows => {
        mod windows;
        pub use self::windows::*;
    }
    _ => {
        compile_error!("opsctl runs on Linux and Windows only: it has no back end for this system");
    }
}
