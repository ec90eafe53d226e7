//! The async task that supervises one run.
//!
//! Even a run that was left without an executor gets one to end it, under the run's lock, so that
//! an executor which starts late finds the run over. Only if that fails does this task signal the
//! run's processes itself.

use std::fs::File;
use std::future::pending;
use std::io::{self, Read};
use std::sync::Arc;
use std::time::Duration;

use tokio::sync::{Semaphore, mpsc};
use tokio::time::{Instant, sleep_until};
use tracing::warn;

use super::decide::{Action, Decider, Order, RunEvent};
use super::direct_stop::DirectStop;
use super::launch;
use super::output::Output;
use super::watchdog::Watchdog;
use crate::executor::{
    Entry, MainExit, Members, Record, RecordFile, RunFolder, RunResult, Spec, crash_point,
    open_pipes,
};
use crate::model::termination::Termination;
use crate::model::{Identity, Signal, StopPolicy};
use crate::os::{self, Containment, Hold, Pinned};

/// Each launch takes a thread, which mostly waits for its executor.
const LAUNCHES_AT_ONCE: usize = 4;
/// The next executor is usually there within this time, and then the agent need not copy any output.
const ADOPTION_TIME: Duration = Duration::from_millis(5);
/// An executor that is this late in ending its run, and uses no CPU, counts as frozen.
const STOP_OVERDUE: Duration = Duration::from_secs(30);

pub(crate) struct RunSetup {
    pub folder: RunFolder,
    /// Makes the spec and the folders that it names, if the run's folder has no spec yet. The inner
    /// error says why the task can never start; after an outer error it is called again.
    pub prepare: Box<dyn Fn() -> io::Result<Result<Spec, String>> + Send + Sync>,
    /// These two are as in the spec.
    pub containment: Containment,
    pub stop: StopPolicy,
    /// What the last `Alive` event said, for a run that was started earlier.
    pub main: Option<Identity>,
    pub executor: Option<Identity>,
    /// An earlier supervisor may have started the command without learning of it.
    pub is_restored: bool,
}

/// One serves any number of runs.
#[derive(Clone)]
pub(crate) struct Supervisor {
    launches: Arc<Semaphore>,
    /// Apart from `launches`, so that a slow systemd delays no adoption.
    reservations: Arc<Semaphore>,
    held_pipes: Arc<Semaphore>,
    watchdog: Watchdog,
}

impl Supervisor {
    pub(crate) fn start() -> Self {
        Self {
            launches: Arc::new(Semaphore::new(LAUNCHES_AT_ONCE)),
            reservations: Arc::new(Semaphore::new(1)),
            held_pipes: Arc::new(Output::permits()),
            watchdog: Watchdog::start(),
        }
    }

    /// Supervises a run until it has ended or the sender is dropped, which leaves it running.
    pub(crate) fn supervise(
        &self,
        setup: RunSetup,
        report: impl Fn(RunEvent) + Send + Sync + 'static,
    ) -> mpsc::UnboundedSender<Order> {
        let (sender, orders) = mpsc::unbounded_channel();
        let setup = Arc::new(setup);
        let run = Run {
            decider: Decider {
                main: setup.main,
                supervising: setup.executor,
                ..Decider::default()
            },
            output: Output::new(setup.clone(), self.held_pipes.clone()),
            ordered_stop: None,
            setup,
            supervisor: self.clone(),
            report: Box::new(report),
            hold: None,
            executor: None,
            has_had_executor: false,
            errors: None,
            trouble: None,
            overdue: None,
            direct_stop: None,
        };
        tokio::spawn(run.serve(orders));
        sender
    }
}

struct Run {
    setup: Arc<RunSetup>,
    supervisor: Supervisor,
    report: Box<dyn Fn(RunEvent) + Send + Sync>,
    decider: Decider,
    /// It overrides the policy that the run was started with.
    ordered_stop: Option<StopPolicy>,
    /// The executor has a hold too, so the run survives the loss of either.
    hold: Option<Hold>,
    /// The executor that is alive, whether or not it has the run's lock yet.
    executor: Option<Pinned>,
    /// After that the run gets no further permit, even if its folder is deleted.
    has_had_executor: bool,
    /// That executor's standard error, until it supervises the run.
    errors: Option<File>,
    /// The last one reported since the run had an executor.
    trouble: Option<String>,
    /// When a stop is overdue, and the executor's CPU time when that was set.
    overdue: Option<(Instant, Option<u64>)>,
    output: Output,
    direct_stop: Option<DirectStop>,
}

/// What to wait for, besides an order and the end of the executor.
enum Wait {
    For(Option<Duration>),
    Exit(Pinned),
    Over(RunResult),
}

impl Run {
    async fn serve(mut self, mut orders: mpsc::UnboundedReceiver<Order>) {
        // The watch outlives one pass, because it takes seconds and a start is polled for.
        let (watchdog, mut watch) = (self.supervisor.watchdog.clone(), None);
        loop {
            while let Ok(order) = orders.try_recv() {
                self.take(order);
            }
            let (pause, member) = match self.step().await {
                Ok(Wait::Over(result)) => {
                    if self.output.has_backlog() {
                        self.output.flush().await;
                    }
                    return (self.report)(RunEvent::Ended(result));
                }
                // Even a sleep of no length lasts until the next millisecond.
                Ok(Wait::For(Some(Duration::ZERO))) => continue,
                Ok(Wait::For(pause)) => (pause, None),
                Ok(Wait::Exit(member)) => (None, Some(member)),
                Err(error) => {
                    self.report_trouble(error.to_string());
                    (Some(Duration::from_secs(1)), None)
                }
            };
            let identity = self.executor.as_ref().map(Pinned::identity);
            if watch.as_ref().map(|(watched, _)| *watched) != identity {
                watch = identity.map(|it| (it, Box::pin(watchdog.freezes(it.pid))));
            }
            let until = pause.map(|pause| Instant::now() + pause);
            let is_unattended = identity.is_none() && self.decider.main.is_some();
            let copy_from = Instant::now() + ADOPTION_TIME;
            loop {
                let executor = self.executor.as_ref();
                let overdue = self.overdue.filter(|_| executor.is_some());
                tokio::select! {
                    order = orders.recv() => match order {
                        Some(order) => self.take(order),
                        None => return,
                    },
                    () = maybe(executor.or(member.as_ref()).map(os::exited)) => {}
                    () = maybe(until.map(sleep_until)) => {}
                    () = maybe(watch.as_mut().map(|(_, freezes)| freezes)) => {
                        watch = None;
                        self.kill_frozen();
                    }
                    () = maybe(overdue.map(|(at, _)| sleep_until(at))) => self.check_overdue(),
                    () = maybe(is_unattended.then(|| sleep_until(self.output.due().max(copy_from)))) => {
                        self.output.copy(self.decider.main).await;
                        continue;
                    }
                }
                break;
            }
        }
    }

    /// A slow executor is spared: without cgroups, only the first sees every process.
    fn check_overdue(&mut self) {
        match self.overdue.is_some_and(|(_, before)| self.cpu_ms() == before) {
            true => self.kill_frozen(),
            false => self.allow(STOP_OVERDUE),
        }
    }

    fn report_trouble(&mut self, why: String) {
        if self.trouble.replace(why.clone()).as_ref() != Some(&why) {
            warn!(run = %self.setup.folder.path().display(), why, "the run has no executor");
            (self.report)(RunEvent::Trouble(why));
        }
    }

    fn stop_policy(&self) -> StopPolicy {
        self.ordered_stop.unwrap_or(self.setup.stop)
    }

    fn take(&mut self, order: Order) {
        match order {
            Order::Signal(signal) => {
                _ = self.tell(&Entry::Signal(signal)).or_else(|_| self.signal(signal))
            }
            Order::StopPolicy(_) if self.decider.is_stopping() => {}
            Order::StopPolicy(policy) => self.ordered_stop = Some(policy),
            _ => self.decider.take(order),
        }
    }

    fn signal(&self, signal: Signal) -> io::Result<()> {
        let main = self.decider.main.as_ref().map(Pinned::open).transpose()?.flatten();
        main.map_or(Ok(()), |main| self.setup.containment.signal_main(&main, signal))
    }

    /// Fails if the run's executor will not hear of it.
    fn tell(&self, entry: &Entry) -> io::Result<()> {
        let folder = &self.setup.folder;
        if let Some(executor) = self.executor.as_ref().map(Pinned::identity)
            && self.decider.supervising == Some(executor)
            && !Record::read(folder)?.executors.contains(&executor)
        {
            return Err(io::Error::other("its record has been deleted or damaged"));
        }
        std::fs::create_dir_all(folder.path())?;
        RecordFile::open(folder)?.append(entry)?;
        crash_point("agent-ordered");
        self.executor.as_ref().map_or(Ok(()), os::wake)
    }

    fn cpu_ms(&self) -> Option<u64> {
        Some(os::process(self.executor.as_ref()?.identity().pid).ok()??.cpu_ms)
    }

    fn allow(&mut self, time: Duration) {
        self.overdue = Instant::now().checked_add(time).map(|at| (at, self.cpu_ms()));
    }

    fn kill_frozen(&mut self) {
        (self.decider.frozen, self.decider.is_stop_sent, self.overdue) = (true, false, None);
        let _ = self.executor.as_ref().map(|executor| executor.signal(Signal::Kill));
    }

    async fn step(&mut self) -> io::Result<Wait> {
        if self.hold.is_none() {
            self.hold = Some(self.setup.containment.hold()?);
        }
        // Checked first, because an executor enters itself in the record before it uses the permit.
        let may_have_run =
            self.decider.main.is_none() && launch::has_used_permit(&self.setup.folder);
        let mut record = self.read_record()?;
        self.has_had_executor |= self.executor.is_some();
        self.find_lost_main(&mut record)?;
        if may_have_run && self.executor.is_none() && record.main.is_none() {
            // The record has lost the main process, which has ended since.
            record.ended = true;
            self.setup.containment.remove();
        }
        if self.direct_stop.is_some() {
            return self.stop_directly(&record).await;
        }
        loop {
            let executor = self.executor.as_ref();
            match self.decider.next(&record, executor.map(Pinned::identity), os::uptime()) {
                Action::Report(RunEvent::Ended(result)) => return Ok(Wait::Over(result)),
                Action::Report(event) => {
                    (self.errors, self.trouble) = (None, None);
                    (self.report)(event);
                }
                Action::Wait(pause) => return Ok(Wait::For(pause)),
                Action::WaitForMembers => match self.oldest_member(&record)? {
                    Some(member) => return Ok(Wait::Exit(member)),
                    None => self.decider.take(Order::Stop),
                },
                Action::KillExecutor => {
                    executor.map(|it| it.signal(Signal::Kill)).transpose()?;
                    return Ok(Wait::For(None));
                }
                Action::SendStop => {
                    let policy = self.ordered_stop.map(Entry::StopPolicy);
                    if policy.iter().chain([&Entry::Stop]).any(|entry| self.tell(entry).is_err()) {
                        return self.stop_directly(&record).await;
                    }
                    self.decider.is_stop_sent = true;
                    let longest = Termination::longest(self.stop_policy().timeout);
                    self.allow(longest.saturating_add(STOP_OVERDUE));
                }
                Action::Launch { .. } if self.trouble.is_some() && self.decider.is_stopping() => {
                    return self.stop_directly(&record).await;
                }
                Action::Launch { is_failing } => {
                    if is_failing && self.trouble.is_none() {
                        self.report_trouble("each new executor dies at once".to_owned());
                    }
                    return self.launch(&record).await;
                }
            }
        }
    }

    async fn stop_directly(&mut self, record: &Record) -> io::Result<Wait> {
        let (setup, executor) = (&*self.setup, self.executor.as_ref().map(Pinned::identity));
        let policy = self.stop_policy();
        let begin = || DirectStop::begin(setup, policy, record, self.decider.main, executor);
        let stop = self.direct_stop.get_or_insert_with(begin);
        if let Some(pause) = stop.advance(setup, executor) {
            return Ok(Wait::For(Some(pause)));
        }
        // On a full disk it would stay until it could record the end.
        if let Some(executor) = &self.executor {
            return executor.signal(Signal::Kill).map(|()| Wait::For(None));
        }
        let result = stop.result(record);
        setup.containment.remove();
        if self.decider.main.is_some() {
            self.output.flush().await;
        }
        // If they can be written, the next agent learns from these how the run ended.
        let entries = [Entry::Stop, Entry::MainExit(result.main_exit.clone()), Entry::Ended];
        let interrupted = result.interrupted.then_some(Entry::Interrupted);
        let _ = interrupted.iter().chain(&entries).try_for_each(|entry| self.tell(entry));
        Ok(Wait::Over(result))
    }

    /// Also finds the executor that is alive, if there is one.
    fn read_record(&mut self) -> io::Result<Record> {
        let mut record = Record::default();
        // A record is complete only if it was read after its last writer had died.
        loop {
            if let Some(gone) = self.executor.take_if(|it| it.has_exited().unwrap_or(false)) {
                os::collect_executor(&gone);
                let mut said = Vec::new();
                let _ = self.errors.take().map(|it| it.take(4096).read_to_end(&mut said));
                if !said.is_empty() {
                    self.report_trouble(String::from_utf8_lossy(&said).trim().replace('\n', "; "));
                }
            }
            let read = match Record::read(&self.setup.folder) {
                // The stop must not depend on it, and goes on without an executor's help.
                Err(_) if self.decider.is_stopping() => Record::default(),
                read => read?,
            };
            let known = std::mem::replace(&mut record, read).executors;
            let mut candidates = record.executors.iter().chain(&self.decider.supervising).rev();
            while let (None, Some(candidate)) = (&self.executor, candidates.next()) {
                self.executor =
                    Pinned::open(candidate)?.filter(|it| !it.has_exited().unwrap_or(false));
            }
            if self.executor.is_some() || known == record.executors {
                return Ok(record);
            }
        }
    }

    /// The record can be damaged before the agent has learnt from it that the command has started.
    fn find_lost_main(&self, record: &mut Record) -> io::Result<()> {
        let executor = self.executor.as_ref().map(Pinned::identity);
        let is_starting = executor.is_some() && self.decider.is_starting(os::uptime());
        if self.decider.main.is_some()
            || record.supervisor.is_some()
            || self.decider.launches == 0 && !self.setup.is_restored
            || is_starting
            // Until the permit is used, a member is only the executor's child, and may never run.
            || self.setup.folder.permit().exists()
        {
            return Ok(());
        }
        if let Some(main) = self.oldest_member(record)?.map(|it| it.identity()) {
            (record.main, record.supervisor) = (record.main.or(Some(main)), executor);
        }
        Ok(())
    }

    fn oldest_member(&self, record: &Record) -> io::Result<Option<Pinned>> {
        let RunSetup { folder, containment, .. } = &*self.setup;
        let mut members = Members::of(folder, containment, self.decider.main, record);
        // Twice, because a process that forks and exits during a scan can hide its child from it.
        let mut empty_scans = 0;
        while empty_scans < 2 {
            match members
                .scan()?
                .iter()
                .min_by_key(|it| it.started)
                .map(Pinned::open)
                .transpose()?
            {
                Some(Some(member)) => return Ok(Some(member)),
                Some(None) => empty_scans = 0,
                None => empty_scans += 1,
            }
        }
        Ok(None)
    }

    async fn launch(&mut self, record: &Record) -> io::Result<Wait> {
        // The new executor learns from the record what to take over.
        if let Some(main) = self.decider.main.filter(|_| record.main.is_none()) {
            self.tell(&Entry::Main(main))?;
        }
        let is_new = self.decider.main.or(record.main).is_none();
        let launched = self.start_executor(is_new).await;
        self.decider.note_launch(os::uptime());
        match launched? {
            Ok((executor, errors)) => {
                (self.executor, self.errors) = (Some(executor), Some(errors));
                self.has_had_executor = true;
            }
            Err(why) if self.decider.main.is_none() && record.executors.is_empty() => {
                let main_exit = MainExit::Unstartable(why);
                return Ok(Wait::Over(RunResult { main_exit, ..RunResult::default() }));
            }
            Err(why) => return Err(io::Error::other(why)),
        }
        Ok(Wait::For(Some(Duration::ZERO)))
    }

    /// The inner error is that of [`RunSetup::prepare`].
    async fn start_executor(&mut self, is_new: bool) -> io::Result<Result<(Pinned, File), String>> {
        if is_new {
            let _permit = self.supervisor.reservations.acquire().await;
            let setup = self.setup.clone();
            os::blocking_io(move || launch::reserve(&setup)).await?;
        }
        let _permit = self.supervisor.launches.clone().acquire_owned().await;
        let (setup, holds) = (self.setup.clone(), self.output.hand_over());
        let is_new = is_new && !self.has_had_executor;
        let started = os::blocking_io(move || {
            if let Err(why) = launch::prepare(&setup, is_new)? {
                return Ok((Vec::new(), Err(why)));
            }
            let pipes = if holds { open_pipes(&setup.folder, &[]) } else { Vec::new() };
            Ok((pipes, Ok(launch::spawn_executor(&setup)?)))
        });
        let (pipes, started) = started.await?;
        self.output.hold(pipes);
        Ok(started)
    }
}

async fn maybe(future: Option<impl Future<Output = ()>>) {
    match future {
        Some(future) => future.await,
        None => pending().await,
    }
}
