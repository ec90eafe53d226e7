//! What the embedded agent and its executors need in order to supervise processes.

mod account;
mod cgroup;
mod containment;
mod detach;
mod endpoint;
mod environment;
mod exit;
mod files;
mod launcher;
mod machine;
mod spawn;
mod waker;

pub use account::Account;
use cgroup::Cgroup;
pub use containment::{Containment, ContainmentSource, Hold, find_run_tags, trees};
pub use detach::become_executor;
pub(super) use detach::close_inherited_on_exec;
pub use endpoint::{Endpoint, Service, Shutdown, notify_ready, notify_stopping};
pub use environment::{inherited_variables, program_names, variable_key};
pub use exit::{collect_executor, die, exit_of, exited, reap_child};
pub use files::{
    create_file, create_folder, discard_range, is_open_to_all, is_own_folder, open_shared,
    sync_folder, write_beneath,
};
pub(super) use launcher::run_if_launcher;
pub use launcher::{settle, spawn_executor};
pub use machine::{raise_open_files, run_time, total_memory, uptime};
pub use waker::{Waker, wake};
