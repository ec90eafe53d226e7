//! The Linux back end: `/proc`, pidfds and cgroups.

mod holdings;
mod host;
mod listener;
mod pinned;
mod sockets;
mod supervise;
mod table;

pub use holdings::{HoldingsReader, compare_outputs};
pub use host::{boot_id, current_user, default_data_dir, file_owner, host, table_is_filtered};
pub use listener::{Listener, tcp_listener, unix_listener};
pub use pinned::{Pinned, wait_for_exits};
pub use supervise::*;
pub use table::{describe, process, process_table};
