//! Learning that a process has ended, and how.

use std::ffi::c_void;
use std::ptr::null_mut;
use std::sync::{Mutex, MutexGuard, PoisonError};
use std::time::Duration;

use tokio::sync::Notify;
use windows_sys::Win32::Foundation::INVALID_HANDLE_VALUE;
use windows_sys::Win32::System::Threading::{
    GetCurrentProcess, INFINITE, RegisterWaitForSingleObject, TerminateProcess, UnregisterWaitEx,
    WT_EXECUTEINWAITTHREAD, WT_EXECUTEONLYONCE,
};

use crate::os::windows::pinned::KILLED;
use crate::os::{Exit, Pinned, Reaped};

/// The children that this process has started and not yet collected. Windows keeps no such list.
static CHILDREN: Mutex<Vec<Pinned>> = Mutex::new(Vec::new());

pub(in crate::os::windows) fn children() -> MutexGuard<'static, Vec<Pinned>> {
    CHILDREN.lock().unwrap_or_else(PoisonError::into_inner)
}

pub(in crate::os::windows) fn remember_child(child: Pinned) {
    children().push(child);
}

/// Collects one child that has ended, without waiting.
pub fn reap_child() -> Reaped {
    let mut children = children();
    match children.iter().position(|child| child.has_exited().unwrap_or(false)) {
        Some(index) => {
            let child = children.swap_remove(index);
            Reaped::Child(child.identity().pid, child.exit())
        }
        None if children.is_empty() => Reaped::NoChildren,
        None => Reaped::AllRunning,
    }
}

/// Windows has no zombies, so closing the handle is enough.
pub fn collect_executor(_: &Pinned) {}

/// How a process that is not the caller's child has ended.
pub fn exit_of(process: &Pinned) -> Exit {
    process.exit()
}

/// Completes when the process has ended.
pub async fn exited(process: &Pinned) {
    if let Some(watch) = Watch::on(process) {
        return watch.ended.notified().await;
    }
    while !process.has_exited().unwrap_or(false) {
        tokio::time::sleep(Duration::from_millis(100)).await;
    }
}

/// A wait in the system's thread pool.
struct Watch<'a> {
    /// The wait's handle, stored as a number so that it can be sent between threads.
    registration: usize,
    ended: Box<Notify>,
    _process: &'a Pinned,
}

impl<'a> Watch<'a> {
    fn on(process: &'a Pinned) -> Option<Self> {
        unsafe extern "system" fn tell(ended: *mut c_void, _: bool) {
            // SAFETY: dropping the watch waits for this call before it frees the box.
            unsafe { &*ended.cast::<Notify>() }.notify_one();
        }
        let (ended, mut wait) = (Box::new(Notify::new()), null_mut());
        let (context, flags) =
            ((&raw const *ended).cast(), WT_EXECUTEONLYONCE | WT_EXECUTEINWAITTHREAD);
        // SAFETY: the watch keeps both the handle and the box for as long as it is registered.
        let registered = unsafe {
            RegisterWaitForSingleObject(
                &mut wait,
                process.raw(),
                Some(tell),
                context,
                INFINITE,
                flags,
            )
        };
        (registered != 0).then(|| Self { registration: wait as usize, ended, _process: process })
    }
}

impl Drop for Watch<'_> {
    fn drop(&mut self) {
        // SAFETY: the wait is registered. The second argument makes the call wait for the callback.
        unsafe { UnregisterWaitEx(self.registration as _, INVALID_HANDLE_VALUE) };
    }
}

/// Ends the calling process as a kill does: at once, and with no crash report.
pub fn die() -> ! {
    // SAFETY: the handle is always valid.
    unsafe { TerminateProcess(GetCurrentProcess(), KILLED) };
    std::process::abort()
}
