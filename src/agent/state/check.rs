//! What the state keeps of an allocation's checks: each change of status, and no output.

use serde::{Deserialize, Serialize};

use super::{Allocation, RunState, Uptime};
use crate::model::job::{Check, Group, OnUpdate};
use crate::model::{AllocId, CheckStatus, RunId};

/// One check, for as long as neither its definition nor the runs behind it change.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct CheckKey {
    pub alloc: AllocId,
    pub revision: u64,
    /// Its position among the group's checks.
    pub index: usize,
    pub runs: Vec<RunId>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub(crate) struct CheckState {
    pub index: usize,
    /// It says nothing about any others.
    pub runs: Vec<RunId>,
    pub status: CheckStatus,
    /// Such as `HTTP 500`.
    pub summary: String,
    /// Since when it has been good enough for an update, or has not.
    pub since: Uptime,
}

impl CheckState {
    pub(crate) fn satisfies(&self, check: &Check) -> bool {
        match check.on_update {
            OnUpdate::RequireHealthy => self.status == CheckStatus::Success,
            OnUpdate::IgnoreWarnings => {
                matches!(self.status, CheckStatus::Success | CheckStatus::Warning)
            }
            OnUpdate::Ignore => true,
        }
    }
}

impl Allocation {
    /// The runs behind a service or a check of this task, or of the whole group. `None` while one
    /// of them is starting or stopping.
    pub(crate) fn serving_runs(&self, group: &Group, task: Option<&str>) -> Option<Vec<RunId>> {
        let tasks = group.tasks_behind(task).filter_map(|it| self.tasks.get(&it.name));
        let runs = tasks.filter(|it| it.verdict().is_none()).map(|task| {
            let run = task.run().filter(|_| task.is_running() && self.stop.is_none())?;
            let is_leaving = matches!(run.state, RunState::Lingering { .. } | RunState::Stopping);
            (!is_leaving).then(|| run.id.clone())
        });
        runs.collect::<Option<Vec<_>>>().filter(|runs| !runs.is_empty())
    }

    /// `None` while the check is not to be run.
    pub(crate) fn check_key(&self, group: &Group, index: usize) -> Option<CheckKey> {
        let runs = self.serving_runs(group, group.checks().nth(index)?.1.task.as_deref())?;
        Some(CheckKey { alloc: self.id.clone(), revision: self.revision, index, runs })
    }

    /// `None` while it is pending.
    pub(crate) fn check(&self, group: &Group, index: usize) -> Option<&CheckState> {
        let runs = self.check_key(group, index)?.runs;
        self.checks.iter().find(|it| it.index == index && it.runs == runs)
    }
}
