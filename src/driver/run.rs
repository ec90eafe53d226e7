//! One run under supervision, and what the plugin knows of it.

use std::io;
use std::mem::take;
use std::sync::{Arc, Weak};

use tokio::sync::{mpsc, watch};

use super::store::{Origin, RunKey, Store};
use crate::executor::{Entry, MainExit, RecordFile, RunFolder, RunResult, Spec};
use crate::model::{Identity, StopPolicy};
use crate::os::{self, Exit, Pinned};
use crate::supervise::{Order, RunEvent, RunSetup, Supervisor};

pub(super) struct Run {
    pub key: RunKey,
    pub origin: Origin,
    pub spec: Arc<Spec>,
    /// This plugin has found it, and not made it.
    pub is_restored: bool,
    pub state: watch::Sender<State>,
    pub folder: RunFolder,
    orders: mpsc::UnboundedSender<Order>,
}

#[derive(Default)]
pub(super) struct State {
    /// Set once the command has been started.
    pub main: Option<Identity>,
    pub executor: Option<Identity>,
    /// Why it cannot be given an executor just now.
    pub trouble: Option<String>,
    /// Set once no process is left.
    pub result: Option<RunResult>,
    /// Task events that have not been sent to Nomad yet.
    pub pending_events: Vec<String>,
    /// Nomad's id for the task, once this agent has asked about the run.
    pub task_id: Option<String>,
    /// The last agent that has learnt of its end.
    destroyed_by: Option<Identity>,
    /// An executor of Nomad's own has yet to tell how the main process has ended.
    pub awaits_exit: bool,
    /// An exit that the run's executor may not have seen.
    seen_exit: Option<Exit>,
    /// From Linux 6.15 this keeps the exit status, also while the run has no executor.
    pinned_main: Option<Pinned>,
}

/// What is known of a run that an earlier plugin, or the built-in driver, has started.
#[derive(Clone, Copy, Default)]
pub(super) struct Found {
    pub main: Option<Identity>,
    pub executor: Option<Identity>,
    pub destroyed_by: Option<Identity>,
}

impl Run {
    /// Its command is not started before [`Self::claim`], if it has not been already.
    pub(super) fn supervise(
        supervisor: &Supervisor,
        store: &Store,
        (key, origin, spec): (RunKey, Origin, Spec),
        found: Option<Found>,
    ) -> Arc<Self> {
        let (folder, spec) = (store.run(&key), Arc::new(spec));
        let Found { main, executor, destroyed_by } = found.unwrap_or_default();
        let (store, saved) = (store.clone(), (key.clone(), origin.clone(), spec.clone()));
        let setup = RunSetup {
            folder: folder.clone(),
            prepare: Box::new(move || {
                let (key, origin, spec) = &saved;
                store.create_folders()?;
                store.run(key).write(&store.origin(key), origin)?;
                Ok(Ok(Spec::clone(spec)))
            }),
            containment: spec.containment.clone(),
            stop: spec.stop_policy(),
            main,
            executor,
            is_restored: found.is_some(),
        };
        let run = Arc::new_cyclic(|run: &Weak<Self>| {
            let run = run.clone();
            let orders = supervisor.supervise(setup, move |event| {
                run.upgrade().inspect(|run| run.observe(event));
            });
            let state = watch::Sender::new(State { destroyed_by, ..State::default() });
            Self { key, origin, spec, is_restored: found.is_some(), state, folder, orders }
        });
        main.inspect(|&main| run.observe(RunEvent::Alive { main, executor }));
        run
    }

    /// Does nothing once the run has ended.
    pub(super) fn order(&self, order: Order) {
        let _ = self.orders.send(order);
    }

    pub(super) fn claim(&self, task_id: &str) {
        self.state.send_modify(|state| state.task_id = Some(task_id.to_owned()));
        self.order(Order::Adopt);
    }

    pub(super) fn take_events(&self) -> Vec<String> {
        let mut events = Vec::new();
        self.state.send_if_modified(|state| {
            events = take(&mut state.pending_events);
            false
        });
        events
    }

    pub(super) fn has_ended(&self) -> bool {
        self.state.borrow().result.is_some()
    }

    /// A new run is in the table for a moment before it is claimed, and starts nothing until then.
    pub(super) fn has_begun(&self) -> bool {
        self.is_restored || self.state.borrow().main.is_some()
    }

    pub(super) fn may_be_alive(&self) -> bool {
        self.state.borrow().may_be_alive()
    }

    pub(super) async fn until(&self, condition: impl FnMut(&State) -> bool) {
        // This cannot fail, because `self` holds the sender.
        let _ = self.state.subscribe().wait_for(condition).await;
    }

    pub(super) async fn ended(&self) {
        self.until(|state| state.result.is_some()).await;
    }

    pub(super) async fn stop(&self, policy: StopPolicy) {
        self.order(Order::StopPolicy(policy));
        self.order(Order::Stop);
        self.ended().await;
    }

    pub(super) fn note_exit(&self, exit: Exit) {
        if exit != Exit::Unknown {
            self.state.send_modify(|state| state.seen_exit = Some(exit));
            // Only the next plugin needs this.
            let _ = self.append(&Entry::MainExit(MainExit::Exited(exit)));
        }
    }

    /// For a run that has ended. Its record stays, because a restarted agent asks for its exit again.
    pub(super) fn destroy(&self, agent: Identity) {
        let earlier = self.state.borrow().destroyed_by;
        self.state.send_modify(|state| (state.destroyed_by, state.task_id) = (Some(agent), None));
        // Without this, the next plugin would report the same exit once more, and Nomad would restart again.
        if earlier != Some(agent) {
            let _ = self.append(&Entry::Destroyed(agent));
        }
    }

    /// Whether a start by this agent is only a repeat of the one that made this run.
    ///
    /// An agent can die after it has learnt of an end, and before it has saved or reported that. So
    /// a success counts as known only to the very agent that was told of it.
    pub(super) async fn is_news_to(&self, agent: Identity) -> bool {
        let Some(told) = self.state.borrow().destroyed_by else { return true };
        self.ended().await;
        let state = self.state.borrow();
        !told.is(&agent)
            && state.exit() == Some(MainExit::Exited(Exit::Code(0)))
            && state.result.as_ref().is_some_and(|it| !it.interrupted)
    }

    /// Whether it is work that has ended by itself, and may have succeeded unseen.
    pub(super) async fn may_be_done(&self) -> bool {
        self.ended().await;
        let state = self.state.borrow();
        self.origin.policies.is_some_and(|it| it.is_work)
            && state.exit() == Some(MainExit::Exited(Exit::Unknown))
            && state.result.as_ref().is_some_and(|it| !it.interrupted)
    }

    fn append(&self, entry: &Entry) -> io::Result<()> {
        RecordFile::open(&self.folder)?.append(entry)
    }

    fn observe(&self, event: RunEvent) {
        match event {
            RunEvent::Alive { main, executor } => {
                self.state.send_modify(|state| state.note_alive(main, executor));
                self.order(Order::Adopt);
            }
            RunEvent::ExecutorLost { .. } => self.order(Order::Adopt),
            RunEvent::Trouble(why) => self.state.send_modify(|state| {
                state
                    .pending_events
                    .push(format!("opsctl cannot start an executor, and keeps trying: {why}"));
                state.trouble = Some(why);
            }),
            RunEvent::Ended(result) => {
                let mut main = None;
                self.state.send_modify(|state| main = state.pinned_main.take());
                if let (Some(main), MainExit::Exited(Exit::Unknown)) = (main, &result.main_exit) {
                    self.note_exit(os::exit_of(&main));
                }
                self.state.send_modify(|state| state.result = Some(result));
            }
        }
    }
}

impl State {
    fn note_alive(&mut self, main: Identity, executor: Option<Identity>) {
        if let (Some(_), Some(new)) = (self.main, executor.filter(|_| executor != self.executor)) {
            let (executor, main) = (new.pid, main.pid);
            self.pending_events.push(format!(
                "Adopted by a new executor, pid {executor}; the task is still pid {main}"
            ));
        }
        if self.main.is_none() {
            self.pinned_main = Pinned::open(&main).ok().flatten();
        }
        (self.main, self.executor, self.trouble) = (Some(main), executor, None);
    }

    /// How the main process has ended, once no process is left.
    pub(super) fn exit(&self) -> Option<MainExit> {
        Some(
            match (&self.result.as_ref().filter(|_| !self.awaits_exit)?.main_exit, self.seen_exit) {
                (MainExit::Exited(Exit::Unknown), Some(seen)) => MainExit::Exited(seen),
                (exit, _) => exit.clone(),
            },
        )
    }

    /// Whether it may have processes that this agent has not asked about.
    pub(super) fn is_unclaimed(&self) -> bool {
        self.task_id.is_none() && self.may_be_alive()
    }

    fn may_be_alive(&self) -> bool {
        self.result.is_none() && self.destroyed_by.is_none()
    }
}
