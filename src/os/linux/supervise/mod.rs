//! What the embedded agent and its executors need in order to keep processes.

mod account;
mod bell;
mod bounds;
mod cgroup;
mod endpoint;
mod exit;
mod files;
mod machine;
mod spawn;

pub use account::Account;
pub use bell::{Bell, ring};
pub use bounds::{Bounds, mark_of, trees};
pub use cgroup::Cgroup;
pub use endpoint::{Endpoint, Shutdown, notify_ready, notify_stopping};
pub use exit::{Exit, Reaped, collect_executor, die, exit_of, exited, reap_child};
pub use files::{
    Access, create_file, create_folder, discard_range, is_open_to_all, is_own_folder, open_shared,
    sync_folder, write_beneath,
};
pub use machine::{Machine, machine, raise_open_files, uptime};
pub use spawn::{Launch, become_executor, spawn_executor};
