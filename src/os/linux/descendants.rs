//! Everything that a process has started, directly or not.

use std::io;
use std::process::Command;

use super::supervise::close_inherited_on_exec;
use crate::model::Identity;
use crate::os::{become_executor, reap_children, trees};

/// The caller's descendants. Those that lose their parent become its children.
pub struct Descendants(Identity);

impl Descendants {
    /// Keeps the command from inheriting descriptors. It leaves the terminal when it calls `gather`.
    pub fn detach(command: &mut Command) -> io::Result<&mut Command> {
        close_inherited_on_exec().map(|()| command)
    }

    pub fn gather() -> io::Result<Self> {
        become_executor().map(Self)
    }

    /// Collects those that have ended, and says whether any are left.
    pub fn collect(&self) -> bool {
        reap_children(None).has_children
    }

    pub fn members(&self) -> io::Result<Vec<Identity>> {
        let mut members = trees(&[self.0])?;
        members.retain(|member| member.pid != self.0.pid);
        Ok(members)
    }
}
