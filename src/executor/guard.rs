//! `guard`: an executor's promises, for a task under Nomad's.
//!
//! Every run of one task carries the same mark, which detaching does not shed. So a guard can end
//! what an earlier run left even if that run's guard was killed, and needs no record to find it.

use std::ffi::OsString;
use std::fs::{File, TryLockError};
use std::io;
use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};

use crate::model::{Identity, Pid, Signal, StopPolicy, digest};
use crate::os::{self, Bounds, Exit, Pinned, Reaped, Relay};

const LOCK_FILE: &str = ".opsctl-guard.lock";
const BETWEEN_LOOKS: Duration = Duration::from_millis(20);

pub struct Guard {
    pub program: OsString,
    pub arguments: Vec<OsString>,
    /// For the processes that the guard itself has to end.
    pub stop: StopPolicy,
    /// `NOMAD_TASK_DIR`. Without it there are no earlier runs.
    pub task_dir: Option<PathBuf>,
}

#[derive(Debug, thiserror::Error)]
pub enum GuardError {
    #[error("cannot start the command: {0}")]
    Command(io::Error),
    #[error("cannot lock {}: {}", .0.display(), .1)]
    Lock(PathBuf, io::Error),
    #[error("cannot watch the task's processes: {0}")]
    System(#[from] io::Error),
}

impl Guard {
    /// Returns how the command ended, once its whole tree has.
    pub fn run(&self, say: impl Fn(&str)) -> Result<Exit, GuardError> {
        let Some(supervisor) = Supervisor::find(self.task_dir.is_some())? else {
            say("its executor has died already, so the command is not started");
            return Ok(Exit::Unknown);
        };
        let bounds = self.bounds();
        // Signals still have their defaults here: a stop ends a guard that has started nothing.
        let _lock = self
            .task_dir
            .as_deref()
            .map(|folder| self.succeed(folder, &bounds, &say))
            .transpose()?;
        if supervisor.is_gone() {
            return Ok(Exit::Unknown);
        }

        let mut relay = Relay::start()?;
        let main =
            relay.spawn(&self.program, &self.arguments, &bounds).map_err(GuardError::Command)?;
        let mut exit = None;
        let watched: Vec<_> = supervisor.0.iter().collect();
        while exit.is_none() && !supervisor.is_gone() {
            relay.wait(&watched, None).into_iter().for_each(|signal| signal.forward(&main));
            exit = collect(main.identity().pid);
        }
        if exit.is_none() {
            say("its executor has died; ending the task");
        }
        let own = Pinned::open_pid(Pid(std::process::id()))?.map(|own| own.identity());
        end_all(self.stop, || {
            exit = collect(main.identity().pid).or(exit);
            bounds.members(own.as_ref())
        })?;
        Ok(collect(main.identity().pid).or(exit).unwrap_or(Exit::Unknown))
    }

    fn bounds(&self) -> Bounds {
        let name = self
            .task_dir
            .as_ref()
            .map_or_else(|| uuid::Uuid::new_v4().to_string(), |it| it.display().to_string());
        let bits = digest(&name) + &digest(&format!("guard {name}"));
        Bounds::mark(u64::from_str_radix(&bits, 16).unwrap_or_default())
    }

    /// Takes the task's lock, and returns once nothing of an earlier run is left.
    fn succeed(
        &self,
        folder: &Path,
        bounds: &Bounds,
        say: impl Fn(&str),
    ) -> Result<File, GuardError> {
        let path = folder.join(LOCK_FILE);
        let failed = |error| GuardError::Lock(path.clone(), error);
        let lock = os::open_own_log(&path).map_err(failed)?;
        let start = Instant::now();
        let mut has_spoken = false;
        loop {
            let is_ours = match lock.try_lock() {
                Ok(()) => true,
                Err(TryLockError::WouldBlock) => false,
                Err(TryLockError::Error(error)) => return Err(failed(error)),
            };
            // The guard that holds the lock ends its own tree, unless its executor is only frozen.
            let is_overdue = start.elapsed() > self.stop.timeout + Duration::from_secs(1);
            let left = bounds.members(None)?;
            if !left.is_empty() && !std::mem::replace(&mut has_spoken, true) {
                say("waiting for the end of the task's earlier run");
            }
            if is_ours || is_overdue {
                end_all(self.stop, || bounds.members(None))?;
            }
            if is_ours {
                return Ok(lock);
            }
            std::thread::sleep(BETWEEN_LOOKS.max(start.elapsed() / 50).min(Duration::from_secs(1)));
        }
    }
}

/// The process whose end is the task's end, if there is one that can be seen.
pub(super) struct Supervisor(pub Option<Pinned>);

impl Supervisor {
    /// `None`: it has ended already.
    pub fn find(under_executor: bool) -> io::Result<Option<Self>> {
        let own = os::process(Pid(std::process::id()))?.ok_or(io::ErrorKind::NotFound)?;
        // An executor leads the session, also when a shell stands in between.
        let pid = if under_executor && !own.leads_session() { own.session } else { own.parent };
        if pid == Pid(0) {
            return Ok(Some(Self(None)));
        }
        let pinned = Pinned::open_pid(pid)?.filter(|it| it.identity().started <= own.started());
        Ok(pinned.map(|pinned| Self(Some(pinned))).filter(|it| !it.is_gone()))
    }

    pub fn is_gone(&self) -> bool {
        self.0.as_ref().is_some_and(|process| process.has_exited().unwrap_or(false))
    }
}

/// Collects every child that has ended, and gives the exit of `main` if it is among them.
pub(super) fn collect(main: Pid) -> Option<Exit> {
    let mut found = None;
    while let Reaped::Child(pid, exit) = os::reap_child() {
        found = found.or((pid == main).then_some(exit));
    }
    found
}

/// Asks each member once, kills after the timeout, and returns only when none is left.
pub(super) fn end_all(
    stop: StopPolicy,
    mut members: impl FnMut() -> io::Result<Vec<Identity>>,
) -> io::Result<()> {
    let start = Instant::now();
    let mut asked = std::collections::HashSet::new();
    loop {
        let mut left = members()?;
        // A process that forks and ends during one look can hide its child from that look.
        if left.is_empty() && !asked.is_empty() {
            left = members()?;
        }
        if left.is_empty() {
            return Ok(());
        }
        let is_late = start.elapsed() >= stop.timeout;
        for member in left.into_iter().filter(|member| asked.insert(*member) || is_late) {
            let signals: &[_] =
                if is_late { &[Signal::Kill] } else { &[stop.signal, Signal::Cont] };
            if let Some(pinned) = Pinned::open(&member)? {
                // One that refuses stays a member, and the wait goes on.
                let _ = signals.iter().try_for_each(|&signal| pinned.signal(signal));
            }
        }
        std::thread::sleep(BETWEEN_LOOKS);
    }
}
