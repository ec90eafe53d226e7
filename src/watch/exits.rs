//! Holds a handle on the agent, on each executor and on each main process, and records a death at once.

use std::cell::RefCell;
use std::collections::HashMap;
use std::io;
use std::time::Duration;

use futures_util::StreamExt;
use futures_util::future::{AbortHandle, AbortRegistration, Abortable};
use futures_util::stream::FuturesUnordered;
use jiff::Timestamp;
use tokio::sync::Notify;

use super::Watch;
use super::activity::name_of;
use crate::attribute::{Analysis, Run};
use crate::model::{Death, Event, EventKind, Identity, Pid, RunId, Subject, duration};
use crate::os::{self, Pinned};
use crate::survey::deaths::{Ended, KernelLog};

/// Nomad logs a panic and an exit status within milliseconds of the death.
const LOGGED_WITHIN: Duration = Duration::from_millis(150);

#[derive(Default)]
pub(super) struct Exits {
    /// By the agent's or a main process: the executor that is held with it, and how to let both go.
    held: RefCell<HashMap<Identity, (Option<Identity>, AbortHandle)>>,
    new: RefCell<Vec<(Followed, AbortRegistration)>>,
    has_new: Notify,
}

enum Followed {
    Agent(Held),
    Run(Box<HeldRun>),
}

struct HeldRun {
    id: RunId,
    subject: Subject,
    main: Held,
    /// An orphan has none.
    executor: Option<Held>,
    /// `executor`, or `shim` for a container.
    executors_name: &'static str,
}

struct Held {
    pinned: Pinned,
    name: String,
    began: Timestamp,
}

impl Held {
    /// `None`: it has gone since the look.
    fn open(analysis: &Analysis, pid: Pid) -> io::Result<Option<Self>> {
        let Some(process) = analysis.process(pid) else { return Ok(None) };
        let began = duration::before(analysis.observation.taken, analysis.age(pid));
        Ok(Pinned::open(&process.identity)?.map(|pinned| Self {
            pinned,
            name: process.name.clone(),
            began,
        }))
    }

    fn pid(&self) -> Pid {
        self.pinned.identity().pid
    }

    /// Before Linux 6.15 the status is gone once the parent has collected it, so it is read at once.
    async fn ended(&self) -> Ended<'_> {
        os::exited(&self.pinned).await;
        let (status, time) = (os::exit_of(&self.pinned).status(), Some(Timestamp::now()));
        Ended { pid: self.pid(), name: &self.name, began: self.began, time, status }
    }

    async fn event_at_end(&self, kind: EventKind, summary: String) -> Event {
        let (_, cause) = self.ended().await.explain([].iter(), &KernelLog::default());
        Event::now(kind, summary).caused_by(cause.describe())
    }
}

impl Exits {
    /// Takes a handle on whatever is new in this look.
    pub(super) fn hold(&self, watch: &Watch, analysis: &Analysis) {
        self.held.borrow_mut().retain(|_, (_, handle)| !handle.is_aborted());
        let agent = analysis.observation.agent_process().map(|agent| {
            self.add(agent, None, || Ok(Held::open(analysis, agent.pid)?.map(Followed::Agent)))
        });
        let runs = analysis.attribution.runs.iter().map(|run| self.hold_run(analysis, run));
        let failures: Vec<_> = agent.into_iter().chain(runs).filter_map(Result::err).collect();
        watch.recorder.check("hold every process", failures.first().map_or(Ok(()), Err));
    }

    fn hold_run(&self, analysis: &Analysis, run: &Run) -> io::Result<()> {
        let identity = |pid: Option<Pid>| Some(analysis.process(pid?)?.identity);
        let (Some(main), executor) = (identity(run.main), identity(run.parent())) else {
            return Ok(());
        };
        if executor.is_none() && !run.is_orphan() {
            return Ok(());
        }
        self.add(main, executor, || {
            let Some(main) = Held::open(analysis, main.pid)? else { return Ok(None) };
            Ok(Some(Followed::Run(Box::new(HeldRun {
                id: run.id.clone(),
                subject: analysis.subject(run),
                main,
                executor: executor.map(|it| Held::open(analysis, it.pid)).transpose()?.flatten(),
                executors_name: if run.container.is_some() { "shim" } else { "executor" },
            }))))
        })
    }

    fn add(
        &self,
        key: Identity,
        executor: Option<Identity>,
        open: impl FnOnce() -> io::Result<Option<Followed>>,
    ) -> io::Result<()> {
        let mut held = self.held.borrow_mut();
        if held.get(&key).is_some_and(|(known, _)| executor.is_none() || *known == executor) {
            return Ok(());
        }
        let (Some(followed), (handle, registration)) = (open()?, AbortHandle::new_pair()) else {
            return Ok(());
        };
        // The run has been adopted by another executor.
        if let Some((_, earlier)) = held.insert(key, (followed.executor(), handle)) {
            earlier.abort();
        }
        self.new.borrow_mut().push((followed, registration));
        self.has_new.notify_one();
        Ok(())
    }

    /// For an executor that has died before there was a handle on it.
    pub(super) fn found_dead(&self, watch: &Watch, analysis: &Analysis, death: &Death) {
        let Some(run) = death.executor_of.as_ref().and_then(|id| analysis.attribution.run(id))
        else {
            return;
        };
        let (main, held) = (run.main.and_then(|pid| analysis.process(pid)), self.held.borrow());
        if main.and_then(|main| held.get(&main.identity)?.0).is_none() {
            let summary = format!("the executor of {} was found dead", analysis.name(run));
            let time = death.time.unwrap_or(analysis.observation.taken);
            let event = Event::new(time, EventKind::ExecutorDied, summary);
            watch
                .recorder
                .record(event.about(analysis.subject(run)).caused_by(death.cause.describe()));
        }
    }
}

pub(super) async fn follow(watch: &Watch<'_>) {
    let mut followed = FuturesUnordered::new();
    loop {
        for (it, registration) in watch.exits.new.take() {
            let handle = registration.handle();
            let until_gone = async move {
                it.record_end(watch).await;
                handle.abort();
                watch.wake.notify_one();
            };
            followed.push(Abortable::new(until_gone, registration));
        }
        tokio::select! {
            () = watch.exits.has_new.notified() => {}
            Some(_) = followed.next() => {}
        }
    }
}

impl Followed {
    fn executor(&self) -> Option<Identity> {
        let Self::Run(run) = self else { return None };
        run.executor.as_ref().map(|it| it.pinned.identity())
    }

    async fn record_end(&self, watch: &Watch<'_>) {
        match self {
            Self::Agent(agent) => {
                let summary = format!("the agent, pid {}, has ended", agent.pid());
                watch.recorder.record(agent.event_at_end(EventKind::AgentEnded, summary).await);
            }
            // The agent reports the exit of a supervised task.
            Self::Run(run) if !run.becomes_orphan(watch).await => {}
            Self::Run(run) => {
                let (id, name, pid) = (&run.id, name_of(&run.subject), run.main.pid());
                let summary = format!("the orphaned run {id} of {name}, pid {pid}, has ended");
                let event = run.main.event_at_end(EventKind::Exit, summary).await;
                watch.recorder.record(event.about(run.subject.clone()));
            }
        }
    }
}

impl HeldRun {
    /// Returns once it has no executor, or else `false` once its main process has ended.
    async fn becomes_orphan(&self, watch: &Watch<'_>) -> bool {
        let Some(executor) = &self.executor else { return true };
        let ended = tokio::select! {
            () = os::exited(&self.main.pinned) => return false,
            ended = executor.ended() => ended,
        };
        // Every executor ends after its task.
        if self.main.pinned.has_exited().unwrap_or(false) {
            return false;
        }
        tokio::time::sleep(LOGGED_WITHIN).await;
        self.record_death(watch, &ended);
        watch.wake.notify_one();
        true
    }

    fn record_death(&self, watch: &Watch, executor: &Ended) {
        let Self { id, subject, main, executors_name, .. } = self;
        let Some((alloc_id, task)) = subject.alloc_id.clone().zip(subject.task.clone()) else {
            return;
        };
        let lines = watch.executor_lines.borrow();
        let own = lines.iter().filter(|it| it.alloc == alloc_id && it.task == task);
        let (time, cause) = executor.explain(own, &KernelLog::default());
        let (name, pid) = (name_of(subject), executor.pid);
        let summary = format!(
            "the {executors_name} of {name}, pid {pid}, has died while pid {} ran",
            main.pid()
        );
        let event =
            Event::new(time.unwrap_or_else(Timestamp::now), EventKind::ExecutorDied, summary);
        watch.recorder.record(event.about(subject.clone()).caused_by(cause.describe()));

        let deaths = &mut watch.recorder.state.borrow_mut().deaths;
        deaths.retain(|it| it.executor_of.as_ref() != Some(id));
        deaths.push(Death { alloc_id, task, executor_of: Some(id.clone()), time, cause });
    }
}
