//! Reads what the detail pane shows of the selection: its log, its job, and its shared memory.

use std::io;
use std::sync::mpsc::Sender;
use std::time::{Duration, Instant};

use opsctl::client::{Client, JobRef, Log};
use opsctl::model::{Problem, TaskRef};
use opsctl::os;
use opsctl::survey::Target;
use tokio::sync::watch::Receiver;
use tokio::time::sleep;

use super::{Wanted, runtime, spawn};
use crate::ui::app::Event;
use crate::ui::log::Merger;
use crate::ui::outline::{JobName, Key};
use crate::ui::spec;

const LOG_LINES: usize = 500;
const LOG_BYTES: usize = 128 * 1024;
/// The wait before the first reading, so that moving the selection past a row reads nothing.
const DELAY: Duration = Duration::from_millis(80);
/// A job and its shared memory change slowly, so they are read this much less often than a log.
const SLOWDOWN: u32 = 5;
/// Measuring a large database can take seconds, so it gets at most one part in this many of a core.
const MEMORY_SHARE: u32 = 50;

pub(super) fn start(
    target: &Receiver<Target>,
    wanted: &Receiver<Wanted>,
    refresh: Duration,
    events: &Sender<Event>,
) -> io::Result<()> {
    let reader = || Reader {
        target: target.clone(),
        client: None,
        wanted: wanted.clone(),
        refresh,
        events: events.clone(),
    };
    let (mut logs, mut specs, mut memory) = (reader(), reader(), reader());
    spawn(runtime()?, async move || {
        let logs = logs.follow(|it| it.log.clone(), Reader::log);
        tokio::join!(logs, specs.follow(|it| it.spec.clone(), Reader::spec));
    })?;
    // This one can block on a process that is stuck in the kernel.
    spawn(runtime()?, async move || memory.follow(|it| it.memory.clone(), Reader::memory).await)
}

struct Reader {
    target: Receiver<Target>,
    client: Option<Client>,
    wanted: Receiver<Wanted>,
    refresh: Duration,
    events: Sender<Event>,
}

impl Reader {
    /// Keeps `read` at work on whatever `subject` finds to be wanted, until the screen closes.
    async fn follow<T: PartialEq>(
        &mut self,
        subject: fn(&Wanted) -> Option<T>,
        read: impl AsyncFn(&mut Self, &T),
    ) {
        let mut wanted = self.wanted.clone();
        loop {
            let current = subject(&wanted.borrow());
            let reading = async {
                let Some(current) = &current else { return std::future::pending().await };
                sleep(DELAY).await;
                read(self, current).await;
            };
            tokio::select! {
                () = reading => {}
                changed = wanted.wait_for(|it| subject(it) != current) => if changed.is_err() { return },
            }
        }
    }

    fn client(&mut self) -> Result<Client, Problem> {
        let client = self.client.clone().map_or_else(|| self.target.borrow().connect(), Ok)?;
        Ok(self.client.insert(client).clone())
    }

    /// Fetches the ends afresh each time, which also handles rotations and restarts.
    async fn log(&mut self, task: &TaskRef) {
        let mut merger = Merger::default();
        loop {
            let client = self.client();
            let end = async |stderr| {
                let log = Log { allocation: &task.alloc, task: &task.name, stderr };
                let bytes = client.clone()?.log_tail(log, LOG_LINES, LOG_BYTES).await?;
                Ok(String::from_utf8_lossy(&bytes).into_owned())
            };
            let tail = merger.merge(tokio::join!(end(false), end(true)).into());
            let _ = self.events.send(Event::Log(task.clone(), tail));
            sleep(self.refresh).await;
        }
    }

    async fn spec(&mut self, job: &JobName) {
        loop {
            let read = async {
                let name = JobRef { namespace: &job.namespace, id: &job.id };
                let json = self.client()?.job_json(name).await?;
                Ok(spec::lines(&json.ok_or_else(|| Problem::new("it has been purged", ""))?))
            };
            let event = Event::Spec(job.clone(), read.await);
            let _ = self.events.send(event);
            sleep(self.refresh * SLOWDOWN).await;
        }
    }

    async fn memory(&mut self, key: &Key) {
        loop {
            let (start, processes) = (Instant::now(), self.wanted.borrow().scene.processes_of(key));
            let bytes = processes.iter().map(os::proportional_memory).sum::<io::Result<u64>>();
            let _ = self.events.send(Event::Memory(key.clone(), bytes.ok()));
            sleep((self.refresh * SLOWDOWN).max(start.elapsed() * MEMORY_SHARE)).await;
        }
    }
}
