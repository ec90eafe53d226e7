//! The agent API: one client for Nomad and for the embedded agent.
//!
//! `transport` makes requests; the other files add the calls for one topic each. `engine` uses
//! the same transport for a container engine.

mod address;
mod allocation;
mod cluster;
mod driver_setup;
mod engine;
mod error;
mod exec;
mod job;
mod limits;
mod node;
mod permission;
mod repair;
mod session;
mod tls;
mod transport;
mod watch;

pub use address::Address;
pub use allocation::{Log, start_of_last};
pub(crate) use engine::EngineClient;
pub use error::ClientError;
pub use job::JobRef;
pub use reqwest::Method;
pub use session::{LookupError, Session, job_namespace};
pub use tls::Tls;
pub use transport::{Client, Request, Settings};
