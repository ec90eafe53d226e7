//! What is alive on one node, with only the detail that cluster-wide checks need.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

use crate::attribute::{Analysis, Run, Supervision};
use crate::model::{AllocId, Allocation, Pid, Scheduler, TaskState, TaskStatus};

/// Public format: an allocation with something still running, as `doctor --json` lists it.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
pub struct Instance {
    pub alloc_id: AllocId,
    pub namespace: String,
    pub job: String,
    /// `job.group[index]`
    pub name: String,
    #[serde(rename = "type")]
    pub scheduler: Scheduler,
    pub job_version: u64,
    /// The count of its task group in that version of the job.
    pub count: u32,
    /// Whether it is a canary, or its deployment has not yet decided if it is healthy.
    pub updating: bool,
    pub previous: Option<AllocId>,
    pub standing: Standing,
    /// The main process of each of its runs.
    pub pids: Vec<Pid>,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Standing {
    Wanted,
    /// No longer wanted, and the agent is stopping it.
    Stopping,
    /// It runs, and no agent is known to be in charge of it.
    #[default]
    #[serde(other)]
    Stray,
}

impl Instance {
    fn of(allocation: &Allocation, standing: Standing) -> Self {
        Self {
            alloc_id: allocation.id.clone(),
            namespace: allocation.namespace.clone(),
            job: allocation.job.clone(),
            name: allocation.name.clone(),
            scheduler: allocation.scheduler,
            job_version: allocation.job_version,
            count: allocation.count,
            updating: allocation.canary || allocation.in_deployment,
            previous: allocation.previous.clone(),
            standing,
            pids: Vec::new(),
        }
    }

    /// `job.group`
    pub(super) fn group(&self) -> &str {
        self.name.rsplit_once('[').map_or(&self.name, |(group, _)| group)
    }
}

pub fn instances(analysis: &Analysis) -> Vec<Instance> {
    let (observation, tree) = (&analysis.observation, analysis.tree());
    let mut by_allocation: BTreeMap<&AllocId, Vec<&Run>> = BTreeMap::new();
    for run in analysis.attribution.runs.iter().filter(|run| run.main.is_some()) {
        if let Some(task) = &run.task {
            by_allocation.entry(&task.alloc).or_default().push(run);
        }
    }
    // For drivers whose processes are not understood, trust the API's report that a task is running.
    let runs_unseen =
        |it: &TaskStatus| !observation.can_check(it) && it.state == TaskState::Running;
    for allocation in observation.listed().iter().filter(|_| observation.is_local()) {
        if allocation.is_wanted() && allocation.tasks.iter().any(runs_unseen) {
            by_allocation.entry(&allocation.id).or_default();
        }
    }
    let instance = |(id, runs): (&AllocId, Vec<&Run>)| {
        let pids: Vec<_> = runs.iter().filter_map(|run| run.main).collect();
        let Some(allocation) = analysis.allocation(id) else {
            let variable = |name| {
                Some(pids.iter().find_map(|pid| tree.get(*pid)?.task_variable(name))?.into())
            };
            return Some(Instance {
                alloc_id: id.clone(),
                namespace: variable("NOMAD_NAMESPACE")?,
                job: variable("NOMAD_JOB_ID")?,
                name: variable("NOMAD_ALLOC_NAME")?,
                pids,
                ..Instance::default()
            });
        };
        let is_held = |run: &&Run| {
            matches!(run.supervision, Supervision::Supervised | Supervision::OtherDriver)
        };
        let standing = match allocation.is_wanted() {
            true => Standing::Wanted,
            false if observation.agent.is_some() && runs.iter().all(is_held) => Standing::Stopping,
            false => Standing::Stray,
        };
        Some(Instance { pids, ..Instance::of(allocation, standing) })
    };
    by_allocation.into_iter().filter_map(instance).collect()
}
