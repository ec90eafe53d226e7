//! What the embedded agent and its executors need in order to supervise processes.

mod account;
mod cgroup;
mod containment;
mod detach;
mod endpoint;
mod environment;
mod exec;
mod exit;
mod files;
mod folder;
mod inheritance;
mod install;
mod launcher;
mod machine;
mod output;
mod plugin;
mod scope;
mod spawn;
mod waker;

pub(crate) use account::Account;
use cgroup::Cgroup;
pub(crate) use cgroup::has_only_cgroups_v2;
pub use containment::ContainmentSource;
pub(crate) use containment::{Containment, Hold, find_run_tags, trees};
pub(crate) use detach::become_executor;
pub(super) use detach::{become_subreaper, close_inherited_on_exec};
pub use endpoint::{Endpoint, Service, Shutdown};
pub(crate) use endpoint::{notify_ready, notify_stopping};
pub use environment::inherited_variables;
pub(crate) use environment::{program_names, variable_key};
pub(crate) use exec::ExecProcess;
pub(crate) use exit::{collect_executor, die, exit_of, reap_children, watch_exit};
pub(crate) use files::{
    create_beneath, create_file, create_folder, discard_range, is_at, is_open_to_all,
    is_own_folder, is_shortage, open_shared, reserve, reserved, sync_folder, undeletable,
    write_beneath,
};
pub(crate) use folder::{Folder, remove_tree};
pub(crate) use install::{first_line_of, is_runnable, path_for, write_program};
pub(super) use launcher::run_if_launcher;
pub(crate) use launcher::{settle, spawn_executor};
pub use machine::run_time;
pub(crate) use machine::{
    open_files, raise_open_files, return_memory, share_heap, total_memory, uptime,
};
pub(crate) use output::{Pipe, create_output, open_output};
pub(crate) use plugin::{
    connect_socket, find_program, make_executable, parent_process, program_of, usage,
};
pub(crate) use waker::{Waker, wake};
