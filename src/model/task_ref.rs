//! The name of a task that is unique in a cluster.

use super::{AllocId, Allocation, TaskStatus};

/// One task of one allocation.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct TaskRef {
    pub alloc: AllocId,
    pub name: String,
}

impl TaskRef {
    pub fn of(allocation: &Allocation, task: &TaskStatus) -> Self {
        Self { alloc: allocation.id.clone(), name: task.name.clone() }
    }

    /// `1a2b3c4d/web`
    pub(crate) fn short(&self) -> String {
        format!("{}/{}", self.alloc.short(), self.name)
    }
}
