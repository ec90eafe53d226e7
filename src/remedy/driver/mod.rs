//! Putting the task driver into Nomad's plugin folder, taking it out, and saying how it stands.
//!
//! `site` reads the facts once. `install`, `uninstall` and `status` decide from those alone.

mod config;
mod install;
mod program;
mod site;
mod status;
#[cfg(test)]
mod tests;
mod uninstall;

pub use self::site::{DriverPaths, DriverSite};
pub use self::status::DriverStatus;
