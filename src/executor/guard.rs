//! `guard`: an executor's promises, for a task under Nomad's.
//!
//! Every run of one task carries the same mark, which detaching does not shed. So a guard can end
//! what an earlier run left even if that run's guard was killed, and needs no record to find it.

use std::ffi::OsString;
use std::fs::{self, File, TryLockError};
use std::io::{self, Write};
use std::path::PathBuf;
use std::time::{Duration, Instant};

use crate::model::{Identity, Pid, ProcessState, Signal, StopPolicy, digest};
use crate::os::{self, Bounds, Exit, Pinned, Reaped, Relay};

const LOCK_FILE: &str = ".opsctl-guard.lock";
const BETWEEN_LOOKS: Duration = Duration::from_millis(20);

pub struct Guard {
    pub program: OsString,
    pub arguments: Vec<OsString>,
    /// For the processes that the guard itself has to end.
    pub stop: StopPolicy,
    /// `None` outside a task, where there are no earlier runs.
    pub task: Option<GuardedTask>,
}

pub struct GuardedTask {
    /// `NOMAD_TASK_DIR`, which is the same path for every task in a chroot.
    pub folder: PathBuf,
    /// The same for every run of the task, and for no other task.
    pub name: String,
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
        let Some(supervisor) = Supervisor::find(self.task.is_some())? else {
            say("its executor has died already, so the command is not started");
            return Ok(Exit::Unknown);
        };
        // Signals still have their defaults here: a stop ends a guard that has started nothing.
        let lock = self
            .task
            .as_ref()
            .map(|task| self.succeed(task, &supervisor, &say))
            .transpose()?
            .flatten();
        // Only the guard with the lock uses the task's mark; another would end that one's tree.
        let own_name = || uuid::Uuid::new_v4().to_string();
        let bounds = marked(
            &lock.as_ref().and(self.task.as_ref()).map_or_else(own_name, |it| it.name.clone()),
        );
        if supervisor.is_gone() {
            return Ok(Exit::Unknown);
        }

        let _hold = bounds.hold()?;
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
        let own = os::own_identity()?;
        end_all(self.stop, || {
            exit = collect(main.identity().pid).or(exit);
            bounds.members(Some(&own))
        })?;
        Ok(collect(main.identity().pid).or(exit).unwrap_or(Exit::Unknown))
    }

    /// Takes the task's lock, and returns once nothing of an earlier run is left. `None`: another
    /// guard of this same run has done that.
    fn succeed(
        &self,
        task: &GuardedTask,
        supervisor: &Supervisor,
        say: impl Fn(&str),
    ) -> Result<Option<File>, GuardError> {
        let (path, bounds) = (task.folder.join(LOCK_FILE), marked(&task.name));
        let failed = |error| GuardError::Lock(path.clone(), error);
        let mut lock = os::open_own_log(&path).map_err(failed)?;
        let start = Instant::now();
        let mut has_spoken = false;
        loop {
            let is_ours = match os::try_lock(&lock) {
                Ok(()) => true,
                Err(TryLockError::WouldBlock) => false,
                Err(TryLockError::Error(error)) => return Err(failed(error)),
            };
            if is_ours {
                os::truncate(&lock).map_err(failed)?;
            }
            // A holder names its executor in the file once it has cleared the way.
            let holder = fs::read_to_string(&path).ok().and_then(|it| it.parse::<Identity>().ok());
            let under_holder = os::trees(holder.as_slice())?;
            if under_holder.iter().any(|it| it.pid == Pid(std::process::id())) {
                return Ok(None);
            }
            if !bounds.members(None)?.is_empty() && !std::mem::replace(&mut has_spoken, true) {
                say("waiting for the end of the task's earlier run");
            }
            // The holder ends its own tree, unless it is stuck or its executor is only frozen.
            let is_overdue = start.elapsed() > self.stop.timeout + Duration::from_secs(1);
            let has_lost_executor = holder.is_some_and(|holder| {
                let executor = os::process(holder.pid).ok().flatten();
                under_holder.is_empty()
                    || executor.is_some_and(|it| it.state == ProcessState::Stopped)
            });
            if is_ours || (is_overdue && has_lost_executor) {
                end_all(self.stop, || bounds.members(None))?;
            }
            if is_ours {
                let executor = supervisor.0.as_ref().map(|it| it.identity().to_string());
                lock.write_all(executor.unwrap_or_default().as_bytes()).map_err(failed)?;
                return Ok(Some(lock));
            }
            std::thread::sleep(BETWEEN_LOOKS.max(start.elapsed() / 50).min(Duration::from_secs(1)));
        }
    }
}

/// The same mark for the same name.
fn marked(name: &str) -> Bounds {
    let bits = digest(name) + &digest(&format!("guard {name}"));
    Bounds::marked(u64::from_str_radix(&bits, 16).unwrap_or_default())
}

/// The process whose end is the task's end, if there is one that can be seen.
pub(super) struct Supervisor(pub Option<Pinned>);

impl Supervisor {
    /// `None`: it has ended already.
    pub fn find(under_executor: bool) -> io::Result<Option<Self>> {
        let own = os::process(Pid(std::process::id()))?.ok_or(io::ErrorKind::NotFound)?;
        let pid = under_executor.then(|| os::executor_above(&own)).flatten().unwrap_or(own.parent);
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
        let new: Vec<_> = left.iter().copied().filter(|member| asked.insert(*member)).collect();
        // One that refuses stays a member, and the wait goes on.
        if start.elapsed() < stop.timeout {
            let company = || left.iter().copied().chain(os::own_identity().ok()).collect();
            os::ask_to_stop(&new, stop.signal, company);
        } else {
            for pinned in left.iter().filter_map(|member| Pinned::open(member).transpose()) {
                let _ = pinned?.signal(Signal::Kill);
            }
        }
        std::thread::sleep(BETWEEN_LOOKS);
    }
}
