//! What the embedded agent and its executors need in order to supervise processes.

mod containment;
mod endpoint;
mod environment;
mod exit;
mod files;
mod launch;
mod machine;
mod service;
mod waker;

pub use containment::{Containment, ContainmentSource, Hold, find_run_tags, trees};
pub use endpoint::Endpoint;
pub use environment::{inherited_variables, program_names, variable_key};
pub(super) use exit::{children, remember_child};
pub use exit::{collect_executor, die, exit_of, exited, reap_child};
pub use files::{
    create_file, create_folder, discard_range, is_open_to_all, is_own_folder, open_shared,
    sync_folder, write_beneath,
};
pub use launch::{Account, become_executor, settle, spawn_executor};
pub use machine::{raise_open_files, run_time, total_memory, uptime};
pub use service::{Service, Shutdown, notify_ready, notify_stopping};
pub use waker::{Waker, wake};
