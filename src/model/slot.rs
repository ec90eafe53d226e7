//! The place that one run fills.

use std::time::Duration;

use serde::{Deserialize, Serialize};

use super::{AllocId, Allocation, ClientStatus, Observation, Scheduler, TaskState, TaskStatus};

/// At most one run of a slot should be alive.
///
/// An allocation's name will not do as a key: that of a system job is made from the job's name,
/// which two jobs can share, and a dot in it may belong to the job or to the group.
///
/// Stored format: part of `origin.json` in the driver's data folder.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Slot {
    namespace: String,
    job: String,
    group: String,
    index: u32,
    task: String,
    /// A canary runs beside the allocation that it is to replace.
    canary: bool,
}

impl Slot {
    pub fn of(allocation: &Allocation, task: &str) -> Self {
        Self {
            namespace: allocation.namespace.clone(),
            job: allocation.job.clone(),
            group: allocation.group.clone(),
            index: allocation.index(),
            task: task.to_owned(),
            canary: allocation.canary,
        }
    }

    /// From a process's task variables, for a run whose allocation the API does not have.
    pub(crate) fn from_variables<'a>(
        variable: impl Fn(&str) -> Option<&'a str>,
        task: &str,
    ) -> Option<Self> {
        let job = variable("NOMAD_JOB_ID")?;
        let (name, index) = split_index(variable("NOMAD_ALLOC_NAME")?)?;
        // Snapshots of the first release lack the group's own variable.
        let in_name = || name.strip_prefix(job)?.strip_prefix('.');
        Some(Self {
            namespace: variable("NOMAD_NAMESPACE")?.to_owned(),
            job: job.to_owned(),
            group: variable("NOMAD_GROUP_NAME").or_else(in_name)?.to_owned(),
            index,
            task: task.to_owned(),
            canary: false,
        })
    }

    /// Whether its job is known to have no such instance any more, or to have run it on another node
    /// for this long. A job that is gone may only have been collected.
    pub(crate) fn is_covered_by(&self, observation: &Observation, uptime: Duration) -> bool {
        let Some(job) = observation.job(&self.namespace, &self.job) else { return false };
        let has_lasted = |task: &TaskStatus| {
            task.state == TaskState::Running
                && task.started.is_some_and(|it| observation.since(it) >= uptime)
        };
        let runs_elsewhere = |it: &Allocation| {
            (&it.group, it.index(), it.client_status)
                == (&self.group, self.index, ClientStatus::Running)
                && !it.canary
                && !observation.is_here(it)
                && it.task(&self.task).is_some_and(has_lasted)
        };
        match (job.counts.get(&self.group), job.scheduler) {
            (None, _) => job.is_stopped || !job.counts.is_empty(),
            (Some(&count), Scheduler::Service | Scheduler::Batch) => {
                self.index >= count || job.allocations.iter().any(runs_elsewhere)
            }
            // Each node has an instance of its own.
            _ => false,
        }
    }

    /// Whether it is a slot of the instance that this allocation is, as a canary or not.
    pub(crate) fn is_of_instance(&self, allocation: &Allocation) -> bool {
        *self == Self { canary: self.canary, ..Self::of(allocation, &self.task) }
    }

    /// One that only the runs of this very task share.
    pub(crate) fn of_unknown(allocation: &AllocId, task: &str) -> Self {
        Self { job: allocation.to_string(), task: task.to_owned(), ..Self::default() }
    }
}

impl Allocation {
    /// Which of its group's instances it is.
    pub fn index(&self) -> u32 {
        split_index(&self.name).map_or(0, |(_, index)| index)
    }

    /// Whether it has adopted a run of the instance that `origin` is.
    pub(crate) fn keeps_orphan_of(&self, origin: &Self) -> bool {
        self.adopted_from.as_ref().is_some_and(|from| {
            (&self.namespace, &from.job, &from.group, from.index)
                == (&origin.namespace, &origin.job, &origin.group, origin.index())
        })
    }

    /// Whether both are the same instance of the same group of the same job.
    pub(crate) fn is_same_instance(&self, other: &Self) -> bool {
        (&self.namespace, &self.job, &self.group, self.index())
            == (&other.namespace, &other.job, &other.group, other.index())
    }
}

/// Splits `job.group[index]`.
fn split_index(name: &str) -> Option<(&str, u32)> {
    let (name, index) = name.strip_suffix(']')?.rsplit_once('[')?;
    Some((name, index.parse().ok()?))
}
