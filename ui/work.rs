//! The TUI's slow work. Each piece runs on its own thread, and reports by sending events.

use std::io;
use std::path::PathBuf;
use std::pin::pin;
use std::sync::Arc;
use std::sync::mpsc::Sender;
use std::time::{Duration, Instant};

use opsctl::client::Log;
use opsctl::model::{Locality, Observation, Problem};
use opsctl::os::{Interruption, Interruptions};
use opsctl::remedy::{Action, AuditLog, Ending, Outcome, Plan};
use opsctl::survey::{Depth, Surveyor, Target, add_cgroups_of_bystanders, stored};
use tokio::runtime::Runtime;
use tokio::sync::watch;
use tokio::time::{sleep, timeout};

use super::Live;
use super::app::{ActionId, Event, LogSource, Verb};
use super::scene::{Scene, SceneBuilder};

/// If an observation takes this much longer than usual, the agent is assumed to be hanging.
const OVERDUE: Duration = Duration::from_secs(2);
const LOG_LINES: usize = 500;
const LOG_BYTES: usize = 128 * 1024;
/// The wait before a log is fetched, so that moving the selection past a task fetches nothing.
const LOG_DELAY: Duration = Duration::from_millis(80);

pub(super) struct Workers {
    events: Sender<Event>,
    /// The target, which includes the displayed agent's address once that has been found.
    target: watch::Receiver<Target>,
    audit: Option<AuditLog>,
    depth: watch::Sender<Depth>,
    log: watch::Sender<Option<LogSource>>,
    /// Requests an observation at once.
    hurry: watch::Sender<()>,
}

impl Workers {
    pub(super) fn start(
        live: Live,
        scene_builder: SceneBuilder,
        events: Sender<Event>,
    ) -> io::Result<Self> {
        let Live { surveyor, target, refresh, audit, .. } = live;
        let (found, target) = watch::channel(target);
        let (depth, wanted_depth) = watch::channel(Depth::Candidates);
        let (log, wanted_log) = watch::channel(None);
        let (hurry, hurried) = watch::channel(());
        let workers = Self { events: events.clone(), target, audit, depth, log, hurry };
        let refresher = Refresher { scene_builder, refresh, found, wanted_depth, hurried, events };
        spawn(runtime()?, async move || refresher.run(surveyor).await)?;
        let (target, events) = (workers.target.clone(), workers.events.clone());
        spawn(runtime()?, async move || follow_logs(target, wanted_log, refresh, events).await)?;
        Ok(workers)
    }

    pub(super) fn want(&self, depth: Depth, log: Option<LogSource>) {
        if self.depth.send_replace(depth) != depth {
            self.hurry.send_replace(());
        }
        self.log.send_if_modified(|wanted| std::mem::replace(wanted, log) != *wanted);
    }

    pub(super) fn read_cluster(&self, verb: Verb, mut action: Box<Action>, scene: Arc<Scene>) {
        let (mut surveyor, unread) = (Surveyor::new(self.target.borrow().clone()), action.clone());
        let read = async move || {
            action.read_cluster(&mut surveyor, &scene.report).await;
            Event::ClusterRead(verb, action)
        };
        self.run(read, |_| Event::ClusterRead(verb, unread));
    }

    pub(super) fn apply(&self, id: ActionId, plan: Plan) {
        let Some(audit) = self.audit.clone() else { return };
        let (events, hurry) = (self.events.clone(), self.hurry.clone());
        let mut surveyor = Surveyor::new(self.target.borrow().clone());
        let failed = |problem| Outcome {
            ending: Ending::Failed,
            problem: Some(problem),
            ..Outcome::default()
        };
        let apply = async move || {
            let progress = |progress| drop(events.send(Event::Progress(id, progress)));
            let result = plan.apply(&mut surveyor, &audit, &progress).await;
            hurry.send_replace(());
            Event::Applied(id, result.unwrap_or_else(failed))
        };
        self.run(apply, |problem| Event::Applied(id, failed(problem)));
    }

    pub(super) fn save(&self, scene: Arc<Scene>) {
        let save = async move || {
            let time = scene.observation.taken.strftime("%Y%m%dT%H%M%SZ");
            let path = PathBuf::from(format!("opsctl-snapshot-{time}.json"));
            let mut snapshot = scene.snapshot();
            add_cgroups_of_bystanders(&mut snapshot.latest);
            Event::Saved(stored::save(&path, snapshot).map(|()| path))
        };
        self.run(save, |problem| Event::Saved(Err(problem)));
    }

    /// Sends the event that `work` ends with, or that of `unstarted` if there is no thread for it.
    fn run(
        &self,
        work: impl AsyncFnOnce() -> Event + Send + 'static,
        unstarted: impl FnOnce(Problem) -> Event,
    ) {
        let events = self.events.clone();
        let work = async move || drop(events.send(work().await));
        if let Err(error) = runtime().and_then(|runtime| spawn(runtime, work)) {
            let hint = "check this host's limits on threads, open files and memory";
            let _ =
                self.events.send(unstarted(Problem::new(format!("cannot start: {error}"), hint)));
        }
    }
}

/// Observes the node in a loop.
struct Refresher {
    scene_builder: SceneBuilder,
    refresh: Duration,
    found: watch::Sender<Target>,
    wanted_depth: watch::Receiver<Depth>,
    hurried: watch::Receiver<()>,
    events: Sender<Event>,
}

impl Refresher {
    async fn run(mut self, mut surveyor: Surveyor) {
        let (mut usual, mut last, mut deaths) = (Duration::ZERO, None, Vec::new());
        loop {
            surveyor.depth = *self.wanted_depth.borrow();
            if let Ok(client) = surveyor.client() {
                self.found.send_modify(|target| target.address = Some(client.address().clone()));
            }
            let start = Instant::now();
            let observation =
                self.observe(&mut surveyor, usual * 2 + OVERDUE, last.as_deref()).await;
            if observation.error.is_none() {
                usual = start.elapsed();
            }
            let scene = self.show(Observation { deaths: deaths.clone(), ..observation });
            let report = &scene.report;
            if !report.findings.is_empty() || !report.suspected.is_empty() {
                deaths = surveyor.deaths(&report.analysis, deaths).await;
            }
            last = Some(Arc::clone(&scene.observation));
            // A large node is observed less often, so that opsctl does not add much to its load.
            if let Ok(Err(_)) = timeout(self.refresh.max(usual * 2), self.hurried.changed()).await {
                return;
            }
        }
    }

    /// While the agent is slow to answer, the processes are shown without its data.
    async fn observe(
        &mut self,
        surveyor: &mut Surveyor,
        limit: Duration,
        last: Option<&Observation>,
    ) -> Observation {
        let mut os_only = Surveyor::new(Target::default());
        os_only.depth = surveyor.depth;
        let mut observing = pin!(surveyor.observe());
        let Some(last) = last.filter(|last| last.locality != Locality::Remote) else {
            return observing.await;
        };
        let silence = Problem::new("the agent is slow to answer", "look at its process");
        let unanswered = Observation {
            address: last.address.clone(),
            alloc_dirs: last.alloc_dirs.clone(),
            alloc_folder: last.alloc_folder,
            error: last.error.clone().or(Some(silence)),
            ..Observation::default()
        };
        let mut limit = if last.error.is_some() { self.refresh.max(OVERDUE / 2) } else { limit };
        loop {
            if let Ok(observation) = timeout(limit, &mut observing).await {
                return observation;
            }
            let meanwhile = tokio::select! {
                observation = &mut observing => return observation,
                meanwhile = os_only.observe_processes(&unanswered) => meanwhile,
            };
            if let Ok(observation) = meanwhile {
                self.show(Observation { taken: jiff::Timestamp::now(), ..observation });
            }
            limit = self.refresh;
        }
    }

    fn show(&mut self, observation: Observation) -> Arc<Scene> {
        let scene = self.scene_builder.observe(observation);
        let _ = self.events.send(Event::Scene(Arc::clone(&scene)));
        scene
    }
}

/// Fetches the end of the log afresh each time, which also handles rotations and restarts.
async fn follow_logs(
    target: watch::Receiver<Target>,
    mut wanted: watch::Receiver<Option<LogSource>>,
    refresh: Duration,
    events: Sender<Event>,
) {
    let mut client = None;
    loop {
        let source = wanted.borrow_and_update().clone();
        let follow = async {
            let Some(source) = source else { return std::future::pending().await };
            sleep(LOG_DELAY).await;
            let LogSource { task, stderr } = &source;
            let log = Log { allocation: &task.alloc, task: &task.name, stderr: *stderr };
            loop {
                let connect = || target.borrow().connect();
                let tail = match client.take().map_or_else(connect, Ok) {
                    Ok(connected) => {
                        let tail = client.insert(connected).log_tail(log, LOG_LINES, LOG_BYTES);
                        tail.await.map_err(Problem::from)
                    }
                    Err(problem) => Err(problem),
                };
                let text = tail.map(|bytes| String::from_utf8_lossy(&bytes).into_owned());
                let _ = events.send(Event::Log(source.clone(), text));
                sleep(refresh).await;
            }
        };
        tokio::select! {
            () = follow => {}
            changed = wanted.changed() => if changed.is_err() { return },
        }
    }
}

pub(super) fn forward_input(events: Sender<Event>) -> io::Result<()> {
    let forward = move || {
        while let Ok(input) = crossterm::event::read() {
            let _ = events.send(Event::Input(input));
        }
        let _ = events.send(Event::Interrupted(Interruption::Leave));
    };
    // This opens crossterm's descriptors. On the thread, a failure would look like a closed terminal.
    crossterm::event::poll(Duration::ZERO).map_err(|error| {
        io::Error::other(format!("cannot read keys ({error}); check the limit on open files"))
    })?;
    start_thread(forward)
}

/// Sends interruptions to the screen as events. Signals are caught by the time this returns.
pub(super) fn forward_interruptions(events: Sender<Event>) -> io::Result<()> {
    let runtime = runtime()?;
    let mut interruptions = runtime.block_on(async { Interruptions::listen() })?;
    let forward =
        async move || while events.send(Event::Interrupted(interruptions.next().await)).is_ok() {};
    spawn(runtime, forward)
}

fn runtime() -> io::Result<Runtime> {
    tokio::runtime::Builder::new_current_thread().enable_all().build()
}

fn spawn(runtime: Runtime, work: impl AsyncFnOnce() + Send + 'static) -> io::Result<()> {
    start_thread(move || runtime.block_on(work()))
}

fn start_thread(work: impl FnOnce() + Send + 'static) -> io::Result<()> {
    std::thread::Builder::new().spawn(work).map(drop).map_err(|error| {
        io::Error::other(format!("no thread can be started, as when PIDs run out ({error})"))
    })
}
