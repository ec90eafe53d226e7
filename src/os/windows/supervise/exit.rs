//! Learning that a process has ended, and how.

use std::ffi::c_void;
use std::io;
use std::ptr::null_mut;
use std::sync::{Mutex, MutexGuard, PoisonError};

use tokio::sync::Notify;
use windows_sys::Win32::Foundation::INVALID_HANDLE_VALUE;
use windows_sys::Win32::System::Threading::{
    GetCurrentProcess, INFINITE, RegisterWaitForSingleObject, TerminateProcess, UnregisterWaitEx,
    WT_EXECUTEINWAITTHREAD, WT_EXECUTEONLYONCE,
};

use crate::os::windows::pinned::KILLED;
use crate::os::windows::raw::check;
use crate::os::{Exit, Pinned, Reaped};

/// The children that this process has started and not yet collected. Windows keeps no such list.
static CHILDREN: Mutex<Vec<Pinned>> = Mutex::new(Vec::new());

pub(in crate::os::windows) fn children() -> MutexGuard<'static, Vec<Pinned>> {
    CHILDREN.lock().unwrap_or_else(PoisonError::into_inner)
}

pub(in crate::os::windows) fn remember_child(child: Pinned) {
    children().push(child);
}

/// Collects every child that has ended, without waiting.
pub(crate) fn reap_children(main: Option<&Pinned>) -> Reaped {
    let mut children = children();
    let ended: Vec<_> = children.extract_if(.., |it| it.has_exited().unwrap_or(false)).collect();
    let main = ended.iter().find(|it| main.is_some_and(|main| main.identity() == it.identity()));
    Reaped { exit: main.map(Pinned::exit), has_children: !children.is_empty() }
}

/// Windows has no zombies, so closing the handle is enough.
pub(crate) fn collect_executor(_: &Pinned) {}

/// How a process that is not the caller's child has ended.
pub(crate) fn exit_of(process: &Pinned) -> Exit {
    process.exit()
}

/// Completes when the process has ended, or fails if it cannot be watched.
pub(crate) async fn watch_exit(process: &Pinned) -> io::Result<()> {
    let watch = Watch::on(process)?;
    watch.ended.notified().await;
    Ok(())
}

/// A wait in the system's thread pool.
struct Watch<'a> {
    /// The wait's handle, stored as a number so that it can be sent between threads.
    registration: usize,
    ended: Box<Notify>,
    _process: &'a Pinned,
}

impl<'a> Watch<'a> {
    fn on(process: &'a Pinned) -> io::Result<Self> {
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
        check(registered).map(|()| Self { registration: wait as usize, ended, _process: process })
    }
}

impl Drop for Watch<'_> {
    fn drop(&mut self) {
        // SAFETY: the wait is registered. The second argument makes the call wait for the callback.
        unsafe { UnregisterWaitEx(self.registration as _, INVALID_HANDLE_VALUE) };
    }
}

/// Ends the calling process as a kill does: at once, and with no crash report.
pub(crate) fn die() -> ! {
    // SAFETY: the handle is always valid.
    unsafe { TerminateProcess(GetCurrentProcess(), KILLED) };
    std::process::abort()
}
