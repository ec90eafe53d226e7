//! The versions of a job, and how far each has got.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

use super::{Allocation, Revision, Uptime};
use crate::model::job::Group;

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub(crate) struct Version {
    pub revision: u64,
    /// `None` while its deployment goes on, if that was cut short, and for batch work.
    pub outcome: Option<Outcome>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub(crate) enum Outcome {
    /// All its allocations have been healthy.
    Stable,
    Failed(String),
}

/// When the current deployment last got a healthy allocation.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub(crate) struct Progress {
    pub healthy: u32,
    pub since: Uptime,
}

/// The slots of one group, by how one revision fares in each.
#[derive(Default)]
pub(crate) struct Tally<'a> {
    pub wanted: u32,
    pub placed: u32,
    pub healthy: u32,
    pub unhealthy: Vec<&'a Allocation>,
}

impl<'a> Tally<'a> {
    /// `allocations` are those of the revision's job.
    pub(crate) fn of(
        revision: &Revision,
        group: &Group,
        allocations: impl Iterator<Item = &'a Allocation>,
    ) -> Self {
        let mut tally = Self { wanted: revision.job.slots(group), ..Self::default() };
        let mut ranked: Vec<_> = allocations.filter(|it| it.slot.group == group.name).collect();
        ranked.sort_by_key(|it| it.rank);
        let heads: BTreeMap<_, _> = ranked.into_iter().map(|it| (it.slot.index, it)).collect();
        for head in heads.range(..tally.wanted).map(|(_, head)| *head) {
            if head.revision == revision.index && head.stop.is_none() {
                tally.placed += 1;
                tally.healthy += u32::from(head.healthy && !head.has_failed());
                let is_unhealthy = !head.healthy && (head.is_overdue || head.has_failed());
                tally.unhealthy.extend(is_unhealthy.then_some(head));
            }
        }
        tally
    }
}
