//! The task of a job that `adopt` registers. It lives as long as the adopted process, and ends that
//! process when the agent asks it to stop.
//!
//! The adopted process must survive the stand-in's death. So it is never put in the stand-in's
//! cgroup, and its pipes are held by another process, the tap.

use std::fs::File;
use std::io::{self, Seek, SeekFrom};
use std::path::{Path, PathBuf};
use std::time::Duration;

use super::guard::Parent;
use super::terminator::Terminator;
use crate::model::termination::Termination;
use crate::model::{Identity, Signal, StopPolicy};
use crate::os::{self, Exit, Pinned, Relay};

/// The signal with which the agent stops a stand-in.
pub(crate) const STOP: Signal = Signal::Term;
/// After this signal, the next stop ends only the stand-in and leaves the process running.
pub const RELEASE: Signal = Signal::Urg;

/// The stand-in's job gives it five seconds beyond the process's kill timeout, and then kills it.
/// A low `max_kill_timeout` leaves less, but never less than the kill timeout itself.
const OVERTIME: Duration = Duration::from_secs(4);
const BETWEEN_COPIES: Duration = Duration::from_millis(200);

pub struct StandIn {
    /// The main process first.
    pub processes: Vec<Identity>,
    pub stop: StopPolicy,
    /// Set for an orphan of Nomad's: its output goes to `<spool>.stdout` and `<spool>.stderr` once
    /// its logmon is gone.
    pub spool: Option<PathBuf>,
    /// The process is in a cgroup that would be emptied when its old task ends.
    pub leave_cgroups: bool,
}

impl StandIn {
    /// `None`: the main process had already ended.
    pub fn run(&self) -> io::Result<Option<Exit>> {
        let Some(main) = self.processes.first().map(Pinned::open).transpose()?.flatten() else {
            return Ok(None);
        };
        if main.has_exited()? {
            return Ok(None);
        }
        let Some(parent) = Parent::find(true)? else { return Ok(Some(Exit::Unknown)) };
        let mut relay = Relay::start()?;
        let mut spools = self.spool.as_deref().map(|spool| self.tap(spool)).transpose()?;
        if self.leave_cgroups {
            self.move_out()?;
        }

        let watched: Vec<_> = parent.0.iter().chain([&main]).collect();
        let mut is_released = false;
        let exit = loop {
            let signals = relay.wait(&watched, spools.as_ref().map(|_| BETWEEN_COPIES));
            os::reap_children(None);
            if let Some([stdout, stderr]) = &mut spools {
                // A failure to write to the agent's log must not end the stand-in.
                let _ = (io::copy(stdout, &mut io::stdout()), io::copy(stderr, &mut io::stderr()));
            }
            is_released |= signals.iter().any(|signal| signal.is(RELEASE));
            let is_stopped = signals.iter().any(|signal| signal.is(STOP));
            if parent.is_gone() || (is_released && is_stopped) {
                return Ok(Some(Exit::Code(0)));
            }
            if is_stopped {
                break Exit::Code(0);
            }
            if main.has_exited()? {
                break os::exit_of(&main);
            }
            signals
                .iter()
                .filter(|signal| !signal.is(RELEASE))
                .for_each(|signal| signal.forward(&main));
        };
        let mut known = self.processes.clone();
        let termination = Termination::new(self.stop, self.processes.first())
            .with_overtime(OVERTIME.min(self.stop.timeout / 5 * 4));
        Terminator::new(termination, known.clone()).finish(self.stop.timeout, || {
            known = os::trees(&known)?;
            Ok(known.clone())
        })?;
        Ok(Some(exit))
    }

    /// Starts the tap unless it runs already, and opens its files at their ends.
    fn tap(&self, spool: &Path) -> io::Result<[File; 2]> {
        let open = |stream| os::open_own_log(&spool.with_added_extension(stream));
        let files = [open("stdout")?, open("stderr")?];
        // The tap inherits this lock, and so holds it for as long as it lives.
        if os::try_lock(&files[0]).unwrap_or(false) {
            let processes = self.processes.iter().map(Identity::to_string);
            let arguments: Vec<_> = ["tap".to_owned()].into_iter().chain(processes).collect();
            let tap = os::spawn_detached(&arguments, files)?;
            if self.leave_cgroups {
                os::leave_cgroups(&tap)?;
            }
        }
        let at_end =
            |stream| open(stream).and_then(|mut file| file.seek(SeekFrom::End(0)).map(|_| file));
        Ok([at_end("stdout")?, at_end("stderr")?])
    }

    /// A child that is forked before its parent has moved stays behind, so this repeats.
    fn move_out(&self) -> io::Result<()> {
        let mut moved = std::collections::HashSet::new();
        for _ in 0..100 {
            let mut new = os::trees(&self.processes)?;
            new.retain(|process| moved.insert(*process));
            if new.is_empty() {
                break;
            }
            new.iter().try_for_each(os::leave_cgroups)?;
        }
        Ok(())
    }
}
