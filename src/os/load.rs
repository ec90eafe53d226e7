//! How busy the host as a whole is.

use sysinfo::System;

/// A figure is `None` if the system does not give it.
#[derive(Clone, Copy, Debug, Default)]
pub struct HostLoad {
    /// In percent of all cores, since the previous reading.
    pub cpu: Option<f32>,
    /// What is not available to new programs, and the total, in bytes.
    pub memory: Option<(u64, u64)>,
    /// The load average of the last minute.
    pub average: Option<f64>,
}

/// Keeps the CPU times of the previous reading.
#[derive(Default)]
pub struct HostMeter(Option<System>);

impl HostMeter {
    pub fn read(&mut self) -> HostLoad {
        let is_first = self.0.is_none();
        self.0 = self.0.take().or_else(|| System::new().ok());
        let Some(system) = &mut self.0 else { return HostLoad::default() };
        system.refresh_cpu_usage();
        system.refresh_memory();
        let total = system.total_memory();
        // On Windows the library would make up a load average.
        let average = super::PLATFORM.is_linux().then(|| System::load_average().ok());
        HostLoad {
            cpu: (!is_first && !system.cpus().is_empty()).then(|| system.global_cpu_usage()),
            memory: (total > 0).then(|| (total.saturating_sub(system.available_memory()), total)),
            average: average.flatten().map(|it| it.one),
        }
    }
}
