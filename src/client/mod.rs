//! The agent API: one client for Nomad and for the embedded agent.
//!
//! `transport` makes requests; the other files add the calls for one topic each.

mod address;
mod error;
mod node;
mod tls;
mod transport;

pub use address::{Address, BadAddress};
pub use error::ClientError;
pub use reqwest::Method;
pub use tls::Tls;
pub use transport::{Client, Reply, Request, Settings};
