//! What the agent tells jobs about this machine.

use std::time::Duration;

use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};
use rustix::time::{ClockId, clock_gettime};

pub struct Machine {
    pub name: String,
    pub memory_mb: u64,
    /// Named as Nomad names them, such as `kernel.name`.
    pub attributes: Vec<(&'static str, String)>,
}

pub fn machine() -> Machine {
    use sysinfo::System;
    let name = System::host_name().unwrap_or_default();
    // SAFETY: the call takes no pointer.
    let pages = unsafe { libc::sysconf(libc::_SC_PHYS_PAGES) };
    let memory = u64::try_from(pages).unwrap_or(0) * rustix::param::page_size() as u64;
    let cpu = match std::env::consts::ARCH {
        "x86_64" => "amd64",
        "aarch64" => "arm64",
        "x86" => "386",
        other => other,
    };
    let cores = std::thread::available_parallelism().map_or(1, usize::from);
    let attributes = vec![
        ("cpu.arch", cpu.to_owned()),
        ("cpu.numcores", cores.to_string()),
        ("kernel.arch", std::env::consts::ARCH.to_owned()),
        ("kernel.name", "linux".to_owned()),
        ("kernel.version", System::kernel_version().unwrap_or_default()),
        ("memory.totalbytes", memory.to_string()),
        ("os.name", System::distribution_id()),
        ("os.version", System::os_version().unwrap_or_default()),
        ("unique.hostname", name.clone()),
    ];
    Machine { name, memory_mb: memory >> 20, attributes }
}

/// Time since boot: the same in every process, and unmoved by steps of the wall clock.
pub fn uptime() -> Duration {
    clock_gettime(ClockId::Monotonic).try_into().unwrap_or_default()
}

/// Lifts the limit on descriptors as far as allowed, and returns what it was.
pub fn raise_open_files() -> Option<u64> {
    let before = getrlimit(Resource::Nofile);
    let _ = setrlimit(Resource::Nofile, Rlimit { current: before.maximum, ..before });
    before.current
}
