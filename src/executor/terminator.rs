//! Carries out a [`Termination`]: reads the members that a scan found, and sends the signals.

use std::io;
use std::time::{Duration, Instant};

use super::crash_point;
use crate::model::termination::{Step, Termination};
use crate::model::{Identity, Pid, Signal};
use crate::os::{self, Pinned};

const RETRY_SCAN: Duration = Duration::from_millis(100);

/// Sends a step's signals, and returns the refusals. `freeze` sends SIGSTOP.
///
/// On Windows a request to stop reaches a whole console, so `allowed` says who else may get it.
pub fn send(
    step: &Step,
    allowed: &[Identity],
    mut freeze: impl FnMut(&Pinned) -> io::Result<()>,
) -> Vec<(Pid, io::Error)> {
    let mut refusals = Vec::new();
    for batch in step.ask.chunk_by(|one, other| one.1 == other.1) {
        let targets: Vec<_> = batch.iter().map(|(target, _)| *target).collect();
        refusals.extend(os::ask_to_stop(&targets, batch[0].1, allowed));
    }
    let rest =
        [(&step.resume, Signal::Cont), (&step.freeze, Signal::Stop), (&step.kill, Signal::Kill)];
    for (targets, signal) in rest.into_iter().filter(|(_, signal)| os::can_send(*signal)) {
        for target in targets {
            let sent = Pinned::open(target).and_then(|pinned| match pinned {
                Some(pinned) if signal == Signal::Stop => freeze(&pinned),
                Some(pinned) => pinned.signal(signal),
                None => Ok(()),
            });
            refusals.extend(sent.err().map(|error| (target.pid, error)));
        }
    }
    refusals
}

/// Ends a tree for a process that supervises it, and so waits until the last member is gone.
pub struct Terminator {
    pub(super) termination: Termination,
    start: Instant,
    /// What the last scan found.
    members: Vec<Identity>,
}

impl Terminator {
    /// `roots` are ended, with their descendants, even if no scan succeeds.
    pub fn new(termination: Termination, roots: impl IntoIterator<Item = Identity>) -> Self {
        Self { termination, start: Instant::now(), members: roots.into_iter().collect() }
    }

    pub fn elapsed(&self) -> Duration {
        self.start.elapsed()
    }

    /// Acts on one scan, and returns how soon to scan again. `None`: the tree is gone.
    ///
    /// `kill_all` is called when every member is to be killed, for systems that can do so at once.
    pub fn advance(
        &mut self,
        scan: io::Result<Vec<Identity>>,
        kill_all: impl FnOnce(),
    ) -> Option<Duration> {
        // A failed scan does not delay the end of the known members, and never shows an empty tree.
        let is_complete = scan.is_ok();
        if let Ok(members) = scan.or_else(|_| os::trees(&self.members)) {
            self.members = members;
        }
        self.members.retain(|member| member.pid != Pid(std::process::id()));
        if self.members.is_empty() && !is_complete {
            return Some(RETRY_SCAN);
        }
        let members: Vec<_> = self.members.iter().map(os::member).collect();
        let step = self.termination.step(&members, self.elapsed())?;
        if !step.kill.is_empty() && step.kill.len() == members.len() {
            kill_all();
        }
        let allowed: Vec<_> = self.members.iter().copied().chain(os::own_identity().ok()).collect();
        // A process that refuses stays a member, and the wait goes on.
        send(&step, &allowed, |process| process.signal(Signal::Stop));
        crash_point("executor-signalled");
        Some(step.pause)
    }

    /// Blocks until the tree is gone. Fails if it still cannot be scanned after `timeout`'s
    /// longest termination.
    pub fn finish(
        mut self,
        timeout: Duration,
        mut scan: impl FnMut() -> io::Result<Vec<Identity>>,
    ) -> io::Result<()> {
        let give_up_at = Termination::longest(timeout).saturating_add(Duration::from_secs(5));
        loop {
            let members = match scan() {
                Err(error) if self.elapsed() > give_up_at => return Err(error),
                members => members,
            };
            let Some(pause) = self.advance(members, || {}) else { return Ok(()) };
            std::thread::sleep(pause);
        }
    }
}
