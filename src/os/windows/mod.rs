//! The Windows back end: process handles, job objects, consoles and named pipes.
//!
//! `docs/windows.md` says what differs from Linux, and what has been tested where.

#[cfg(not(target_pointer_width = "64"))]
compile_error!("opsctl reads other processes' memory, and so needs a 64-bit build on Windows");

mod absent;
mod command_line;
mod console;
mod descendants;
mod event;
mod file;
mod holdings;
mod host;
mod job;
mod listener;
mod member;
mod parameters;
mod pinned;
mod raw;
mod relay;
mod security;
mod sockets;
mod spawn;
mod supervise;
mod table;
mod terminal;

pub use absent::{
    FolderFinder, Freezer, Tap, cgroup_root_for, compare_outputs, exists_for, file_id_for,
    is_gone_or_hidden, is_locked, leave_cgroups, namespaces, own_outputs, rule_out, spawn_detached,
    unit_of,
};
pub use console::{ask_to_stop, run_if_helper};
pub use descendants::Descendants;
pub use file::{
    alias_program, default_audit_log, open_own_log, real_path, rename_over, replace_file, truncate,
    try_lock, unlock,
};
pub use holdings::{HoldingsReader, is_port_taken};
pub use host::{
    PLATFORM, boot_id, current_user, default_data_dir, disk, file_owner, host, table_is_filtered,
    user_behind_root,
};
pub use listener::{Listener, SocketRoute, socket_listener, tcp_listener};
pub use member::member;
pub use pinned::{Pinned, can_send, own_identity, wait_for_exits};
pub use relay::{Received, Relay, become_command, executor_above, exit_like};
pub use supervise::{
    Account, Containment, ContainmentSource, Endpoint, Hold, Service, Shutdown, Waker,
    become_executor, collect_executor, create_file, create_folder, die, discard_range, exit_of,
    exited, find_run_tags, inherited_variables, is_open_to_all, is_own_folder, notify_ready,
    notify_stopping, open_shared, program_names, raise_open_files, reap_child, run_time, settle,
    spawn_executor, sync_folder, total_memory, trees, uptime, variable_key, wake, write_beneath,
};
pub use table::{describe, process, process_table};
pub use terminal::{Interruptions, suspend, terminal_takes_utf8};
