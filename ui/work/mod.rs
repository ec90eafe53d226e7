//! The TUI's slow work. Each piece runs on its own thread, and reports by sending events.

mod keyboard;
mod refresh;
mod selection;

use std::io;
use std::path::PathBuf;
use std::sync::Arc;
use std::sync::mpsc::Sender;

use opsctl::client::JobRef;
use opsctl::diagnose::Options;
use opsctl::model::{Problem, TaskRef};
use opsctl::os::{HostMeter, Interruptions};
use opsctl::remedy::{Action, AuditLog, DEFAULT_WAIT, Ending, JobStop, Outcome, Plan};
use opsctl::survey::{Depth, Surveyor, Target, add_cgroups_of_bystanders, stored};
use tokio::runtime::Runtime;
use tokio::sync::watch;

pub(super) use self::keyboard::Keyboard;
use self::refresh::Refresher;
use super::Live;
use super::app::{ActionId, Event, Preparation, Verb};
use super::outline::{JobName, Key};
use super::scene::{Scene, Scope};

/// What the screen needs to have read, as of its last frame.
#[derive(Clone)]
pub(super) struct Wanted {
    pub scope: Scope,
    pub depth: Depth,
    pub log: Option<TaskRef>,
    pub spec: Option<JobName>,
    /// The row of `scene` whose processes are to have their shared memory measured.
    pub memory: Option<Key>,
    pub scene: Arc<Scene>,
}

pub(super) struct Workers {
    events: Sender<Event>,
    /// The target, which includes the displayed agent's address once that has been found.
    target: watch::Receiver<Target>,
    audit: Option<AuditLog>,
    wanted: watch::Sender<Wanted>,
    /// Requests an observation at once.
    hurry: watch::Sender<()>,
}

impl Workers {
    pub(super) fn start(
        live: Live,
        options: Options,
        wanted: Wanted,
        events: Sender<Event>,
    ) -> io::Result<Self> {
        let Live { surveyor, target, refresh, audit, .. } = live;
        let (found, target) = watch::channel(target);
        let (want, wanted) = watch::channel(wanted);
        let (hurry, hurried) = watch::channel(());
        selection::start(&target, &wanted, refresh, &events)?;
        let workers = Self { events: events.clone(), target, audit, wanted: want, hurry };
        let meter = HostMeter::default();
        let refresher = Refresher { options, refresh, found, wanted, hurried, events, meter };
        spawn(runtime()?, async move || refresher.run(surveyor).await)?;
        Ok(workers)
    }

    pub(super) fn want(&self, wanted: Wanted) {
        let depth = wanted.depth;
        if self.wanted.send_replace(wanted).depth != depth {
            self.hurry.send_replace(());
        }
    }

    /// Reads what an action needs before it can be planned.
    pub(super) fn prepare(&self, verb: Verb, preparation: Preparation, scene: Arc<Scene>) {
        let mut surveyor = Surveyor::new(self.target.borrow().clone());
        let read = async move || match preparation {
            Preparation::Forecast(mut action) => {
                action.read_cluster(&mut surveyor, &scene.report).await;
                Ok(action)
            }
            Preparation::StopJob(JobName { namespace, id }) => {
                let client = surveyor.client()?;
                let job = client.job(JobRef { namespace: &namespace, id: &id }).await?;
                let hint = "it has been purged; `opsctl job status` lists the others";
                let job = job.ok_or_else(|| Problem::new(format!("there is no job {id}"), hint))?;
                let mut stop = JobStop::read(&client, job, false, Some(DEFAULT_WAIT)).await?;
                stop.is_for_this_version = true;
                Ok(Action::StopJob(stop).into())
            }
        };
        let read = async move || Event::Prepared(verb, read().await);
        self.run(read, |problem| Event::Prepared(verb, Err(problem)));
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
