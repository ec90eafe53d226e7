//! The Linux back end: `/proc`, pidfds and cgroups.

mod cgroups;
pub(super) mod descendants;
pub(super) mod file;
mod folders;
mod freezer;
pub(super) mod holdings;
pub(super) mod host;
pub(super) mod listener;
mod listening;
mod logs;
pub(super) mod member;
mod memory;
mod mounts;
mod network;
pub(super) mod pinned;
mod prefilter;
mod procfs;
mod rehome;
pub(super) mod relay;
mod service;
mod sockets;
pub(super) mod supervise;
pub(super) mod table;
mod tap;
pub(super) mod terminal;
mod wait;

pub(crate) use cgroups::empty_cgroups;
pub(crate) use folders::FolderFinder;
pub use folders::{file_id_for, namespaces};
pub(crate) use freezer::Freezer;
pub use holdings::is_locked;
pub(crate) use holdings::{compare_outputs, variable};
pub(crate) use logs::{oom_kills, output_of};
pub use memory::proportional_memory;
pub(crate) use mounts::{cgroup_root_for, mount_points, mount_source, mount_sources};
pub(crate) use network::{forwards, interfaces};
pub(crate) use pinned::ask_to_stop;
pub(crate) use prefilter::{open_file, outside_cgroups, writing_elsewhere};
pub(crate) use rehome::{leave_cgroups, spawn_detached};
pub(crate) use service::{disk, exists_for, unit_of};
pub(crate) use table::{activity, is_gone_or_hidden, processes_besides, read_command};
pub use tap::run_tap;

/// Does the work of a helper process, if the back end has started this process as one.
pub fn run_if_helper() {
    freezer::run_if_helper();
    supervise::run_if_launcher();
}

/// This very program, even if its file has been replaced since it started.
pub fn own_command() -> std::io::Result<std::process::Command> {
    let mut command = std::process::Command::new("/proc/self/exe");
    std::os::unix::process::CommandExt::arg0(&mut command, "opsctl");
    Ok(command)
}

/// The calling process ends, without a core dump, if it asks for more memory than this.
pub fn limit_memory(bytes: u64) {
    use rustix::process::{Resource, Rlimit, setrlimit};
    // Either fails only if the limit is lower already.
    for (resource, limit) in [(Resource::Data, Some(bytes)), (Resource::Core, Some(0))] {
        let _ = setrlimit(resource, Rlimit { current: limit, maximum: limit });
    }
}

/// Runs a command line as the system's shell does.
pub(crate) fn shell(line: &str) -> std::process::Command {
    let mut command = std::process::Command::new("/bin/sh");
    command.args(["-c", line]);
    command
}

/// Who is acting, if they have borrowed root's rights.
pub(crate) fn user_behind_root() -> Option<String> {
    std::env::var("SUDO_USER").ok()
}
