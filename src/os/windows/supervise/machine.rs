//! The machine's memory, clock and limits.

use std::time::Duration;

use windows_sys::Win32::System::SystemInformation::{GlobalMemoryStatusEx, MEMORYSTATUSEX};
use windows_sys::Win32::System::WindowsProgramming::QueryUnbiasedInterruptTime;

use crate::model::Pid;

/// The physical memory, in bytes.
pub(crate) fn total_memory() -> u64 {
    let length = size_of::<MEMORYSTATUSEX>() as u32;
    let mut status = MEMORYSTATUSEX { dwLength: length, ..MEMORYSTATUSEX::default() };
    // SAFETY: the structure states its size. On failure it stays zero.
    unsafe { GlobalMemoryStatusEx(&mut status) };
    status.ullTotalPhys
}

/// Time since boot. It is the same in every process, and ignores changes to the wall clock.
pub(crate) fn uptime() -> Duration {
    let mut hundreds_of_nanos = 0;
    // SAFETY: the call fills in the number.
    unsafe { QueryUnbiasedInterruptTime(&mut hundreds_of_nanos) };
    Duration::from_micros(hundreds_of_nanos / 10)
}

/// Always `None`: Windows counts CPU time in whole ticks, so a short wake-up may not show.
pub fn run_time(_: Pid) -> Option<Duration> {
    None
}

/// How many handles a process may have.
pub(crate) fn open_files() -> usize {
    1 << 24
}

/// Windows has no limit on handles to raise.
pub(crate) fn raise_open_files() -> Option<u64> {
    None
}

/// Does nothing: the heap of Windows gives freed memory back by itself.
pub(crate) fn return_memory() {}

/// Does nothing: all threads have one heap.
pub(crate) fn share_heap() {}
