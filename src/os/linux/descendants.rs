//! Everything that a process has started, directly or not.

use std::io;
use std::process::Command;

use super::{become_executor, reap_child, trees};
use crate::model::Identity;
use crate::os::Reaped;

/// The caller's descendants. Those that lose their parent become its children.
pub struct Descendants(Identity);

impl Descendants {
    /// Keeps the command out of the terminal's reach. A `Descendants` sees to that by itself here.
    pub fn detach(command: &mut Command) -> &mut Command {
        command
    }

    /// Call it before opening anything.
    pub fn gather() -> io::Result<Self> {
        become_executor().map(Self)
    }

    /// Collects those that have ended, and says whether any are left.
    pub fn collect(&self) -> bool {
        loop {
            match reap_child() {
                Reaped::Child(..) => {}
                Reaped::AllRunning => return true,
                Reaped::NoChildren => return false,
            }
        }
    }

    pub fn members(&self) -> io::Result<Vec<Identity>> {
        let mut members = trees(&[self.0])?;
        members.retain(|member| member.pid != self.0.pid);
        Ok(members)
    }
}
