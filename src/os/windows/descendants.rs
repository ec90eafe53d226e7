//! Everything that a process has started, directly or not.

use std::io;
use std::mem::ManuallyDrop;
use std::os::windows::process::CommandExt;
use std::process::Command;

use windows_sys::Win32::System::Threading::CREATE_NO_WINDOW;

use super::job::Job;
use crate::model::Identity;

/// A job that contains the caller. It is never closed, since that would kill the caller too.
pub struct Descendants(ManuallyDrop<Job>);

impl Descendants {
    /// Gives the command its own console, so that the terminal's events do not reach it.
    pub fn detach(command: &mut Command) -> io::Result<&mut Command> {
        Ok(command.creation_flags(CREATE_NO_WINDOW))
    }

    pub fn gather() -> io::Result<Self> {
        let job = Job::unnamed()?;
        job.enter().map(|()| Self(ManuallyDrop::new(job)))
    }

    /// Returns whether any descendant may still be alive.
    pub fn collect(&self) -> bool {
        !self.members().is_ok_and(|members| members.is_empty())
    }

    pub fn members(&self) -> io::Result<Vec<Identity>> {
        self.0.members()
    }
}
