//! Carries out the orders for one run, and reports what becomes of it.
//!
//! A keeper signals executors and nothing else. Even a run that was left without one is ended by
//! one, under the run's lock, so that an executor which turns up late finds the run over.

use std::future::pending;
use std::io;
use std::sync::Arc;
use std::time::Duration;

use tokio::sync::{Semaphore, mpsc};
use tokio::task::spawn_blocking;
use tokio::time::{Instant, sleep, sleep_until};

use super::watchdog::Watchdog;
use crate::agent::reconcile::{Order, RunEvent};
use crate::agent::recover::Origin;
use crate::agent::state::{RunKey, State};
use crate::agent::{Setup, launch};
use crate::executor::{
    Entry, MainExit, Record, RecordFile, RunFolder, RunResult, crash_point, crash_variables,
};
use crate::model::termination::Termination;
use crate::model::{Identity, Signal};
use crate::os::{self, Containment, Hold, Pinned};

/// An executor that is this late in ending its run, and idle, is stuck in a way that does not show.
const STOP_OVERDUE: Duration = Duration::from_secs(30);
/// Executors that keep dying sooner than this are replaced less and less often.
const SHORT_LIFE: Duration = Duration::from_millis(50);
const LONGEST_PAUSE: Duration = Duration::from_secs(5);

/// What a run's folder is made from.
struct Blueprint {
    setup: Arc<Setup>,
    origin: Origin,
    key: RunKey,
    containment: Containment,
}

/// What all keepers share.
#[derive(Clone)]
pub struct Commons {
    pub observer: mpsc::UnboundedSender<(RunKey, RunEvent)>,
    pub launches: Arc<Semaphore>,
    pub watchdog: Watchdog,
}

pub struct Keeper {
    blueprint: Arc<Blueprint>,
    folder: RunFolder,
    commons: Commons,
    /// Beside the executor's, so that the run survives the loss of either.
    hold: Option<Hold>,
    kill_timeout: Duration,
    /// `None`: a loss has been reported, and the answer is awaited.
    order: Option<Order>,
    /// The executor that is alive, whether or not it has the run's lock yet.
    executor: Option<Pinned>,
    /// What was last reported, which outlasts the loss of the folder.
    main: Option<Identity>,
    supervisor: Option<Identity>,
    frozen: bool,
    overdue: Option<Instant>,
    /// The executor's CPU time when `overdue` was set.
    work_done: Option<u64>,
    /// How many attempts have followed closely on one another, and when the last was.
    attempts: (u32, Instant),
}

/// What to wait for, besides an order and the end of the executor.
enum Wait {
    Nothing,
    For(Duration),
    Exit(Pinned),
    Over(RunResult),
}

impl Keeper {
    pub fn new(setup: Arc<Setup>, state: &State, key: RunKey, commons: Commons) -> Option<Self> {
        let (run, allocation) = (state.run(&key)?, state.allocations.get(&key.alloc)?);
        let origin = Origin {
            node: state.node.id.clone(),
            boot: state.node.boot,
            allocation: allocation.clone(),
            revision: state.revision(allocation.revision).clone(),
        };
        Some(Self {
            folder: setup.layout.run(&key),
            kill_timeout: state.group_of(allocation)?.task(&key.task)?.kill_timeout,
            blueprint: Arc::new(Blueprint {
                setup,
                origin,
                key,
                containment: run.containment.clone(),
            }),
            commons,
            hold: None,
            order: None,
            executor: None,
            main: run.main,
            supervisor: run.executor,
            frozen: false,
            overdue: None,
            work_done: None,
            attempts: (0, Instant::now()),
        })
    }

    pub async fn keep(mut self, mut orders: mpsc::UnboundedReceiver<Order>) {
        // Kept from one wake to the next: the patrol takes seconds, and a start is polled for.
        let (watchdog, mut watch) = (self.commons.watchdog.clone(), None);
        loop {
            while let Ok(order) = orders.try_recv() {
                self.take(order);
            }
            let (pause, member) = match self.step().await {
                Ok(Wait::Over(result)) => return self.report(RunEvent::Ended(result)),
                Ok(Wait::Nothing) => (None, None),
                // Even a sleep of no length lasts until the next millisecond.
                Ok(Wait::For(Duration::ZERO)) => continue,
                Ok(Wait::For(pause)) => (Some(pause), None),
                Ok(Wait::Exit(member)) => (None, Some(member)),
                Err(error) => {
                    self.report(RunEvent::Trouble(error.to_string()));
                    (Some(Duration::from_secs(1)), None)
                }
            };
            let executor = self.executor.as_ref();
            let overdue = self.overdue.filter(|_| executor.is_some());
            let identity = executor.map(Pinned::identity);
            if watch.as_ref().map(|(watched, _)| *watched) != identity {
                watch = identity.map(|it| (it, Box::pin(watchdog.freezes(it.pid))));
            }
            tokio::select! {
                order = orders.recv() => match order {
                    Some(order) => self.take(order),
                    None => return,
                },
                () = maybe(executor.or(member.as_ref()).map(os::exited)) => {}
                () = maybe(pause.map(sleep)) => {}
                () = maybe(watch.as_mut().map(|(_, freezes)| freezes)) => {
                    watch = None;
                    self.kill_frozen();
                }
                () = maybe(overdue.map(sleep_until)) => self.check_overdue(),
            }
        }
    }

    fn report(&self, event: RunEvent) {
        let _ = self.commons.observer.send((self.blueprint.key.clone(), event));
    }

    fn take(&mut self, order: Order) {
        match order {
            Order::Signal(signal) => {
                let _ = self.tell(&Entry::Signal(signal));
            }
            // There is no way back from a stop.
            _ if self.order == Some(Order::Stop) => {}
            _ => self.order = Some(order),
        }
    }

    fn tell(&self, entry: &Entry) -> io::Result<()> {
        std::fs::create_dir_all(self.folder.path())?;
        RecordFile::open(&self.folder)?.append(entry)?;
        crash_point("agent-ordered");
        self.executor.as_ref().map_or(Ok(()), os::wake)
    }

    fn cpu_ms(&self) -> Option<u64> {
        Some(os::process(self.executor.as_ref()?.identity().pid).ok()??.cpu_ms)
    }

    fn allow(&mut self, time: Duration) {
        (self.overdue, self.work_done) = (Instant::now().checked_add(time), self.cpu_ms());
    }

    /// One that is merely slow is spared: without cgroups, only the first sees every process.
    fn check_overdue(&mut self) {
        match self.cpu_ms() == self.work_done {
            true => self.kill_frozen(),
            false => self.allow(STOP_OVERDUE),
        }
    }

    fn kill_frozen(&mut self) {
        (self.frozen, self.overdue) = (true, None);
        let _ = self.executor.as_ref().map(|executor| executor.signal(Signal::Kill));
    }

    async fn step(&mut self) -> io::Result<Wait> {
        if self.hold.is_none() {
            self.hold = Some(self.blueprint.containment.hold()?);
        }
        let record = self.look()?;
        if record.ended && self.executor.is_none() {
            return Ok(Wait::Over(record.result()));
        }
        if self.order == Some(Order::Leave) {
            if let Some(executor) = &self.executor {
                return executor.signal(Signal::Kill).map(|()| Wait::Nothing);
            }
            if let Some(member) = self.oldest_member()? {
                return Ok(Wait::Exit(member));
            }
            self.order = Some(Order::Stop);
        }
        if self.order == Some(Order::Stop) && self.overdue.is_none() {
            self.tell(&Entry::Stop)?;
            self.allow(Termination::longest(self.kill_timeout).saturating_add(STOP_OVERDUE));
        }
        match (&self.executor, self.order) {
            (Some(executor), _) if self.supervisor == Some(executor.identity()) => {
                // Its loss is news again.
                self.order = self.order.map(|it| if it == Order::Adopt { Order::Run } else { it });
                Ok(Wait::Nothing)
            }
            // It is slow on its way to the lock, or this system cannot say when it is there.
            (Some(_), _) => {
                let pause = self.attempts.1.elapsed() / 4;
                Ok(Wait::For(pause.clamp(Duration::from_millis(1), Duration::from_millis(250))))
            }
            (None, None) => Ok(Wait::Nothing),
            // Once the main process has ended, there is nothing left for a policy to decide.
            (None, Some(Order::Run)) if self.main.is_some() && record.main_exit.is_none() => {
                self.order = None;
                self.report(RunEvent::ExecutorLost { frozen: self.frozen });
                self.frozen = false;
                Ok(Wait::Nothing)
            }
            (None, Some(_)) => self.launch(record).await,
        }
    }

    /// Reads the record, finds the executor and reports what is new.
    fn look(&mut self) -> io::Result<Record> {
        let mut record = Record::default();
        // A record is complete only if it was read after its last writer had died.
        loop {
            if let Some(gone) = self.executor.take_if(|it| it.has_exited().unwrap_or(false)) {
                os::collect_executor(&gone);
            }
            let known = std::mem::replace(&mut record, Record::read(&self.folder)?).executors;
            let mut candidates = record.executors.iter().chain(&self.supervisor).rev();
            while let (None, Some(candidate)) = (&self.executor, candidates.next()) {
                self.executor =
                    Pinned::open(candidate)?.filter(|it| !it.has_exited().unwrap_or(false));
            }
            if self.executor.is_some() || known == record.executors {
                break;
            }
        }
        let executor = self.executor.as_ref().map(Pinned::identity);
        let supervisor = record.supervisor.or(self.supervisor).filter(|it| Some(*it) == executor);
        // While its first executor is still at it, the command may yet fail to start.
        let settled = record.supervisor.is_some() || executor.is_none();
        let main = self.main.or(record.main.filter(|_| settled && record.has_started()));
        if let Some(identity) = main.filter(|_| (main, supervisor) != (self.main, self.supervisor))
        {
            self.report(RunEvent::Alive { main: identity, executor: supervisor });
            (self.main, self.supervisor) = (main, supervisor);
        }
        Ok(record)
    }

    fn oldest_member(&self) -> io::Result<Option<Pinned>> {
        // Twice, because a process that forks and exits can slip through one reading of /proc.
        let mut empty = 0;
        while empty < 2 {
            let members = self.blueprint.containment.members(self.main.as_ref())?;
            match members
                .iter()
                .min_by_key(|member| member.started)
                .map(Pinned::open)
                .transpose()?
            {
                Some(Some(member)) => return Ok(Some(member)),
                Some(None) => empty = 0,
                None => empty += 1,
            }
        }
        Ok(None)
    }

    async fn launch(&mut self, record: Record) -> io::Result<Wait> {
        let (made, last) = self.attempts;
        let worked =
            record.supervisor.is_some() && record.supervisor.as_ref() == record.executors.last();
        let made = if worked && last.elapsed() > SHORT_LIFE { 0 } else { made };
        if let Some(left) = pause_after(made).checked_sub(last.elapsed()) {
            return Ok(Wait::For(left));
        }
        if pause_after(made) == LONGEST_PAUSE {
            self.report(RunEvent::Trouble("each new one dies at once".to_owned()));
        }
        if let Some(main) = self.main.filter(|_| record.main.is_none()) {
            self.tell(&Entry::Main(main))?;
        }
        let (launches, blueprint) = (self.commons.launches.clone(), self.blueprint.clone());
        let _turn = launches.acquire().await;
        let fresh = self.main.is_none() && record.executors.is_empty();
        let launched = spawn_blocking(move || blueprint.launch()).await?;
        (self.attempts, self.overdue) = ((made + 1, Instant::now()), None);
        match launched? {
            Ok(executor) => self.executor = Some(executor),
            Err(why) if fresh => {
                return Ok(Wait::Over(RunResult {
                    main_exit: MainExit::Unstartable(why),
                    interrupted: false,
                }));
            }
            Err(why) => return Err(io::Error::other(why)),
        }
        Ok(Wait::For(Duration::ZERO))
    }
}

impl Blueprint {
    /// The inner error is the task's own, and trying again would not help.
    fn launch(&self) -> io::Result<Result<Pinned, String>> {
        let Self { setup, origin, key, containment } = self;
        let folder = setup.layout.run(key);
        if folder.read_spec().is_err() {
            match launch::spec(setup, origin, key, containment) {
                Ok(spec) => launch::prepare(setup, origin, key, &spec)?,
                Err(why) => return Ok(Err(why)),
            }
        }
        crash_point("agent-prepared");
        let executor = os::spawn_executor(folder.path(), &crash_variables())?;
        crash_point("agent-spawned");
        Ok(Ok(executor))
    }
}

fn pause_after(attempts: u32) -> Duration {
    match attempts {
        0..3 => Duration::ZERO,
        _ => Duration::from_millis(1 << attempts.min(16)).min(LONGEST_PAUSE),
    }
}

async fn maybe(future: Option<impl Future<Output = ()>>) {
    match future {
        Some(future) => future.await,
        None => pending().await,
    }
}
