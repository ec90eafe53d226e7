//! What the kernel says that processes cost.

use std::fs;
use std::process::Command;
use std::time::{Duration, Instant};

use rustix::process::{Pid, WaitId, WaitIdOptions};

pub fn processes() -> impl Iterator<Item = Pid> {
    let names = fs::read_dir("/proc").unwrap().flatten().map(|entry| entry.file_name());
    names.filter_map(|name| Pid::from_raw(name.to_str()?.parse().ok()?))
}

/// The number after `label` in a file such as `/proc/meminfo`.
pub fn field(path: &str, label: &str) -> Option<u64> {
    let text = fs::read_to_string(path).ok()?;
    text.lines().find_map(|line| line.strip_prefix(label))?.split_whitespace().next()?.parse().ok()
}

pub fn pss_kib(process: Pid) -> u64 {
    field(&format!("/proc/{process}/smaps_rollup"), "Pss:").unwrap_or_default()
}

/// The CPU time of all the process's threads, to the nanosecond. Zero once it has been reaped.
#[expect(unsafe_code, reason = "no crate in use reads the clock of another process")]
pub fn cpu(process: Pid) -> Duration {
    let (mut clock, mut time) = (0, libc::timespec::default());
    // SAFETY: each call writes only to the variable that it is lent.
    unsafe {
        if libc::clock_getcpuclockid(process.as_raw_pid(), &mut clock) == 0 {
            libc::clock_gettime(clock, &mut time);
        }
    }
    Duration::new(time.tv_sec as u64, time.tv_nsec as u32)
}

pub struct Cost {
    pub wall: Duration,
    pub cpu: Duration,
}

/// Runs a command, which must succeed.
pub fn cost(command: &mut Command) -> Cost {
    let start = Instant::now();
    let mut child = command.spawn().unwrap();
    let pid = Pid::from_child(&child);
    rustix::process::waitid(WaitId::Pid(pid), WaitIdOptions::EXITED | WaitIdOptions::NOWAIT)
        .unwrap();
    let cost = Cost { wall: start.elapsed(), cpu: cpu(pid) };
    assert!(child.wait().unwrap().success(), "{command:?} has failed");
    cost
}

pub fn millis(time: Duration) -> f64 {
    time.as_secs_f64() * 1000.0
}

pub fn median(values: impl IntoIterator<Item = f64>) -> Option<f64> {
    let mut values: Vec<_> = values.into_iter().collect();
    values.sort_by(f64::total_cmp);
    values.get(values.len() / 2).copied()
}
