//! The Linux back end: `/proc`, pidfds and cgroups.

mod file;
mod holdings;
mod host;
mod listener;
mod pinned;
mod rehome;
mod relay;
mod service;
mod sockets;
mod supervise;
mod table;
mod terminal;

pub use file::{Readers, alias_program, default_audit_log, open_own_log, replace_file};
pub use holdings::{HoldingsReader, compare_outputs, is_locked, is_port_taken};
pub use host::{boot_id, current_user, default_data_dir, file_owner, host, table_is_filtered};
pub use listener::{Listener, SocketRoute, is_own_address, tcp_listener, unix_listener};
pub use pinned::{Pinned, wait_for_exits};
pub use rehome::{Tap, leave_cgroups, own_outputs, spawn_detached};
pub use relay::{Received, Relay, become_command, exit_like};
pub use service::{disk, exists_for, unit_of};
pub use supervise::*;
pub use table::{describe, process, process_table};
pub use terminal::{Interruption, Interruptions, suspend, terminal_takes_utf8};
