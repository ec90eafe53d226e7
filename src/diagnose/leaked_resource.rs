//! Mounts and cgroups that finished allocations have left. They harm nothing at once, so this is
//! only information.

use std::time::Duration;

use crate::attribute::Analysis;
use crate::attribute::reading::allocation_in;
use crate::model::text::{count, list};
use crate::model::{AllocId, Code, Finding, Severity};

/// Nomad mounts these in a task's folder, and keeps them until it collects the allocation.
const KEPT_MOUNTS: [&str; 5] = ["secrets", "private", "alloc", "dev", "proc"];

pub(super) fn check(analysis: &Analysis, pending_after: Duration) -> Vec<Finding> {
    let observation = &analysis.observation;
    if observation.allocations.is_none() {
        return Vec::new();
    }
    // `name` begins with an allocation's id. One that has just finished is still being cleaned up.
    let is_left = |name: &str, is_kept: bool| {
        allocation_in(name).is_some_and(|id| {
            let id = AllocId::from(id);
            let mut runs = analysis.attribution.runs.iter();
            !runs.any(|run| run.task.as_ref().is_some_and(|task| task.alloc == id))
                && analysis.allocation(&id).is_none_or(|it| {
                    it.client_status.is_finished()
                        && !is_kept
                        && observation.since(it.modified) >= pending_after
                })
        })
    };
    let is_kept = |path: &str| path.split('/').nth(2).is_some_and(|it| KEPT_MOUNTS.contains(&it));
    let folder = observation.alloc_dirs.first().map_or("", String::as_str);
    let mounts = observation.mounts.iter().filter(|it| is_left(it, is_kept(it)));
    let cgroups = observation
        .empty_cgroups
        .iter()
        .filter(|it| is_left(it.rsplit('/').next().unwrap_or(it), false));
    let kinds: [(_, Vec<_>, _); 2] = [
        ("mount", mounts.map(|it| format!("{folder}/{it}")).collect(), "`umount` removes one"),
        ("empty cgroup", cgroups.cloned().collect(), "`rmdir` removes one"),
    ];
    let findings =
        kinds.into_iter().filter(|(_, paths, _)| !paths.is_empty()).map(|(kind, paths, cure)| {
            let summary = format!("finished allocations have left {}", count(paths.len(), kind));
            Finding::new(Code::LeakedResource, Severity::Info, kind, summary)
                .seen([list(paths), cure.to_owned()])
                .then(&["alloc", "status"])
        });
    findings.collect()
}
