//! The machine's memory, clock and limits.

use std::time::Duration;

use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};
use rustix::time::{ClockId, clock_gettime};

use crate::model::Pid;

/// In bytes.
pub(crate) fn total_memory() -> u64 {
    // SAFETY: the call takes no pointer.
    let pages = unsafe { libc::sysconf(libc::_SC_PHYS_PAGES) };
    u64::try_from(pages).unwrap_or(0) * rustix::param::page_size() as u64
}

/// Time since boot: the same in every process, and unmoved by steps of the wall clock.
pub(crate) fn uptime() -> Duration {
    clock_gettime(ClockId::Monotonic).try_into().unwrap_or_default()
}

/// A process's exact CPU time, which changes whenever it wakes. `None`: unknown.
pub fn run_time(pid: Pid) -> Option<Duration> {
    // This is how `clock_getcpuclockid` numbers the clock. Calling it would cost a system call.
    let clock = !i32::try_from(pid.0).ok()? << 3 | 2;
    let mut time = libc::timespec::default();
    // SAFETY: the call only fills in `time`.
    let status = unsafe { libc::clock_gettime(clock, &mut time) };
    (status == 0).then(|| Duration::new(time.tv_sec as u64, time.tv_nsec as u32))
}

/// How many descriptors this process may have.
pub(crate) fn open_files() -> usize {
    getrlimit(Resource::Nofile).current.and_then(|it| it.try_into().ok()).unwrap_or(usize::MAX)
}

/// Lifts the limit on descriptors as far as allowed, and returns what it was.
pub(crate) fn raise_open_files() -> Option<u64> {
    let before = getrlimit(Resource::Nofile);
    let _ = setrlimit(Resource::Nofile, Rlimit { current: before.maximum, ..before });
    before.current
}

/// Makes later threads use the first one's heap. [`return_memory`] cannot shrink any other.
pub(crate) fn share_heap() {
    #[cfg(target_env = "gnu")]
    // SAFETY: the call takes only numbers.
    unsafe {
        libc::mallopt(libc::M_ARENA_MAX, 1)
    };
}

/// Gives the memory that this process has freed back to the system.
pub(crate) fn return_memory() {
    #[cfg(target_env = "gnu")]
    // SAFETY: the call touches only memory that is free.
    unsafe {
        libc::malloc_trim(0)
    };
}
