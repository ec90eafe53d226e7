//! The conventions of the Windows API: wide strings, handles, and results that are zero on failure.

use std::ffi::OsStr;
use std::io;
use std::os::windows::ffi::OsStrExt;
use std::os::windows::io::{FromRawHandle, OwnedHandle};
use std::path::Path;
use std::time::Duration;

use windows_sys::Win32::Foundation::{FILETIME, HANDLE, INVALID_HANDLE_VALUE, WAIT_FAILED};
use windows_sys::Win32::System::Threading::{INFINITE, WaitForMultipleObjects};

use crate::model::Ticks;
use crate::os::access::folder_of;

/// Ticks are microseconds since 1970, which a JSON reader's doubles still hold exactly.
pub(super) const TICKS_PER_SECOND: u64 = 1_000_000;
/// The Unix epoch, in Windows' units of 100 ns since 1601.
const UNIX_EPOCH: u64 = 116_444_736_000_000_000;

/// Encodes `text` as UTF-16 with a final NUL. Fails if `text` contains a NUL.
pub(super) fn wide(text: impl AsRef<OsStr>) -> io::Result<Vec<u16>> {
    let units: Vec<u16> = text.as_ref().encode_wide().chain([0]).collect();
    match units[..units.len() - 1].contains(&0) {
        true => Err(io::Error::new(io::ErrorKind::InvalidInput, "a name or value holds a NUL")),
        false => Ok(units),
    }
}

/// # Safety
///
/// `start` points at a string that is terminated by a NUL.
pub(super) unsafe fn text_at(start: *const u16) -> String {
    // SAFETY: the caller vouches for every unit up to the NUL.
    unsafe {
        let length = (0..).take_while(|&at| *start.add(at) != 0).count();
        String::from_utf16_lossy(std::slice::from_raw_parts(start, length))
    }
}

/// The only form of `path` that may be longer than 260 characters. Its folder must exist.
pub(super) fn long_path(path: &Path) -> io::Result<Vec<u16>> {
    wide(folder_of(path).canonicalize()?.join(path.file_name().unwrap_or_default()))
}

pub(super) fn check(result: i32) -> io::Result<()> {
    if result == 0 { Err(io::Error::last_os_error()) } else { Ok(()) }
}

/// Checks the result of a function that returns an error code, or zero on success.
pub(super) fn check_code(code: u32) -> io::Result<()> {
    if code == 0 { Ok(()) } else { Err(io::Error::from_raw_os_error(code.cast_signed())) }
}

pub(super) fn is_error(error: &io::Error, code: u32) -> bool {
    error.raw_os_error() == Some(code.cast_signed())
}

/// # Safety
///
/// `handle` is what the last call returned, and has no other owner.
pub(super) unsafe fn own(handle: HANDLE) -> io::Result<OwnedHandle> {
    if handle.is_null() || handle == INVALID_HANDLE_VALUE {
        return Err(io::Error::last_os_error());
    }
    // SAFETY: the caller guarantees that the handle has no other owner.
    Ok(unsafe { OwnedHandle::from_raw_handle(handle) })
}

/// Zeroed memory that is aligned for any of the system's structures.
pub(super) fn buffer(bytes: usize) -> Vec<u64> {
    vec![0; bytes.div_ceil(size_of::<u64>())]
}

/// Waits for one of at most 64 handles, and returns its index. `None`: the time is up.
pub(super) fn wait_for_any(
    handles: &[HANDLE],
    timeout: Option<Duration>,
) -> io::Result<Option<usize>> {
    let rounded_up = |it: Duration| it.as_micros().div_ceil(1000).min((INFINITE - 1).into()) as u32;
    let millis = timeout.map_or(INFINITE, rounded_up);
    // SAFETY: the list has the stated length. A handle that is not valid only fails the call.
    match unsafe { WaitForMultipleObjects(handles.len() as u32, handles.as_ptr(), 0, millis) } {
        WAIT_FAILED => Err(io::Error::last_os_error()),
        index => Ok(Some(index as usize).filter(|&index| index < handles.len())),
    }
}

/// `time` as one number, in units of 100 ns.
pub(super) fn span(time: FILETIME) -> u64 {
    u64::from(time.dwHighDateTime) << 32 | u64::from(time.dwLowDateTime)
}

pub(super) fn ticks(since_1601: u64) -> Ticks {
    Ticks(since_1601.saturating_sub(UNIX_EPOCH) / 10)
}
