//! `guard`: keeps a task under Nomad's executor from being orphaned or run twice.
//!
//! Every run of one task carries the same run tag, which survives daemonising. So a guard can end
//! what an earlier run left even if that run's guard was killed, and needs no record to find it.

use std::ffi::OsString;
use std::fs::{self, File};
use std::io::{self, Write};
use std::path::PathBuf;
use std::time::{Duration, Instant};

use super::terminator::Terminator;
use crate::model::termination::Termination;
use crate::model::{Identity, Pid, ProcessState, Signal, StopPolicy, digest};
use crate::os::{self, Containment, Exit, Pinned, Received, Relay};

const LOCK_FILE: &str = ".opsctl-guard.lock";
const POLL_INTERVAL: Duration = Duration::from_millis(20);

pub struct Guard {
    pub program: OsString,
    pub arguments: Vec<OsString>,
    /// For the processes that the guard itself has to end.
    pub stop: StopPolicy,
    /// The task's own kill timeout, if the operator has stated one.
    pub killed_after: Option<Duration>,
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
        let Some(parent) = Parent::find(self.task.is_some())? else {
            say("its executor has died already, so the command is not started");
            return Ok(Exit::Unknown);
        };
        // No signal is blocked yet, so a stop ends a guard that has started nothing.
        let lock = match &self.task {
            Some(task) => self.take_lock(task, &parent, &say)?,
            None => None,
        };
        // Only the guard with the lock uses the task's tag, or two guards would end each other's
        // trees.
        let containment = match (&self.task, &lock) {
            (Some(task), Some(_)) => tagged(&task.name),
            _ => tagged(&uuid::Uuid::new_v4().to_string()),
        };
        if parent.is_gone() {
            return Ok(Exit::Unknown);
        }

        let _hold = containment.hold()?;
        let mut relay = Relay::start()?;
        let main = relay
            .spawn(&self.program, &self.arguments, &containment)
            .map_err(GuardError::Command)?;
        let (mut exit, mut forwarding, mut pause) = (None, None, None);
        let watched: Vec<_> = parent.0.iter().collect();
        while exit.is_none() && !parent.is_gone() {
            for signal in relay.wait(&watched, pause) {
                match self.stop_request(signal).filter(|_| forwarding.is_none()) {
                    Some(stop) => {
                        let termination = Termination::forwarding(stop, self.killed_after);
                        forwarding = Some(Terminator::new(termination, None));
                    }
                    None => signal.forward(&main),
                }
            }
            let tree = || os::trees(&[main.identity()]).or_else(|_| Ok(vec![main.identity()]));
            pause = forwarding.as_mut().and_then(|it| it.advance(tree(), || {}));
            forwarding
                .take_if(|it| it.elapsed() > self.stop.timeout && !it.termination.is_withholding());
            exit = os::reap_children(Some(&main)).exit;
        }
        if exit.is_none() {
            say("its executor has died; ending the task");
        }
        let mut termination = Termination::new(self.stop, Some(&main.identity()));
        if let Some(forwarding) = &forwarding {
            termination = termination.following(&forwarding.termination);
        }
        let own = os::own_identity()?;
        Terminator::new(termination, [own]).finish(self.stop.timeout, || {
            let members = containment.members(&[own])?;
            let reaped = os::reap_children(Some(&main));
            exit = reaped.exit.or(exit);
            match members.is_empty() && reaped.has_children {
                true => Err(io::Error::other("a process forks and exits faster than it is found")),
                false => Ok(members),
            }
        })?;
        Ok(exit.unwrap_or(Exit::Unknown))
    }

    /// A signal that asks the task to stop must reach the server, even behind a wrapper script.
    /// On Windows the whole console has had it already.
    fn stop_request(&self, received: Received) -> Option<StopPolicy> {
        let signal = [Signal::Int, Signal::Term].into_iter().find(|it| received.is(*it))?;
        os::PLATFORM.is_linux().then_some(StopPolicy { signal, ..self.stop })
    }

    /// Takes the task's lock, and returns once nothing of an earlier run is left. `None`: another
    /// guard of this same run has done that.
    fn take_lock(
        &self,
        task: &GuardedTask,
        parent: &Parent,
        say: impl Fn(&str),
    ) -> Result<Option<File>, GuardError> {
        let (path, containment) = (task.folder.join(LOCK_FILE), tagged(&task.name));
        let failed = |error| GuardError::Lock(path.clone(), error);
        let mut lock = os::open_own_log(&path).map_err(failed)?;
        let start = Instant::now();
        let mut has_said = false;
        loop {
            let is_ours = os::try_lock(&lock).map_err(failed)?;
            if is_ours {
                os::truncate(&lock).map_err(failed)?;
            }
            // The lock's holder writes its executor's identity here once earlier runs are gone.
            let text = os::unless_missing(fs::read(&path)).map_err(failed)?.unwrap_or_default();
            let holder = String::from_utf8_lossy(&text).parse::<Identity>().ok();
            let under_holder = os::trees(holder.as_slice())?;
            if under_holder.iter().any(|it| it.pid == Pid(std::process::id())) {
                return Ok(None);
            }
            if !containment.members(&[])?.is_empty() && !std::mem::replace(&mut has_said, true) {
                say("waiting for the end of the task's earlier run");
            }

            let is_executor_dead = holder.is_some() && under_holder.is_empty();
            let executor = holder.filter(|_| !is_executor_dead).map(|it| os::process(it.pid));
            let is_executor_frozen =
                executor.transpose()?.flatten().is_some_and(|it| it.state == ProcessState::Stopped);
            // The holder ends its own tree, unless it is stuck or its executor is only frozen.
            let allowed = if is_executor_frozen {
                self.stop.timeout
            } else {
                Termination::longest(self.stop.timeout)
            };
            let is_overdue = start.elapsed().saturating_sub(Duration::from_secs(1)) > allowed;
            if is_ours || (is_overdue && (is_executor_dead || is_executor_frozen)) {
                Terminator::new(Termination::new(self.stop, None), None)
                    .finish(self.stop.timeout, || containment.members(&[]))?;
            }
            if is_ours {
                let executor = parent.0.as_ref().map(|it| it.identity().to_string());
                lock.write_all(executor.unwrap_or_default().as_bytes()).map_err(failed)?;
                return Ok(Some(lock));
            }
            std::thread::sleep(POLL_INTERVAL.max(start.elapsed() / 50).min(Duration::from_secs(1)));
        }
    }
}

/// The same name always gives the same run tag.
fn tagged(name: &str) -> Containment {
    let bits = digest(name) + &digest(&format!("guard {name}"));
    Containment::tagged(u64::from_str_radix(&bits, 16).unwrap_or_default())
}

/// The executor or parent whose exit ends the task. `None` if it is outside this PID namespace.
pub(super) struct Parent(pub Option<Pinned>);

impl Parent {
    /// `None`: it has ended already.
    pub(super) fn find(under_executor: bool) -> io::Result<Option<Self>> {
        let own = os::process(Pid(std::process::id()))?.ok_or(io::ErrorKind::NotFound)?;
        let pid = under_executor.then(|| os::executor_above(&own)).flatten().unwrap_or(own.parent);
        if pid == Pid(0) {
            return Ok(Some(Self(None)));
        }
        let pinned = Pinned::open_pid(pid)?.filter(|it| it.identity().started <= own.started());
        Ok(pinned.map(|pinned| Self(Some(pinned))).filter(|it| !it.is_gone()))
    }

    pub(super) fn is_gone(&self) -> bool {
        self.0.as_ref().is_some_and(|process| process.has_exited().unwrap_or(false))
    }
}
