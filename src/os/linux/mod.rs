//! The Linux back end: `/proc`, pidfds and cgroups.

mod descendants;
mod file;
mod folders;
mod freezer;
mod holdings;
mod host;
mod listener;
mod listening;
mod member;
mod pinned;
mod prefilter;
mod procfs;
mod rehome;
mod relay;
mod service;
mod sockets;
mod supervise;
mod table;
mod terminal;

pub use descendants::Descendants;
pub use file::{
    alias_program, default_audit_log, open_own_log, real_path, rename_over, replace_file, truncate,
    try_lock, unlock,
};
pub use folders::{FolderFinder, cgroup_root_for, file_id_for, namespaces};
pub use freezer::Freezer;
pub use holdings::{HoldingsReader, compare_outputs, is_locked, is_port_taken};
pub use host::{
    PLATFORM, boot_id, current_user, default_data_dir, file_owner, host, table_is_filtered,
};
pub use listener::{Listener, SocketRoute, socket_listener, tcp_listener};
pub use member::member;
pub use pinned::{Pinned, ask_to_stop, can_send, own_identity, wait_for_exits};
pub use prefilter::rule_out;
pub use rehome::{Tap, leave_cgroups, own_outputs, spawn_detached};
pub use relay::{Received, Relay, become_command, executor_above, exit_like};
pub use service::{disk, exists_for, unit_of};
pub use supervise::{
    Account, Containment, ContainmentSource, Endpoint, Hold, Service, Shutdown, Waker,
    become_executor, collect_executor, create_file, create_folder, die, discard_range, exit_of,
    exited, find_run_tags, inherited_variables, is_open_to_all, is_own_folder, notify_ready,
    notify_stopping, open_shared, program_names, raise_open_files, reap_child, run_time, settle,
    spawn_executor, sync_folder, total_memory, trees, uptime, variable_key, wake, write_beneath,
};
pub use table::{describe, is_gone_or_hidden, process, process_table};
pub use terminal::{Interruptions, suspend, terminal_takes_utf8};

/// Does the work of a helper process, if the back end has started this process as one.
pub fn run_if_helper() {
    freezer::run_if_helper();
    supervise::run_if_launcher();
}

/// Who is acting, if they have borrowed root's rights.
pub fn user_behind_root() -> Option<String> {
    std::env::var("SUDO_USER").ok()
}
