//! Everything that a process has started, directly or not.

use std::io;
use std::mem::ManuallyDrop;
use std::os::windows::process::CommandExt;
use std::process::Command;

use windows_sys::Win32::System::Threading::CREATE_NO_WINDOW;

use super::job::Job;
use crate::model::Identity;

/// A job around the caller. It is never closed, since that would kill the caller too.
pub struct Descendants(ManuallyDrop<Job>);

impl Descendants {
    /// Keeps the command out of the terminal's reach, on a console of its own.
    pub fn detach(command: &mut Command) -> io::Result<&mut Command> {
        Ok(command.creation_flags(CREATE_NO_WINDOW))
    }

    pub fn gather() -> io::Result<Self> {
        let job = Job::unnamed()?;
        job.enter().map(|()| Self(ManuallyDrop::new(job)))
    }

    /// Says whether any may be left.
    pub fn collect(&self) -> bool {
        !self.members().is_ok_and(|members| members.is_empty())
    }

    pub fn members(&self) -> io::Result<Vec<Identity>> {
        self.0.members()
    }
}
