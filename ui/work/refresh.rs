//! Reads what is in scope again and again: the agent's node, the cluster, or another node of it.

use std::pin::pin;
use std::sync::Arc;
use std::sync::mpsc::Sender;
use std::time::{Duration, Instant};

use opsctl::client::Client;
use opsctl::diagnose::Options;
use opsctl::fleet::{NodeFilter, STALE_AFTER, read_published, read_published_node};
use opsctl::model::{Locality, NodeId, Observation, Problem};
use opsctl::os::HostMeter;
use opsctl::survey::{Depth, Surveyor, Target};
use tokio::sync::watch;
use tokio::time::{sleep, timeout};

use super::Wanted;
use crate::ui::app::Event;
use crate::ui::scene::{Scene, SceneBuilder, Scope};

/// If an observation takes this much longer than usual, the agent is assumed to be hanging.
const OVERDUE: Duration = Duration::from_secs(2);
/// The cluster costs its servers a request for each node, so it is read this much less often.
const CLUSTER_SLOWDOWN: u32 = 5;

pub(super) struct Refresher {
    pub options: Options,
    pub refresh: Duration,
    pub found: watch::Sender<Target>,
    pub wanted: watch::Receiver<Wanted>,
    pub hurried: watch::Receiver<()>,
    pub events: Sender<Event>,
    pub meter: HostMeter,
}

impl Refresher {
    /// Returns when the screen has closed.
    pub(super) async fn run(mut self, mut surveyor: Surveyor) {
        surveyor.keep_idle_rows();
        let mut wanted = self.wanted.clone();
        loop {
            let scope = wanted.borrow().scope.clone();
            let builder = &mut SceneBuilder::new(scope.clone(), self.options.clone());
            let (client, events) = (surveyor.client(), self.events.clone());
            let follow = async {
                match &scope {
                    Scope::Agent => {
                        let refresh = self.refresh;
                        tokio::select! {
                            () = self.follow_agent(&mut surveyor, builder) => {}
                            () = until_server(client, refresh) => drop(events.send(Event::IsServer)),
                        }
                    }
                    Scope::Cluster => self.follow_published(client, None, builder).await,
                    Scope::Node(id) => self.follow_published(client, Some(id), builder).await,
                }
                std::future::pending().await
            };
            tokio::select! {
                () = follow => {}
                changed = wanted.wait_for(|it| it.scope != scope) => if changed.is_err() { return },
            }
        }
    }

    async fn follow_agent(&mut self, surveyor: &mut Surveyor, builder: &mut SceneBuilder) {
        let (mut usual, mut last, mut deaths) = (Duration::ZERO, None, Vec::new());
        loop {
            surveyor.depth = self.wanted.borrow().depth;
            builder.whole_host = surveyor.depth == Depth::Everyone;
            if let Ok(client) = surveyor.client() {
                self.found.send_modify(|target| target.address = Some(client.address().clone()));
            }
            let start = Instant::now();
            let limit = usual * 2 + OVERDUE;
            let observation = self.observe(surveyor, builder, limit, last.as_deref()).await;
            if observation.error.is_none() {
                usual = start.elapsed();
            }
            let scene = self.show(builder, Observation { deaths: deaths.clone(), ..observation });
            let report = &scene.report;
            if !report.findings.is_empty() || !report.suspected.is_empty() {
                deaths = surveyor.deaths(&report.analysis, deaths).await;
            }
            last = Some(Arc::clone(&scene.observation));
            // A large node is observed less often, so that opsctl does not add much to its load.
            if !self.pause(self.refresh.max(usual * 2)).await {
                return;
            }
        }
    }

    /// While the agent is slow to answer, the processes are shown without its data.
    async fn observe(
        &mut self,
        surveyor: &mut Surveyor,
        builder: &mut SceneBuilder,
        limit: Duration,
        last: Option<&Observation>,
    ) -> Observation {
        // A container engine that hangs too must not hold the processes back.
        let mut target = self.found.borrow().clone();
        target.settings.timeout = OVERDUE / 2;
        let mut os_only = Surveyor::new(target);
        os_only.depth = surveyor.depth;
        let mut observing = pin!(surveyor.observe());
        let Some(last) = last.filter(|last| last.locality != Locality::Remote) else {
            return observing.await;
        };
        let silence = Problem::new("the agent is slow to answer", "look at its process");
        let why = last.error.clone().unwrap_or(silence);
        let mut limit = if last.error.is_some() { self.refresh.max(OVERDUE / 2) } else { limit };
        loop {
            if let Ok(observation) = timeout(limit, &mut observing).await {
                return observation;
            }
            let meanwhile = tokio::select! {
                observation = &mut observing => return observation,
                meanwhile = os_only.observe_without_agent(last, why.clone()) => meanwhile,
            };
            self.show(builder, meanwhile);
            limit = self.refresh;
        }
    }

    fn show(&mut self, builder: &mut SceneBuilder, observation: Observation) -> Arc<Scene> {
        let load = (observation.locality != Locality::Remote).then(|| self.meter.read());
        let scene = builder.observe(observation, load);
        let _ = self.events.send(Event::Scene(Arc::clone(&scene)));
        scene
    }

    /// Follows one node, or else the cluster.
    async fn follow_published(
        &mut self,
        client: Result<Client, Problem>,
        node: Option<&NodeId>,
        builder: &mut SceneBuilder,
    ) {
        loop {
            let read = async {
                let client = client.as_ref().map_err(Problem::clone)?;
                if let Some(id) = node {
                    let (published, report) = read_published_node(client, id).await?;
                    return Ok(builder.node(published, report));
                }
                let everywhere = NodeFilter::default();
                let fleet = read_published(client, &everywhere, STALE_AFTER);
                let (agent, fleet) = tokio::try_join!(client.agent(), fleet)?;
                Ok(builder.cluster(client.address().to_string(), agent, fleet))
            };
            let (start, scene) = (Instant::now(), read.await);
            let pause = match (&scene, node) {
                (Ok(_), None) => self.refresh.max(start.elapsed()) * CLUSTER_SLOWDOWN,
                (Ok(_), Some(_)) => self.refresh.max(start.elapsed() * 2),
                (Err(_), _) => self.refresh,
            };
            let scene = scene.unwrap_or_else(|problem| builder.unanswered(problem));
            let _ = self.events.send(Event::Scene(scene));
            if !self.pause(pause).await {
                return;
            }
        }
    }

    /// Returns whether the screen is still there.
    async fn pause(&mut self, length: Duration) -> bool {
        !matches!(timeout(length, self.hurried.changed()).await, Ok(Err(_)))
    }
}

/// Returns only if the agent turns out to be a server that runs no tasks. An observation would show
/// that too, but only after it has listed every allocation of the cluster.
async fn until_server(client: Result<Client, Problem>, pause: Duration) {
    while let Ok(client) = &client {
        match client.agent().await {
            Ok(agent) if agent.node_id.is_none() => return,
            Ok(_) => break,
            Err(_) => sleep(pause).await,
        }
    }
    std::future::pending().await
}
