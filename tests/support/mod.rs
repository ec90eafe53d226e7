//! What the end-to-end tests share.

mod conda;
mod engine;
mod finished;
mod isolation;
mod lab;
mod nomad;
mod nomad_programs;
mod postgres;
mod released;
mod report;
mod tasks;
mod wait;

pub use engine::{Engine, engine_variables, with_engine};
pub use finished::Finished;
pub use isolation::{
    SealedHost, alone, isolated, isolated_as_root, repeated_as_root, skip, skip_unless_ci,
};
pub use lab::{Lab, free_port, identity_of, is_alive, signal};
pub use nomad::{Nomad, NomadOptions};
pub use nomad_programs::{
    nomad_variables, with_nomad, with_nomad_as_root, with_nomad_from, with_two_nomads,
};
pub use postgres::Postgres;
pub use released::{released_program, with_released_program};
pub use report::{Doctor, pids};
pub use tasks::{Family, Task};
pub use wait::{eventually, wait_until};
