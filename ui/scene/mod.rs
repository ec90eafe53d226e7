//! Turns observations into scenes. A scene is all that the screen shows of one moment, computed
//! before drawing.

mod allocations;
mod builder;
mod cluster;
mod findings;
mod processes;
mod timeline;

use std::sync::Arc;
use std::time::Duration;

use opsctl::attribute::Run;
use opsctl::diagnose::{Report, Verdict};
use opsctl::fleet::{Fleet, NodeResult, Status};
use opsctl::model::{
    AllocId, Allocation, Finding, Identity, Locality, NodeId, Observation, Snapshot, TaskRef,
};
use opsctl::os::HostLoad;

pub(super) use self::allocations::node_status;
pub(super) use self::builder::SceneBuilder;
pub(super) use self::cluster::{finding_key, status_tone};
pub(super) use self::timeline::TimelineEntry;
use super::outline::{JobName, Key, Outline, Row};

/// What the screen is about.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub(super) enum Scope {
    /// The node of the agent that opsctl is pointed at.
    #[default]
    Agent,
    Cluster,
    /// Another node, as the servers see it.
    Node(NodeId),
}

#[derive(Debug, Default)]
pub(super) struct Scene {
    pub scope: Scope,
    pub observation: Arc<Observation>,
    /// The report on the latest observation. It does not use the agent's earlier answers.
    pub report: Report,
    /// The latest observation in which the agent listed its allocations, if there has been one.
    pub answer: Arc<Observation>,
    pub findings: Outline,
    pub allocations: Outline,
    pub processes: Outline,
    pub nodes: Outline,
    /// `None` unless the node is the host that opsctl runs on.
    pub load: Option<HostLoad>,
    /// What the nodes in scope have published, as it was last read.
    pub fleet: Arc<Fleet>,
    /// The time since the previous scene.
    pub interval: Duration,
    /// What has changed since the previous scene.
    pub changes: Vec<TimelineEntry>,
    earlier: Option<Arc<Observation>>,
}

impl Scene {
    pub(super) fn verdict(&self) -> Verdict {
        let published = match (&self.scope, self.published().map(|it| it.status)) {
            (Scope::Cluster, _) => self.fleet.verdict(),
            (_, Some(Status::Critical)) => Verdict::Critical,
            _ => Verdict::Healthy,
        };
        self.report.verdict().max(published)
    }

    /// What the node has published, if this scene is of another node.
    pub(super) fn published(&self) -> Option<&NodeResult> {
        self.fleet.nodes.first().filter(|_| matches!(self.scope, Scope::Node(_)))
    }

    /// Whether the node's processes are out of opsctl's reach.
    pub(super) fn is_remote(&self) -> bool {
        self.observation.locality == Locality::Remote
    }

    /// For how long the agent has not answered.
    pub(super) fn stale_for(&self) -> Option<Duration> {
        (!Arc::ptr_eq(&self.observation, &self.answer))
            .then(|| self.observation.since(self.answer.taken))
    }

    /// A snapshot that gives the findings of this scene when it is replayed.
    pub(super) fn snapshot(&self) -> Snapshot {
        Snapshot {
            earlier: self.earlier.as_deref().cloned(),
            latest: Observation::clone(&self.observation),
        }
    }

    pub(super) fn allocation(&self, id: &AllocId) -> Option<&Allocation> {
        self.answer.listed().iter().find(|allocation| allocation.id == *id)
    }

    /// The row of the allocation tree that a row of any list belongs to.
    pub(super) fn home<'a>(&'a self, row: &'a Row) -> Option<&'a Row> {
        match row.key {
            Key::Process(..) | Key::Incident(_) | Key::Gap(_) => {
                self.allocations.get(row.link.as_ref()?)
            }
            Key::ClusterNode(_) => None,
            _ => Some(row),
        }
    }

    /// The keys from a row's home up to the node.
    pub(super) fn lineage<'a>(&'a self, row: &'a Row) -> impl Iterator<Item = &'a Key> {
        let lineage = self.home(row).into_iter().flat_map(|it| self.allocations.lineage(&it.key));
        lineage.map(|at| &self.allocations.rows[at].key)
    }

    /// The task that a row is part of, or else the first main task within it.
    pub(super) fn task_of(&self, row: &Row) -> Option<TaskRef> {
        self.lineage(row).find_map(|key| {
            let allocation = match key {
                Key::Task(task) => return Some(task.clone()),
                Key::Allocation(id) => self.allocation(id)?,
                Key::Job(JobName { namespace, id }) => (self.answer.listed().iter())
                    .filter(|it| it.job == *id && it.namespace == *namespace)
                    .min_by_key(|it| (!it.is_wanted(), &it.name))?,
                _ => return None,
            };
            let task = allocation.tasks.iter().min_by_key(|task| task.hook.is_some())?;
            Some(TaskRef::of(allocation, task))
        })
    }

    pub(super) fn allocation_of(&self, row: &Row) -> Option<&Allocation> {
        self.lineage(row).find_map(|key| match key {
            Key::Allocation(id) => self.allocation(id),
            _ => None,
        })
    }

    pub(super) fn job_of(&self, row: &Row) -> Option<JobName> {
        let job = self.lineage(row).find_map(|key| match key {
            Key::Job(job) => Some(job.clone()),
            _ => None,
        });
        // A job that has no allocation here has no row either.
        let named = || self.findings_of(row).next().filter(|it| row.key == Key::incident(it));
        job.or_else(|| self.allocation_of(row).map(JobName::of))
            .or_else(|| JobName::in_finding(named()?))
    }

    /// The processes whose usage a row of the allocation tree adds up.
    pub(super) fn processes_of(&self, key: &Key) -> Vec<Identity> {
        let (analysis, at) = (&self.report.analysis, self.allocations.find(key));
        let runs = analysis.attribution.runs.iter().filter(|run| {
            self.allocations.lineage(&Key::Run(run.id.clone())).any(|above| Some(above) == at)
        });
        runs.flat_map(Run::pids).filter_map(|pid| Some(analysis.process(pid)?.identity)).collect()
    }

    /// The worst first. A process that has ended has none, whoever has its PID now.
    pub(super) fn findings_of<'a>(&'a self, row: &'a Row) -> impl Iterator<Item = &'a Finding> {
        let run = row.link.as_ref().filter(|it| row.process.is_some() && matches!(it, Key::Run(_)));
        self.report.findings.iter().filter(move |finding| {
            row.ended.is_none()
                && (row.key.covers(finding) || run.is_some_and(|run| run.covers(finding)))
        })
    }
}
