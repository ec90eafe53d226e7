//! Everything that differs between operating systems, behind safe types.
//!
//! Each back end exports the same names. The other modules here hold the code that they share.
#![expect(unsafe_code, reason = "the one place for system calls that no crate wraps")]

mod access;
mod activity;
mod command;
mod descriptors;
mod event;
mod launch;
mod load;
mod machine;
mod net;
mod pinned;
mod threads;

pub use self::access::Readers;
pub(crate) use self::access::{
    Access, open_beneath, read_end, steps_inside, unless_damaged, unless_missing,
};
pub(crate) use self::activity::Activity;
pub(crate) use self::command::run_with_limit;
pub(crate) use self::descriptors::Descriptors;
pub(crate) use self::event::Reaped;
pub use self::event::{Exit, Interruption};
pub(crate) use self::launch::{Exec, ExecStreams, Launch, Usage};
pub use self::load::{HostLoad, HostMeter};
pub(crate) use self::machine::Machine;
pub use self::machine::system_version;
pub(crate) use self::net::is_own_address;
pub(crate) use self::pinned::exited;
pub use self::pinned::{own_identity, wait_for_exits};
pub use self::system::descendants::Descendants;
pub use self::system::file::{alias_program, real_path, replace_file};
pub(crate) use self::system::file::{
    default_audit_log, open_folder_lock, open_own_log, open_without_waiting, rename_over, touch,
    truncate, try_lock, unlock,
};
pub(crate) use self::system::holdings::HoldingsReader;
pub use self::system::holdings::is_port_taken;
pub(crate) use self::system::host::{
    PLATFORM, boot_id, file_owner, is_out_of_descriptors, table_is_filtered,
};
pub use self::system::host::{current_user, default_data_dir, host};
pub(crate) use self::system::listener::{Listener, SocketRoute, socket_listener, tcp_listener};
pub(crate) use self::system::member::member;
pub use self::system::pinned::Pinned;
pub(crate) use self::system::pinned::can_send;
pub(crate) use self::system::relay::executor_above;
pub use self::system::relay::{Received, Relay, become_command, exit_like};
pub(crate) use self::system::supervise::{
    Account, Containment, ExecProcess, Folder, Hold, Pipe, Waker, become_executor,
    collect_executor, connect_socket, create_beneath, create_file, create_folder, create_output,
    die, discard_range, exit_of, find_program, find_run_tags, has_only_cgroups_v2, is_at,
    is_open_to_all, is_own_folder, is_shortage, make_executable, notify_ready, notify_stopping,
    open_files, open_output, open_shared, parent_process, program_names, program_of,
    raise_open_files, reap_children, remove_tree, reserve, reserved, return_memory, settle,
    share_heap, spawn_executor, sync_folder, total_memory, trees, undeletable, uptime, usage,
    variable_key, wake, write_beneath,
};
pub use self::system::supervise::{
    ContainmentSource, Endpoint, Service, Shutdown, inherited_variables, run_time,
};
pub(crate) use self::system::supervise::{first_line_of, is_runnable, path_for, write_program};
pub use self::system::table::{describe, process, process_table};
pub use self::system::terminal::{Interruptions, suspend, terminal_takes_utf8};
pub(crate) use self::system::{
    FolderFinder, Freezer, activity, ask_to_stop, cgroup_root_for, compare_outputs, disk,
    empty_cgroups, exists_for, forwards, interfaces, is_gone_or_hidden, leave_cgroups,
    mount_points, mount_source, mount_sources, oom_kills, open_file, output_of, outside_cgroups,
    processes_besides, read_command, shell, spawn_detached, unit_of, user_behind_root, variable,
    writing_elsewhere,
};
pub use self::system::{
    file_id_for, is_locked, limit_memory, namespaces, own_command, proportional_memory,
    run_if_helper, run_tap,
};
pub(crate) use self::threads::{blocking, blocking_io, spawn_or_run};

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
