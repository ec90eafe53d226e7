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
pub use self::system::{
    Account, Containment, ContainmentSource, Descendants, Endpoint, FolderFinder, Freezer, Hold,
    HoldingsReader, Interruptions, Listener, PLATFORM, Pinned, Received, Relay, Service, Shutdown,
    SocketRoute, Tap, Waker, alias_program, ask_to_stop, become_command, become_executor, boot_id,
    can_send, cgroup_root_for, collect_executor, compare_outputs, create_file, create_folder,
    current_user, default_audit_log, default_data_dir, describe, die, discard_range, disk,
    executor_above, exists_for, exit_like, exit_of, exited, file_id_for, file_owner, find_run_tags,
    host, inherited_variables, is_gone_or_hidden, is_locked, is_open_to_all, is_own_folder,
    is_port_taken, leave_cgroups, member, namespaces, notify_ready, notify_stopping, open_own_log,
    open_shared, own_identity, own_outputs, process, process_table, program_names,
    raise_open_files, real_path, reap_child, rename_over, replace_file, rule_out, run_if_helper,
    run_time, settle, socket_listener, spawn_detached, spawn_executor, suspend, sync_folder,
    table_is_filtered, tcp_listener, terminal_takes_utf8, total_memory, trees, truncate, try_lock,
    unit_of, unlock, uptime, user_behind_root, variable_key, wait_for_exits, wake, write_beneath,
};

// `cfg_select!` is not used, because rustfmt does not see the modules inside it.
#[cfg(target_os = "linux")]
mod linux;
#[cfg(target_os = "linux")]
use self::linux as system;

#[cfg(windows)]
mod windows;
#[cfg(windows)]
use self::windows as system;

#[cfg(not(any(target_os = "linux", windows)))]
compile_error!("opsctl runs on Linux and Windows only: it has no back end for this system");
