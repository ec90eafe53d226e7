//! What decides whether a row of the table of releases applies to a node.

use serde::Deserialize;

use crate::model::text::list;
use crate::model::{Feature, JobsByFeature};

/// What must be true of a node for a bug or a change to affect it.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub(super) enum Precondition {
    Linux,
    Windows,
    Systemd,
    Server,
    Acls,
    DrainOnShutdown,
    /// The built-in driver of that name.
    #[serde(rename = "raw_exec")]
    RawExec,
    Exec,
    /// The node has Nomad's executors or logmons, or may get them: not all its tasks are on our driver.
    NomadHelpers,
    Exec2,
    Docker,
    Qemu,
    /// A task's driver is not built into Nomad.
    ExternalDriver,
    /// A task's driver may give it a file system of its own.
    Isolation,
    #[serde(untagged)]
    Job(Feature),
}

#[derive(Default)]
pub(super) struct Profile<'a> {
    /// The preconditions that hold, apart from those about features of jobs.
    pub holds: Vec<Precondition>,
    /// `None`: they are not known.
    pub features: Option<&'a JobsByFeature>,
}

impl Profile<'_> {
    /// Whether nothing that is known rules out a row with these needs.
    pub(super) fn may_have(&self, needs: &[Precondition]) -> bool {
        needs.iter().all(|need| match need {
            Precondition::Job(feature) => self.features.is_none_or(|it| it.contains_key(feature)),
            _ => self.holds.contains(need),
        })
    }

    /// The jobs that use the features among `needs`, as in `job web`. `None` if none is known.
    pub(super) fn jobs_with(&self, needs: &[Precondition]) -> Option<String> {
        let jobs = needs.iter().find_map(|need| match need {
            Precondition::Job(feature) => self.features?.get(feature),
            _ => None,
        })?;
        Some(format!("{} {}", if jobs.len() == 1 { "job" } else { "jobs" }, list(jobs)))
    }
}
