//! What the host and each allocation use, measured when it is asked for.

use std::io;
use std::path::Path;
use std::time::{Duration, Instant};

use axum::extract::{self, Extension};
use jiff::Timestamp;
use serde_json::{Map, Value, json};
use sysinfo::{CpuRefreshKind, DiskRefreshKind, Disks, System};

use super::reply::{Agent, Answer, Failure, answer, nanos};
use crate::agent::state::{Allocation, Run};
use crate::model::{AllocId, Process};
use crate::os;

/// CPU use is the difference between two readings.
const SAMPLE: Duration = Duration::from_millis(200);

/// The host's CPU and disk, for display only: the agent does not allocate them. Zero if unknown.
#[derive(Clone, Default)]
pub(super) struct Capacity {
    pub cores: u64,
    pub core_mhz: u64,
    /// The size of the disk that holds the data folder.
    pub disk: Disk,
}

impl Capacity {
    pub(super) fn measure(data: &Path) -> Self {
        let disk = Disk::holding(data).unwrap_or_default();
        let Ok(mut system) = System::new() else { return Self { disk, ..Self::default() } };
        system.refresh_cpu_list(CpuRefreshKind::nothing().with_frequency());
        let core_mhz = system.cpus().first().map_or(0, sysinfo::Cpu::frequency);
        Self { cores: system.cpus().len() as u64, core_mhz, disk }
    }

    /// Converts `percent` of one core.
    fn mhz(&self, percent: f64) -> f64 {
        percent / 100.0 * self.core_mhz as f64
    }
}

#[derive(Clone, Default)]
pub(super) struct Disk {
    pub device: String,
    pub size: u64,
    available: u64,
}

impl Disk {
    fn holding(path: &Path) -> Option<Self> {
        // Only the one disk is asked for its size: another may be a network mount that hangs.
        let mut disks =
            Disks::new_with_refreshed_list_specifics(DiskRefreshKind::nothing()).ok()?;
        let above = disks.iter_mut().filter(|disk| path.starts_with(disk.mount_point()));
        let disk = above.max_by_key(|disk| disk.mount_point().as_os_str().len())?;
        disk.refresh_specifics(DiskRefreshKind::nothing().with_storage());
        let device = disk.name().to_string_lossy().into_owned();
        Some(Self { device, size: disk.total_space(), available: disk.available_space() })
    }
}

pub(super) async fn of_host(agent: Agent, Extension(capacity): Extension<Capacity>) -> Answer {
    let data = agent.setup.layout.root().to_owned();
    let body = os::blocking_io(move || {
        let mut system = System::new().map_err(io::Error::other)?;
        system.refresh_cpu_usage();
        std::thread::sleep(SAMPLE.max(sysinfo::MINIMUM_CPU_UPDATE_INTERVAL));
        system.refresh_cpu_usage();
        system.refresh_memory();
        let percent = f64::from(system.global_cpu_usage()) * capacity.cores as f64;
        let disk = Disk::holding(&data).map(|Disk { device, size, available }| {
            let used = size.saturating_sub(available);
            json!({"Device": device, "Size": size, "Used": used, "Available": available})
        });
        Ok(json!({
        "Uptime": os::uptime().as_secs(),
            "CPUTicksConsumed": capacity.mhz(percent),
            "DiskStats": disk.into_iter().collect::<Value>(),
            "Memory": {
                "Total": system.total_memory(),
                "Used": system.used_memory(),
                "Available": system.available_memory(),
                "Free": system.free_memory(),
            },
        }))
    });
    answer(&agent.view(), body.await.map_err(unmeasured)?)
}

pub(super) async fn of_allocation(
    agent: Agent,
    extract::Path(id): extract::Path<AllocId>,
    Extension(capacity): Extension<Capacity>,
) -> Answer {
    let state = agent.view();
    let allocation = state.allocations.get(&id).ok_or_else(|| Failure::not_found("alloc"))?.clone();
    answer(
        &state,
        os::blocking_io(move || measure(&allocation, &capacity)).await.map_err(unmeasured)?,
    )
}

fn unmeasured(error: io::Error) -> Failure {
    Failure::internal(format!("cannot measure this host: {error}"))
}

fn measure(allocation: &Allocation, capacity: &Capacity) -> io::Result<Value> {
    let mut members = Vec::new();
    for (name, task) in &allocation.tasks {
        members.extend(task.run().map(processes).transpose()?.map(|before| (name, before)));
    }
    let start = Instant::now();
    std::thread::sleep(SAMPLE);
    let sample = |before: &Process| {
        let now =
            os::process(before.pid()).ok()?.filter(|now| now.started() == before.started())?;
        let percent = now.cpu_ms.saturating_sub(before.cpu_ms) as f64 / 10.0;
        Some((now.pid(), (now.memory_bytes, percent / start.elapsed().as_secs_f64())))
    };
    let usage = |samples: &[(u64, f64)]| {
        let percent = samples.iter().fold(0.0, |sum, (_, percent)| sum + percent);
        let bytes: u64 = samples.iter().map(|(bytes, _)| bytes).sum();
        json!({
            "MemoryStats": {"RSS": bytes, "Measured": ["RSS"]},
            "CpuStats": {"Percent": percent, "TotalTicks": capacity.mhz(percent), "Measured": ["Percent"]},
        })
    };
    let timestamp = nanos(Timestamp::now());
    let (mut all, mut tasks) = (Vec::new(), Map::new());
    for (name, before) in members {
        let (pids, samples): (Vec<_>, Vec<_>) = before.iter().filter_map(sample).unzip();
        let each = pids.iter().zip(&samples).map(|(pid, one)| (pid.to_string(), usage(&[*one])));
        let each: Map<_, _> = each.collect();
        tasks.insert(
            name.clone(),
            json!({"ResourceUsage": usage(&samples), "Pids": each, "Timestamp": timestamp}),
        );
        all.extend(samples);
    }
    Ok(json!({"ResourceUsage": usage(&all), "Tasks": tasks, "Timestamp": timestamp}))
}

/// The main process, and the descendants of it or of the executor. This is enough for usage figures
/// but not for signals: it misses a daemon that outlived an earlier executor.
fn processes(run: &Run) -> io::Result<Vec<Process>> {
    let roots: Vec<_> = run.executor.into_iter().chain(run.main).collect();
    let mut members = os::trees(&roots)?;
    members.retain(|member| run.executor.is_none_or(|executor| executor.pid != member.pid));
    Ok(members.iter().filter_map(|member| os::process(member.pid).ok()?).collect())
}
