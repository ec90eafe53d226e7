//! The loop that records what happens on a node, and heals it.
//!
//! `look` observes the node whenever `changes` or `exits` has news, and slowly otherwise. `incidents`
//! and `activity` turn reports into events, and are pure. `heal`, `notify` and `publish` each work on
//! their own, so that none can hold up another. All of them share one thread and one [`Watch`].

mod activity;
mod changes;
mod exits;
mod heal;
mod incidents;
mod look;
mod notify;
mod publish;
mod recorder;
#[cfg(test)]
mod tests;

use std::cell::RefCell;
use std::collections::VecDeque;
use std::io;
use std::time::Duration;

use tokio::sync::{Notify, watch};

pub use self::heal::Healing;
pub use self::notify::Notifier;
use self::recorder::Recorder;
use crate::client::Client;
use crate::diagnose::{Options, Report};
use crate::fleet::published::Publication;
use crate::history::{History, Retention, Store};
use crate::model::{Event, EventKind, Problem};
use crate::os::{self, Shutdown};
use crate::remedy::AuditLog;
use crate::survey::{Depth, Surveyor, Target};
use crate::wire::agent_log::ExecutorLine;

pub struct Config {
    pub target: Target,
    pub options: Options,
    pub history: History,
    pub retention: Retention,
    pub audit: AuditLog,
    /// The longest pause between two looks.
    pub interval: Duration,
    /// How long the node may be unchecked before that is an incident.
    pub grace: Duration,
    pub healing: Option<Healing>,
    pub notifier: Option<Notifier>,
    pub publishes: bool,
}

/// Where a watch shows its work. It must not block.
pub trait Output {
    fn event(&self, event: &Event);

    /// Called after each look.
    fn report(&self, report: &Report, has_healing_stopped: bool) -> Result<(), Problem>;
}

#[derive(Debug)]
pub enum WatchError {
    /// Another watch has the agent or the history.
    Taken(Problem),
    /// The flags do not fit the agent.
    Unsuitable(Problem),
    Failed(Problem),
}

/// What the parts of a watch share.
struct Watch<'a> {
    config: &'a Config,
    output: &'a dyn Output,
    recorder: Recorder<'a>,
    /// Set once the agent has been found. A second search could find another one.
    client: RefCell<Option<Client>>,
    /// Asks for a look.
    wake: Notify,
    /// The latest that Nomad has logged about executors.
    executor_lines: RefCell<VecDeque<ExecutorLine>>,
    exits: exits::Exits,
    healer: heal::Healer,
    publication: watch::Sender<Option<Publication>>,
    is_stopping: watch::Sender<bool>,
}

/// Returns after SIGTERM or Ctrl-C, once a repair or a notification that is under way has ended.
pub async fn run(config: &Config, output: &dyn Output) -> Result<(), WatchError> {
    let mut shutdown = Shutdown::listen().map_err(|error| {
        WatchError::Failed(Problem::new(
            format!("cannot catch signals: {error}"),
            "check the limit on open files",
        ))
    })?;
    // Each run costs two descriptors.
    os::raise_open_files();
    os::share_heap();
    let watch = Watch {
        config,
        output,
        recorder: Recorder::open(claim(config)?, output)?,
        client: RefCell::default(),
        wake: Notify::new(),
        executor_lines: RefCell::default(),
        exits: exits::Exits::default(),
        healer: heal::Healer::default(),
        publication: watch::Sender::default(),
        is_stopping: watch::Sender::default(),
    };
    heal::recall_repairs(&watch);
    os::notify_ready();
    let until_stopped = async {
        let request = async {
            shutdown.requested().await;
            watch.is_stopping.send_replace(true);
        };
        tokio::join!(request, heal::run(&watch), notify::run(&watch))
    };
    let for_ever = async {
        tokio::join!(
            changes::follow(&watch),
            exits::follow(&watch),
            watch.recorder.keep_writing(),
            publish::run(&watch)
        )
    };
    let ended = tokio::select! {
        _ = until_stopped => Ok(()),
        _ = for_ever => Ok(()),
        error = look::run(&watch) => Err(error),
    };
    if ended.is_ok() {
        publish::withdraw(&watch).await;
        watch.recorder.record(Event::now(EventKind::WatchStopped, "the watch was asked to stop"));
    }
    watch.recorder.flush();
    ended
}

fn claim(config: &Config) -> Result<Store, WatchError> {
    Store::claim(config.history.clone(), config.retention, config.audit.path()).map_err(|error| {
        let message =
            format!("cannot keep the history in {}: {error}", config.history.folder().display());
        match error.kind() {
            io::ErrorKind::ResourceBusy => WatchError::Taken(Problem::new(
                message,
                "stop that watch; one for another agent needs its own --history-dir",
            )),
            _ => WatchError::Failed(Problem::new(
                message,
                "mend that, or name another --history-dir",
            )),
        }
    })
}

impl Watch<'_> {
    fn client(&self) -> Option<Client> {
        let mut client = self.client.borrow_mut();
        if client.is_none() {
            *client = self.config.target.connect().ok();
        }
        client.clone()
    }

    fn surveyor(&self) -> Surveyor {
        let mut surveyor = Surveyor::new(self.config.target.clone());
        surveyor.depth = Depth::Candidates;
        match self.client() {
            Some(client) => surveyor.with_client(client),
            None => surveyor,
        }
    }

    /// The result of `work`, or `None` if the watch is asked to stop first.
    async fn unless_stopping<T>(&self, work: impl Future<Output = T>) -> Option<T> {
        let mut is_stopping = self.is_stopping.subscribe();
        tokio::select! {
            biased;
            _ = is_stopping.wait_for(|it| *it) => None,
            result = work => Some(result),
        }
    }
}
