//! The loop around the reconciler: gather what has happened, decide, save, and only then act.
//!
//! Whatever arrives during one save goes into the next, so a burst costs few syncs.

mod log;
mod throttle;

use std::collections::BTreeMap;
use std::io;
use std::mem::take;
use std::pin::pin;
use std::sync::{Arc, Mutex, PoisonError};
use std::time::Duration;

use tokio::sync::{mpsc, oneshot, watch};
use tokio::task::JoinSet;
use tokio::time::{sleep, timeout};
use tracing::{error, info, warn};

use self::throttle::Throttle;
use super::handle::{Answer, Handle, Health};
use super::reconcile::{Agenda, Context, Effect, Now, Refusal, Request, Turn};
use super::state::{RunKey, State};
use super::store::{Reserve, Store};
use super::{Setup, launch};
use crate::executor::{LogCopier, Record, RunResult, crash_point};
use crate::model::{AllocId, BootId};
use crate::os;
use crate::supervise::{Order, RunEvent, Supervisor};

const REQUESTS_PER_TURN: usize = 64;

const RETRY_SAVE: Duration = Duration::from_secs(1);
/// How soon a state file that somebody has deleted or cut is written again.
const CHECK_FILE_EVERY: Duration = Duration::from_secs(5);

/// The input of one turn.
#[derive(Default)]
struct Batch {
    restore: Option<(BootId, BTreeMap<RunKey, RunResult>)>,
    events: Vec<(RunKey, RunEvent)>,
    requests: Vec<(Request, oneshot::Sender<Answer>)>,
}

/// The output of one turn.
struct Decision {
    state: Arc<State>,
    agenda: Agenda,
    effects: Vec<Effect>,
    /// One for each request.
    answers: Vec<Answer>,
}

pub(super) struct ControlLoop {
    setup: Arc<Setup>,
    store: Arc<Mutex<Store>>,
    agenda: Agenda,
    view: watch::Sender<Arc<State>>,
    health: watch::Sender<Health>,
    requests: mpsc::Receiver<(Request, oneshot::Sender<Answer>)>,
    events: mpsc::UnboundedReceiver<(RunKey, RunEvent)>,
    throttle: Throttle,
    supervisor: Supervisor,
    reporter: mpsc::UnboundedSender<(RunKey, RunEvent)>,
    runs: BTreeMap<RunKey, mpsc::UnboundedSender<Order>>,
    /// Their folders are removed only once the state is saved, because recovery needs them.
    ended_runs: Vec<RunKey>,
    forgotten: Vec<AllocId>,
    removals: JoinSet<Option<()>>,
}

impl ControlLoop {
    /// Resumes from a loaded state, and reattaches to every run in it.
    pub(super) async fn start(
        setup: Arc<Setup>,
        store: Store,
        state: State,
        boot: BootId,
    ) -> (Self, Handle) {
        let mut results = BTreeMap::new();
        for (key, _) in state.runs().filter(|_| state.node.boot != boot) {
            let folder = setup.layout.run(&key);
            if let Ok(spec) = folder.read_spec() {
                LogCopier::new(&folder, &spec, Vec::new()).flush();
            }
            results.insert(key, Record::read(&folder).unwrap_or_default().result());
        }
        let (view, health) = (watch::Sender::new(Arc::new(state)), watch::Sender::default());
        let (submit, requests) = mpsc::channel(REQUESTS_PER_TURN);
        let (reporter, events) = mpsc::unbounded_channel();

        let handle = Handle {
            setup: setup.clone(),
            requests: submit,
            view: view.subscribe(),
            health: health.subscribe(),
            checks: Default::default(),
        };
        let mut control_loop = Self {
            setup,
            store: Arc::new(Mutex::new(store)),
            agenda: Agenda::default(),
            view,
            health,
            requests,
            events,
            throttle: Throttle::default(),
            supervisor: Supervisor::start(),
            reporter,
            runs: BTreeMap::new(),
            ended_runs: Vec::new(),
            forgotten: Vec::new(),
            removals: JoinSet::new(),
        };
        control_loop.turn(Batch { restore: Some((boot, results)), ..Batch::default() }).await;
        (control_loop, handle)
    }

    /// Never stops in the middle of a turn.
    pub(crate) async fn run_until<T>(&mut self, end: impl Future<Output = T>) -> T {
        let mut end = pin!(end);
        loop {
            let due = self.agenda.next().map(|at| at.saturating_sub(os::uptime()));
            let retry = self.health.borrow().unsaved.as_ref().map(|_| RETRY_SAVE);
            let pause = due.into_iter().chain(retry).min();
            let mut batch = Batch::default();
            tokio::select! {
                result = &mut end => {
                    if !self.has_saved(&self.view.borrow()) {
                        self.turn(batch).await;
                    }
                    while self.removals.join_next().await.is_some() {}
                    return result;
                }
                Some(event) = self.events.recv() => batch.events.push(event),
                Some(request) = self.requests.recv() => batch.requests.push(request),
                () = sleep(pause.unwrap_or_default()), if pause.is_some() => {}
                () = sleep(CHECK_FILE_EVERY) => if self.has_saved(&self.view.borrow()) { continue },
            }
            let delay = self.throttle.pause(os::uptime(), self.view.borrow().allocations.len());
            if !delay.is_zero() && batch.requests.is_empty() {
                // More events arrive during the pause. A request ends it at once.
                batch.requests.extend(timeout(delay, self.requests.recv()).await.ok().flatten());
            }
            batch.events.extend(std::iter::from_fn(|| self.events.try_recv().ok()));
            batch.requests.extend(std::iter::from_fn(|| self.requests.try_recv().ok()));
            self.turn(batch).await;
        }
    }

    async fn turn(&mut self, batch: Batch) {
        let (mut decision, mut is_saved) = (self.decide(&batch, None), true);
        let unsaved =
            self.save(&decision.state, Reserve::Keep).await.err().map(|it| it.to_string());
        if let Some(error) = &unsaved {
            // Redo the turn so that runs stay supervised and can be stopped, but nothing starts.
            decision = self.decide(&batch, Some(error));
            is_saved = self.save_stops(&batch, &mut decision).await;
        }
        self.agenda = decision.agenda;
        self.publish(decision.state, unsaved);
        crash_point("agent-acting");
        self.perform(decision.effects, batch.restore.is_some());
        if is_saved {
            self.remove_folders();
        }
        for ((_, reply), answer) in batch.requests.into_iter().zip(decision.answers) {
            let _ = reply.send(answer);
        }
    }

    /// Saves into the reserve, but only for a request or so that a folder can be removed. Returns
    /// whether the state is on disk.
    async fn save_stops(&self, batch: &Batch, decision: &mut Decision) -> bool {
        let answers = batch.requests.iter().zip(&mut decision.answers);
        let accepted = answers.filter(|((request, _), it)| request.must_be_saved() && it.is_ok());
        let accepted: Vec<_> = accepted.map(|(_, answer)| answer).collect();
        let frees_space = decision.effects.iter().any(|it| matches!(it, Effect::Remove(_)));
        if accepted.is_empty() && !frees_space && self.forgotten.is_empty() {
            return false;
        }
        let Err(error) = self.save(&decision.state, Reserve::Use).await else { return true };
        for answer in accepted {
            *answer = Err(Refusal::Unavailable(format!(
                "the agent cannot save its state: {error}. It is carrying this out all the same, \
                 but forgets it if it restarts before it can save again"
            )));
        }
        false
    }

    fn decide(&self, batch: &Batch, unsaved: Option<&str>) -> Decision {
        let now = Now { wall: jiff::Timestamp::now(), uptime: os::uptime() };
        let (high, low) = uuid::Uuid::new_v4().as_u64_pair();
        let context = Context::new(&self.setup.facts, now, high ^ low, unsaved);
        let mut turn = Turn::begin(State::clone(&self.view.borrow()), self.agenda.clone(), context);
        if let Some((boot, results)) = &batch.restore {
            turn.restore(*boot, results);
        }
        for (key, event) in &batch.events {
            turn.observe(key, event.clone());
        }
        let answer = |(request, _): &(Request, _)| match unsaved.filter(|_| !request.is_stop()) {
            Some(error) => {
                Err(Refusal::Unavailable(format!("the agent cannot save its state: {error}")))
            }
            None => turn.request(request.clone()),
        };
        let answers = batch.requests.iter().map(answer).collect();
        let (state, agenda, effects) = turn.finish();
        Decision { state: Arc::new(state), agenda, effects, answers }
    }

    fn has_saved(&self, state: &State) -> bool {
        self.store.lock().is_ok_and(|store| store.has_saved(state))
    }

    async fn save(&self, state: &Arc<State>, reserve: Reserve) -> io::Result<()> {
        if self.has_saved(state) {
            return Ok(());
        }
        let (store, state) = (self.store.clone(), state.clone());
        os::blocking_io(move || {
            store.lock().unwrap_or_else(PoisonError::into_inner).save(state, reserve)
        })
        .await
    }

    fn publish(&mut self, state: Arc<State>, unsaved: Option<String>) {
        let before = self.view.borrow().clone();
        self.health.send_modify(|health| {
            log::changes(&before, &state, &mut health.events);
            match (&health.unsaved, &unsaved) {
                (None, Some(error)) => {
                    error!(error, "cannot save the state; nothing starts until it can")
                }
                (Some(_), None) => info!("the state is being saved again"),
                _ => {}
            }
            health.unsaved = unsaved;
        });
        if state.index != before.index {
            self.view.send_replace(state);
        }
    }

    fn perform(&mut self, effects: Vec<Effect>, is_restoring: bool) {
        for effect in effects {
            match effect {
                Effect::Order(key, order) => self.order(key, order, is_restoring),
                Effect::Discard(key) => {
                    self.runs.remove(&key);
                    self.ended_runs.push(key);
                }
                Effect::Remove(id) => self.forgotten.push(id),
            }
        }
    }

    fn remove_folders(&mut self) {
        while self.removals.try_join_next().is_some() {}
        if self.ended_runs.is_empty() && self.forgotten.is_empty() {
            return;
        }
        let (runs, allocations) = (take(&mut self.ended_runs), take(&mut self.forgotten));
        let setup = self.setup.clone();
        self.removals.spawn(os::blocking(move || {
            crash_point("agent-removing");
            runs.iter().for_each(|key| setup.layout.discard_run(key));
            for id in allocations {
                if let Err(error) = setup.layout.remove_allocation(&id) {
                    warn!(alloc = id.as_str(), %error, "cannot remove a finished allocation's folder");
                }
            }
        }));
    }

    fn order(&mut self, key: RunKey, order: Order, is_restoring: bool) {
        if !self.runs.contains_key(&key) {
            let state = self.view.borrow().clone();
            let Some(run) =
                launch::run_setup(self.setup.clone(), &state, key.clone(), is_restoring)
            else {
                return;
            };
            let (reporter, name) = (self.reporter.clone(), key.clone());
            let report = move |event| _ = reporter.send((name.clone(), event));
            self.runs.insert(key.clone(), self.supervisor.supervise(run, report));
        }
        // This fails only after the run's end has been reported.
        let _ = self.runs[&key].send(order);
    }
}
