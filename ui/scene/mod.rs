//! Turns observations into scenes. A scene is all that the screen shows of one moment, computed
//! before drawing.

mod allocations;
mod findings;
mod processes;
mod timeline;

use std::collections::VecDeque;
use std::sync::Arc;
use std::time::Duration;

use opsctl::attribute::TaskRef;
use opsctl::diagnose::{Options, Report, Suspicions};
use opsctl::model::{AllocId, Allocation, Finding, Observation, Snapshot};

pub(super) use self::allocations::node_status;
use self::timeline::Timeline;
pub(super) use self::timeline::TimelineEntry;
use super::outline::{Key, Outline, Row};

/// Longer than any suspicion takes to become a finding.
const CONFIRMS_ALL: Duration = Duration::from_secs(4);

#[derive(Debug, Default)]
pub(super) struct Scene {
    pub observation: Arc<Observation>,
    /// The report on the latest observation. It does not use the agent's earlier answers.
    pub report: Report,
    /// The latest observation in which the agent listed its allocations, if there has been one.
    pub answer: Arc<Observation>,
    pub findings: Outline,
    pub allocations: Outline,
    pub processes: Outline,
    /// What has changed since the previous scene.
    pub changes: Vec<TimelineEntry>,
    earlier: Option<Arc<Observation>>,
}

impl Scene {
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
                Key::Job { namespace, id } => (self.answer.listed().iter())
                    .filter(|it| it.job == *id && it.namespace == *namespace)
                    .min_by_key(|it| (!it.is_wanted(), &it.name))?,
                _ => return None,
            };
            let task = allocation.tasks.iter().min_by_key(|task| task.hook.is_some())?;
            Some(TaskRef::of(allocation, task))
        })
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

/// Keeps the history that is needed to turn the next observation into a scene.
pub(super) struct SceneBuilder {
    options: Options,
    suspicions: Suspicions,
    timeline: Timeline,
    /// Oldest first. Keeping them here also means that this thread frees them, not the one that
    /// handles keys.
    recent: VecDeque<Arc<Scene>>,
}

impl SceneBuilder {
    pub(super) fn new(options: Options) -> Self {
        let (suspicions, timeline, recent) = Default::default();
        Self { options, suspicions, timeline, recent }
    }

    pub(super) fn replay(&mut self, Snapshot { earlier, latest }: Snapshot) -> Arc<Scene> {
        if let Some(earlier) = earlier {
            self.observe(earlier);
        }
        self.observe(latest)
    }

    pub(super) fn observe(&mut self, observation: Observation) -> Arc<Scene> {
        let before = self.recent.back().cloned().unwrap_or_default();
        let confirms =
            |it: &Arc<Scene>| observation.host.since(it.observation.host.now) >= CONFIRMS_ALL;
        while self.recent.len() > 2 && confirms(&self.recent[1]) {
            self.recent.pop_front();
        }
        let observation = Arc::new(observation);
        let is_stale = observation.allocations.is_none() && before.answer.allocations.is_some();
        let answer = Arc::clone(if is_stale { &before.answer } else { &observation });
        let report = self.suspicions.observe(Arc::clone(&observation), &self.options);

        let mut processes = processes::outline(&report, &answer, &before);
        let mut allocations = allocations::outline(&report, &answer, &processes);
        let mut findings = findings::outline(&report, &allocations);
        processes.finish(&before.processes, "ended");
        allocations.finish(&before.allocations, "ended");
        findings.finish(&before.findings, if report.is_complete() { "cleared" } else { "unseen" });

        let earlier = self.recent.front().map(|scene| Arc::clone(&scene.observation));
        let changes = Vec::new();
        let mut scene = Scene {
            observation,
            report,
            answer,
            findings,
            allocations,
            processes,
            changes,
            earlier,
        };
        scene.changes = self.timeline.changes(&before, &scene);
        let scene = Arc::new(scene);
        self.recent.push_back(Arc::clone(&scene));
        scene
    }
}
