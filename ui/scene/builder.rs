//! Turns each reading of a node or of the cluster into the next scene.

use std::collections::VecDeque;
use std::sync::Arc;
use std::time::Duration;

use jiff::Timestamp;
use opsctl::attribute::Analysis;
use opsctl::diagnose::{AgentSummary, Options, Report, Suspicions};
use opsctl::fleet::{Fleet, NodeResult};
use opsctl::model::{Agent, Locality, Observation, Problem, Snapshot};
use opsctl::os::HostLoad;

use super::timeline::Timeline;
use super::{Scene, Scope, allocations, cluster, findings, processes};

/// Longer than any suspicion takes to become a finding.
const CONFIRMS_ALL: Duration = Duration::from_secs(4);

/// Keeps the history of one scope.
pub(crate) struct SceneBuilder {
    scope: Scope,
    options: Options,
    /// Whether processes that are not the agent's get a row.
    pub whole_host: bool,
    suspicions: Suspicions,
    timeline: Timeline,
    /// Oldest first. Keeping them here also means that this thread frees them, not the one that
    /// handles keys.
    recent: VecDeque<Arc<Scene>>,
}

impl SceneBuilder {
    pub(crate) fn new(scope: Scope, options: Options) -> Self {
        let (suspicions, timeline, recent) = Default::default();
        Self { scope, options, whole_host: true, suspicions, timeline, recent }
    }

    pub(crate) fn replay(&mut self, Snapshot { earlier, latest }: Snapshot) -> Arc<Scene> {
        if let Some(earlier) = earlier {
            self.observe(earlier, None);
        }
        self.observe(latest, None)
    }

    pub(crate) fn observe(
        &mut self,
        observation: Observation,
        load: Option<HostLoad>,
    ) -> Arc<Scene> {
        let report = self.suspicions.observe(Arc::new(observation), &self.options);
        self.build(report, load, Arc::default())
    }

    pub(crate) fn cluster(&mut self, address: String, agent: Agent, fleet: Fleet) -> Arc<Scene> {
        let (address, agent, allocations) = (Some(address), Some(agent), Some(Vec::new()));
        let report =
            remote_report(Observation { address, agent, allocations, ..Default::default() });
        let unchecked = fleet.unchecked_besides_nodes().cloned().collect();
        self.build(Report { unchecked, ..report }, None, fleet.into())
    }

    pub(crate) fn node(&mut self, published: NodeResult, report: Report) -> Arc<Scene> {
        self.build(report, None, Fleet { nodes: vec![published], ..Fleet::default() }.into())
    }

    /// The servers have not answered. What they said last stays, and is marked as stale.
    pub(crate) fn unanswered(&mut self, problem: Problem) -> Arc<Scene> {
        let fleet = self.recent.back().map(|it| Arc::clone(&it.fleet)).unwrap_or_default();
        let observation = Observation { error: Some(problem), ..Observation::default() };
        self.build(remote_report(observation), None, fleet)
    }

    fn build(&mut self, report: Report, load: Option<HostLoad>, fleet: Arc<Fleet>) -> Arc<Scene> {
        let observation = Arc::clone(&report.analysis.observation);
        let before = self.recent.back().cloned().unwrap_or_default();
        // Only the agent's own node has suspicions, and a clock of its own to confirm them by.
        let confirms = |it: &Arc<Scene>| {
            self.scope != Scope::Agent
                || observation.locality == Locality::Remote
                || observation.host.since(it.observation.host.now) >= CONFIRMS_ALL
        };
        while self.recent.len() > 2 && confirms(&self.recent[1]) {
            self.recent.pop_front();
        }
        let is_stale = observation.allocations.is_none() && before.answer.allocations.is_some();
        let answer = Arc::clone(if is_stale { &before.answer } else { &observation });
        let earlier = self.recent.front().map(|scene| Arc::clone(&scene.observation));
        let scope = self.scope.clone();
        let mut scene =
            Scene { scope, observation, report, answer, load, fleet, earlier, ..Scene::default() };

        if before.observation.taken != Timestamp::default() {
            scene.interval = scene.observation.since(before.observation.taken);
        }
        let (report, answer) = (&scene.report, &scene.answer);
        if self.scope == Scope::Cluster {
            scene.nodes = cluster::nodes(&scene.fleet, &scene.observation);
        } else {
            scene.processes = processes::outline(report, answer, &before, self.whole_host);
            scene.allocations = allocations::outline(report, answer, &scene.processes);
        }
        scene.findings = findings::outline(report, &scene.allocations);
        cluster::add_findings(&mut scene.findings, &scene.fleet);
        let gone = if report.is_complete() { "cleared" } else { "unseen" };
        scene.findings.finish(&before.findings, gone);
        scene.processes.finish(&before.processes, "ended");
        scene.allocations.finish(&before.allocations, "ended");
        scene.nodes.finish(&before.nodes, "gone");

        scene.changes = self.timeline.changes(&before, &scene);
        let scene = Arc::new(scene);
        self.recent.push_back(Arc::clone(&scene));
        scene
    }
}

/// A report that has only what the API has said.
fn remote_report(observation: Observation) -> Report {
    let observation =
        Observation { taken: Timestamp::now(), locality: Locality::Remote, ..observation };
    let (agent, error) = (AgentSummary::of(&observation), observation.error.clone());
    Report { agent, error, analysis: Analysis::new(observation), ..Report::default() }
}
