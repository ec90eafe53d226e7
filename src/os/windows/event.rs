//! The event by which one opsctl process wakes another. It replaces Linux's SIGURG.

use std::io;
use std::os::windows::io::{AsRawHandle, OwnedHandle};

use windows_sys::Win32::Foundation::HANDLE;
use windows_sys::Win32::System::Threading::{
    CreateEventW, EVENT_MODIFY_STATE, OpenEventW, SetEvent,
};

use super::raw::{check, own, wide};
use super::security::Descriptor;
use crate::model::Identity;
use crate::os::own_identity;

/// An auto-reset event: it is cleared when it wakes a waiter.
pub(super) struct Event(OwnedHandle);

impl Event {
    /// Creates the event that [`Event::wake`] sets to wake this process.
    pub(super) fn listen() -> io::Result<Self> {
        let (name, private) = (name_for(&own_identity()?)?, Descriptor::private()?);
        // SAFETY: both pointers outlive the call, which gives a new handle.
        unsafe { own(CreateEventW(&private.attributes(), 0, 0, name.as_ptr())) }.map(Self)
    }

    pub(super) fn unnamed() -> io::Result<Self> {
        // SAFETY: both pointers may be null, and the call gives a new handle.
        unsafe { own(CreateEventW(std::ptr::null(), 0, 0, std::ptr::null())) }.map(Self)
    }

    /// Wakes `process`. Fails with `NotFound` if that process is not listening.
    pub(super) fn wake(process: &Identity) -> io::Result<()> {
        // SAFETY: the name is terminated, and the call gives a new handle.
        Self(unsafe { own(OpenEventW(EVENT_MODIFY_STATE, 0, name_for(process)?.as_ptr())) }?).set()
    }

    pub(super) fn set(&self) -> io::Result<()> {
        // SAFETY: the handle is open.
        check(unsafe { SetEvent(self.raw()) })
    }

    pub(super) fn raw(&self) -> HANDLE {
        self.0.as_raw_handle()
    }
}

/// The name is global, because a service and an operator are in different sessions.
fn name_for(process: &Identity) -> io::Result<Vec<u16>> {
    wide(format!(r"Global\opsctl-bell-{}-{}", process.pid, process.started.0))
}
