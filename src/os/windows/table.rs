//! The process table.
//!
//! A process keeps its parent's PID after the parent has ended, and another process may get that
//! number. `ProcessTree` rejects such links by their creation times.

use std::ffi::OsString;
use std::io;
use std::os::windows::ffi::OsStringExt;
use std::path::{Path, PathBuf};
use std::ptr::null_mut;

use windows_sys::Wdk::System::SystemInformation::{
    NtQuerySystemInformation, SystemProcessInformation,
};
use windows_sys::Win32::Foundation::{RtlNtStatusToDosError, STATUS_INFO_LENGTH_MISMATCH};
use windows_sys::Win32::System::ProcessStatus::{GetProcessMemoryInfo, PROCESS_MEMORY_COUNTERS};
use windows_sys::Win32::System::Threading::QueryFullProcessImageNameW;
use windows_sys::Win32::System::WindowsProgramming::{
    SYSTEM_PROCESS_INFORMATION, SYSTEM_THREAD_INFORMATION,
};

use super::host::EVERY_BOOT;
use super::parameters::{self, Parameters};
use super::pinned::Pinned;
use super::raw::{self, buffer, check};
use super::security::Token;
use super::spawn::system_folder;
use crate::model::{Identity, Pid, Process, ProcessState, UserId};

const THREAD_RUNNING: u32 = 2;
const THREAD_WAITING: u32 = 5;
const WAIT_SUSPENDED: u32 = 5;

/// Every process but the idle one and the console hosts, with the cheap fields only.
pub fn process_table() -> io::Result<Vec<Process>> {
    let mut table = snapshot()?;
    table.retain_mut(|process| {
        let Ok(Some(pinned)) = Pinned::open_pid(process.pid()) else { return true };
        if !pinned.identity().is(&process.identity) {
            return false;
        }
        add_user(process, &pinned);
        !(process.name.eq_ignore_ascii_case("conhost.exe") && is_console_host(&pinned))
    });
    Ok(table)
}

/// Whether exactly this process is alive. This needs no access rights to the process.
pub(super) fn lists(identity: &Identity) -> io::Result<bool> {
    Ok(snapshot()?.iter().any(|process| process.identity.is(identity)))
}

fn snapshot() -> io::Result<Vec<Process>> {
    let mut bytes = 1 << 20;
    loop {
        let mut answer = buffer(bytes);
        let place = answer.as_mut_ptr().cast();
        // SAFETY: `place` has room for `bytes`.
        match unsafe {
            NtQuerySystemInformation(SystemProcessInformation, place, bytes as u32, null_mut())
        } {
            // SAFETY: the call has filled it in.
            0.. => return Ok(unsafe { entries(place.cast()) }),
            STATUS_INFO_LENGTH_MISMATCH if bytes < 1 << 30 => bytes *= 2,
            // SAFETY: the call takes a number.
            status => raw::check_code(unsafe { RtlNtStatusToDosError(status) })?,
        }
    }
}

/// # Safety
///
/// `entry` is the first of a chain of process entries, each followed by its threads.
unsafe fn entries(mut entry: *const SYSTEM_PROCESS_INFORMATION) -> Vec<Process> {
    let mut table = Vec::new();
    loop {
        // SAFETY: the caller vouches for the chain, and a name lies in the same memory. Nothing
        // promises that an entry is aligned.
        unsafe {
            let found = entry.read_unaligned();
            let (threads, name) = (entry.add(1).cast(), found.ImageName);
            let threads = copy_of(threads, found.NumberOfThreads as usize);
            if !found.UniqueProcessId.is_null() && !threads.is_empty() {
                table.push(row(
                    &found,
                    &threads,
                    &copy_of(name.Buffer, usize::from(name.Length / 2)),
                ));
            }
            match found.NextEntryOffset {
                0 => return table,
                next => entry = entry.byte_add(next as usize),
            }
        }
    }
}

/// # Safety
///
/// `first` points at `count` items, aligned or not.
unsafe fn copy_of<T>(first: *const T, count: usize) -> Vec<T> {
    // SAFETY: the caller guarantees that there are `count` items.
    (0..count).map(|index| unsafe { first.add(index).read_unaligned() }).collect()
}

fn row(
    entry: &SYSTEM_PROCESS_INFORMATION,
    threads: &[SYSTEM_THREAD_INFORMATION],
    name: &[u16],
) -> Process {
    // The Windows headers do not name these times. A test compares them with `GetProcessTimes`.
    let time = |at: usize| u64::from_ne_bytes(std::array::from_fn(|it| entry.Reserved1[at + it]));
    let (created, user, kernel) = (time(24), time(32), time(40));
    let is_suspended = |it: &SYSTEM_THREAD_INFORMATION| {
        (it.ThreadState, it.WaitReason) == (THREAD_WAITING, WAIT_SUSPENDED)
    };
    let state = if threads.iter().all(is_suspended) {
        ProcessState::Stopped
    } else if threads.iter().any(|thread| thread.ThreadState == THREAD_RUNNING) {
        ProcessState::Running
    } else {
        ProcessState::Sleeping
    };
    let pid = Pid(entry.UniqueProcessId as u32);
    Process {
        identity: Identity { boot: EVERY_BOOT, pid, started: raw::ticks(created), inode: None },
        parent: Pid(entry.Reserved2 as u32),
        state,
        user: UserId::UNKNOWN,
        name: String::from_utf16_lossy(name),
        cpu_ms: user.saturating_add(kernel) / 10_000,
        memory_bytes: entry.WorkingSetSize as u64,
        threads: entry.NumberOfThreads,
        ..Process::default()
    }
}

/// The process that has this PID now, with the cheap fields only. Its thread count and whether it
/// is suspended are known only from the whole table.
pub fn process(pid: Pid) -> io::Result<Option<Process>> {
    let Some(pinned) = Pinned::open_pid(pid)? else { return Ok(None) };
    let (mut memory, bytes) =
        (PROCESS_MEMORY_COUNTERS::default(), size_of::<PROCESS_MEMORY_COUNTERS>());
    // SAFETY: the handle is open, and `memory` has the stated size. On failure it stays zero.
    unsafe { GetProcessMemoryInfo(pinned.raw(), &mut memory, bytes as u32) };
    let name = program(&pinned).and_then(|path| Some(path.file_name()?.to_string_lossy().into()));
    let mut process = Process {
        identity: pinned.identity(),
        parent: parameters::parent(&pinned)?,
        state: if pinned.has_exited()? { ProcessState::Zombie } else { ProcessState::Sleeping },
        user: UserId::UNKNOWN,
        name: name.unwrap_or_default(),
        cpu_ms: pinned.cpu_ms()?,
        memory_bytes: memory.WorkingSetSize as u64,
        ..Process::default()
    };
    add_user(&mut process, &pinned);
    Ok(Some(process))
}

fn add_user(process: &mut Process, pinned: &Pinned) {
    if let Ok(token) = Token::of(pinned.raw()) {
        (process.user, process.logon) = (token.user(), token.logon());
    }
}

/// Fills in `command`. What cannot be read stays empty.
pub fn describe(process: &mut Process) -> io::Result<()> {
    // Windows refuses even an administrator for some of its own processes.
    let Ok(Some(pinned)) = Pinned::open_pid(process.pid()) else { return Ok(()) };
    if pinned.identity().is(&process.identity) {
        process.command = Parameters::of(&pinned).and_then(|it| it.command()).unwrap_or_default();
    }
    Ok(())
}

pub(super) fn program(process: &Pinned) -> Option<PathBuf> {
    let mut path = vec![0; 1 << 15];
    let mut length = path.len() as u32;
    // SAFETY: the handle is open, and `path` has the stated length.
    check(unsafe { QueryFullProcessImageNameW(process.raw(), 0, path.as_mut_ptr(), &mut length) })
        .ok()?;
    Some(OsString::from_wide(path.get(..length as usize)?).into())
}

/// Windows starts a console host for each console, and ends it after the console's last process.
pub(super) fn is_console_host(process: &Pinned) -> bool {
    let is_the_systems =
        |path: &Path| path.as_os_str().eq_ignore_ascii_case(system_folder().join("conhost.exe"));
    program(process).is_some_and(|path| is_the_systems(&path))
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::os;

    #[test]
    fn the_table_and_a_handle_agree_on_this_process() {
        let by_handle = process(Pid(std::process::id())).unwrap().unwrap();
        let mut own = process_table().unwrap().into_iter().find(|it| it.pid() == by_handle.pid());
        let own = own.as_mut().unwrap();
        describe(own).unwrap();
        assert_eq!(
            (own.identity, own.parent, &own.name, own.user),
            (by_handle.identity, by_handle.parent, &by_handle.name, os::current_user())
        );
        assert_eq!(own.command, std::env::args().collect::<Vec<_>>());
        assert!(own.logon.is_some() && own.started() <= os::host().unwrap().now);
    }
}
