//! What the agent tells jobs about this machine.

use std::env::consts::{ARCH, OS};

use sysinfo::System;

pub(crate) struct Machine {
    pub name: String,
    pub memory_mb: u64,
    /// Named as Nomad names them, such as `kernel.name`.
    pub attributes: Vec<(&'static str, String)>,
}

impl Machine {
    pub(crate) fn this() -> Self {
        let (name, memory) = (System::host_name().unwrap_or_default(), super::total_memory());
        let cpu = match ARCH {
            "x86_64" => "amd64",
            "aarch64" => "arm64",
            "x86" => "386",
            other => other,
        };
        let cores = std::thread::available_parallelism().map_or(1, usize::from);
        let attributes = vec![
            ("cpu.arch", cpu.to_owned()),
            ("cpu.numcores", cores.to_string()),
            ("kernel.arch", ARCH.to_owned()),
            ("kernel.name", OS.to_owned()),
            ("kernel.version", System::kernel_version().unwrap_or_default()),
            ("memory.totalbytes", memory.to_string()),
            ("os.name", System::distribution_id()),
            ("os.version", System::os_version().unwrap_or_default()),
            ("unique.hostname", name.clone()),
        ];
        Self { name, memory_mb: memory >> 20, attributes }
    }
}

/// `Linux (Debian GNU/Linux 12), kernel 6.1.0-18-amd64, x86_64`
pub fn system_version() -> String {
    let unknown = || "unknown".to_owned();
    let system = sysinfo::System::long_os_version().unwrap_or_else(|_| unknown());
    let kernel = sysinfo::System::kernel_version().unwrap_or_else(|_| unknown());
    format!("{system}, kernel {kernel}, {}", std::env::consts::ARCH)
}
