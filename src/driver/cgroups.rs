//! The cgroups and the limits that `raw_exec` would give a task. No I/O.

use std::path::{Path, PathBuf};

use super::proto::{LinuxResources, Memory, TaskConfig};
use super::settings::TaskSettings;

const ROOT: &str = "/sys/fs/cgroup";

/// What the host and its version of Nomad do about cgroups.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) struct Host {
    pub is_v2: bool,
    /// It is Nomad 1.7 or later. Limits would end jobs that run under an earlier one.
    pub sets_limits: bool,
    /// It is before Nomad 1.11.1. Weights are relative, so all drivers must convert shares alike.
    pub has_linear_weights: bool,
}

#[derive(Debug, Default, PartialEq, Eq)]
pub(super) struct Placement {
    /// The cgroup that holds nothing but this task.
    pub own: Option<PathBuf>,
    /// The driver has to make that one.
    pub is_ours: bool,
    /// Further cgroups of Nomad's, to join where they exist.
    pub others: Vec<PathBuf>,
    /// The cgroups that the job names.
    pub overrides: Vec<PathBuf>,
    /// The one that counts the task's OOM kills.
    pub memory: Option<PathBuf>,
    /// Control files and their values. As under Nomad, one that the kernel lacks is left out.
    pub limits: Vec<(PathBuf, String)>,
}

pub(super) fn place(host: Host, config: &TaskConfig, settings: &TaskSettings) -> Placement {
    let resources = config.resources.clone().unwrap_or_default();
    let linux = resources.linux.unwrap_or_default();
    let memory = resources.allocated.and_then(|it| it.memory).unwrap_or_default();
    match host.is_v2 {
        true => on_v2(host, settings, &linux, &memory),
        false => on_v1(host, config, settings, &linux, &memory),
    }
}

fn on_v2(
    host: Host,
    settings: &TaskSettings,
    linux: &LinuxResources,
    memory: &Memory,
) -> Placement {
    let mut placement = Placement::default();
    let cgroup = match (settings.v2_override(), linux.cgroup.as_str()) {
        (Some(path), _) => placement.overrides.push_mut(Path::new(ROOT).join(path)).clone(),
        (None, "") => return placement,
        (None, path) => placement.memory.insert(placement.own.insert(path.into()).clone()).clone(),
    };
    if host.sets_limits {
        let (limit, reserved) = memory_bytes(memory);
        let limits = [
            ("memory.max", Some(limit.map_or("max".to_owned(), |it| it.to_string()))),
            ("memory.low", reserved.map(|it| it.to_string())),
            ("cpu.weight", Some(weight(host, linux.cpu_shares).to_string())),
            ("cpuset.cpus", Some(linux.cores.clone()).filter(|it| !it.is_empty())),
        ];
        placement.limits = control_files(&cgroup, limits).collect();
    }
    placement
}

fn on_v1(
    host: Host,
    config: &TaskConfig,
    settings: &TaskSettings,
    linux: &LinuxResources,
    memory: &Memory,
) -> Placement {
    let root = |controller: &str| Path::new(ROOT).join(controller);
    let of = |it| root(it).join("nomad").join(format!("{}.{}", config.alloc_id, config.name));
    let overrides = settings.v1_override();
    let has_cpuset = host.sets_limits && !overrides.keys().any(|it| *it == "cpuset");
    let cpuset = Some(PathBuf::from(&linux.cgroup)).filter(|it| has_cpuset && it.has_root());
    let mut placement =
        Placement { others: cpuset.iter().cloned().collect(), ..Placement::default() };
    if !overrides.is_empty() {
        placement.overrides = overrides.iter().map(|(it, path)| root(it).join(path)).collect();
        return placement;
    }
    // The kernel allows no line break in a cgroup's name.
    let own = Some(of("freezer")).filter(|_| !config.name.contains('\n'));
    (placement.own, placement.is_ours) = (own, !host.sets_limits);
    if host.sets_limits {
        let (limit, reserved) = memory_bytes(memory);
        let limits = [
            ("memory.limit_in_bytes", Some(limit.unwrap_or(-1).to_string())),
            ("memory.soft_limit_in_bytes", reserved.map(|it| it.to_string())),
            ("memory.swappiness", Some("0".to_owned())),
        ];
        placement.limits.extend(control_files(&of("memory"), limits));
        placement.limits.push((of("cpu").join("cpu.shares"), linux.cpu_shares.to_string()));
        let reserved_cores = cpuset.filter(|_| !linux.cores.is_empty());
        placement
            .limits
            .extend(reserved_cores.map(|it| (it.join("cpuset.cpus"), linux.cores.clone())));
        placement.others.extend([of("cpu"), of("memory")]);
        placement.memory = Some(of("memory"));
    }
    placement
}

fn control_files<const N: usize>(
    cgroup: &Path,
    values: [(&str, Option<String>); N],
) -> impl Iterator<Item = (PathBuf, String)> {
    values.into_iter().filter_map(|(file, value)| Some((cgroup.join(file), value?)))
}

/// The limit, and how much is protected when the host runs short.
fn memory_bytes(memory: &Memory) -> (Option<i64>, Option<i64>) {
    let bytes = |mb: i64| Some(mb.saturating_mul(1 << 20));
    match memory.max_mb {
        -1 => (None, bytes(memory.mb)),
        ..=0 => (bytes(memory.mb), None),
        max_mb => (bytes(max_mb), bytes(memory.mb)),
    }
}

/// Maps shares from 2 to 262,144 onto weights from 1 to 10,000, as container runtimes do.
fn weight(host: Host, shares: i64) -> i64 {
    let shares = shares.clamp(2, 1 << 18);
    if host.has_linear_weights {
        return 1 + (shares - 2) * 9999 / 262_142;
    }
    let log = (shares as f64).log2();
    (10f64.powf((log * log + 125.0 * log) / 612.0 - 7.0 / 34.0).ceil() as i64).clamp(1, 10_000)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn shares_become_the_weights_that_nomad_sets() {
        for (has_linear_weights, weights) in
            [(true, [1, 4, 39, 10_000]), (false, [1, 17, 100, 10_000])]
        {
            let host = Host { is_v2: true, sets_limits: true, has_linear_weights };
            assert_eq!([0, 100, 1024, i64::MAX].map(|shares| weight(host, shares)), weights);
        }
    }

    #[test]
    fn a_cgroup_that_the_job_names_is_never_taken_for_the_tasks_own() {
        let v1 = Some(vec![[("freezer".to_owned(), "shared".to_owned())].into()]);
        let v2 = Some("shared".to_owned());
        let settings =
            TaskSettings { cgroup_v1_override: v1, cgroup_v2_override: v2, ..Default::default() };
        for (is_v2, path) in
            [(false, "/sys/fs/cgroup/freezer/shared"), (true, "/sys/fs/cgroup/shared")]
        {
            let host = Host { is_v2, sets_limits: true, has_linear_weights: false };
            let Placement { own, memory, overrides, .. } =
                place(host, &TaskConfig::default(), &settings);
            assert_eq!((own, memory, overrides), (None, None, vec![path.into()]));
        }
    }
}
