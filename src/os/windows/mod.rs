//! The Windows back end: process handles, job objects, consoles and named pipes.
//!
//! `docs/windows.md` says what differs from Linux, and what has been tested where.

#[cfg(not(target_pointer_width = "64"))]
compile_error!("opsctl reads other processes' memory, and so needs a 64-bit build on Windows");

mod absent;
mod command_line;
mod console;
pub(super) mod descendants;
mod event;
pub(super) mod file;
pub(super) mod holdings;
pub(super) mod host;
mod job;
pub(super) mod listener;
pub(super) mod member;
mod parameters;
pub(super) mod pinned;
mod raw;
pub(super) mod relay;
mod security;
mod sockets;
mod spawn;
pub(super) mod supervise;
pub(super) mod table;
pub(super) mod terminal;

pub(crate) use absent::{
    FolderFinder, Freezer, activity, cgroup_root_for, compare_outputs, empty_cgroups, exists_for,
    forwards, interfaces, is_gone_or_hidden, leave_cgroups, mount_points, mount_source,
    mount_sources, oom_kills, open_file, output_of, outside_cgroups, processes_besides,
    spawn_detached, unit_of, variable, writing_elsewhere,
};
pub use absent::{file_id_for, is_locked, namespaces, proportional_memory, run_tap};
pub(crate) use console::ask_to_stop;
pub use console::run_if_helper;
pub(crate) use host::{disk, user_behind_root};
// The command is all that describes a process here.
pub(crate) use table::describe as read_command;

/// Runs a command line as the system's shell does.
pub(crate) fn shell(line: &str) -> std::process::Command {
    use std::os::windows::process::CommandExt;
    let mut command = std::process::Command::new("cmd.exe");
    command.raw_arg(format!("/d /s /c \"{line}\""));
    command
}

pub fn own_command() -> std::io::Result<std::process::Command> {
    std::env::current_exe().map(std::process::Command::new)
}

/// Does nothing: only a limit on time holds here.
pub fn limit_memory(_bytes: u64) {}
