//! A process of a tree that is being ended, and the facts that predict how it takes a signal.

use crate::model::{Identity, Pid, Signal};

/// What could not be read keeps its default, which describes a server that handles the signal.
#[derive(Clone, Debug, Default)]
pub struct Member {
    pub identity: Identity,
    pub parent: Pid,
    pub is_stopped: bool,
    pub ignored: Vec<Signal>,
    /// Signals that it neither catches, blocks nor ignores. A kill signal among them ends it at once.
    pub fatal: Vec<Signal>,
    pub wrapper: Option<Wrapper>,
    /// A shell would have started it as a foreground command, not with `&`.
    pub is_foreground: bool,
    /// The pipe or file that is its standard input, as the system names it.
    pub input: Option<String>,
    /// The same for its standard output and standard error.
    pub outputs: Vec<String>,
}

/// A program that often stands between a supervisor and the real server.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Wrapper {
    /// It puts off a signal until its foreground command has ended, and does not pass it on.
    Shell,
    /// `su` or `runuser`, which kill their child two seconds after a signal.
    SwitchUser,
    /// Python, while it is blocked in `wait`. `subprocess.call` then kills its
    /// child a quarter of a second after SIGINT.
    Python,
}

impl Member {
    pub fn ignores(&self, signal: Signal) -> bool {
        self.ignored.contains(&signal)
    }

    /// Whether it will run code of its own in answer to the signal.
    pub fn handles(&self, signal: Signal) -> bool {
        !self.ignores(signal) && !self.fatal.contains(&signal)
    }

    /// Whether this shell script has set a trap for the signal.
    ///
    /// Shells catch SIGINT even without one, so a trap shows only in SIGTERM, which scripts trap
    /// along with it. For a trap on EXIT alone, bash catches every fatal signal, even SIGXCPU.
    pub(super) fn has_trap(&self, signal: Signal) -> bool {
        signal != Signal::Int || (self.handles(Signal::Term) && !self.handles(Signal::Xcpu))
    }

    /// Whether the signal would make it kill its child, instead of letting that child shut down.
    pub(super) fn would_kill(&self, child: &Self, signal: Signal) -> bool {
        match self.wrapper {
            Some(Wrapper::SwitchUser) => true,
            // Every Python program catches SIGINT, so only a handler for SIGTERM shows which of the two
            // was written to be stopped by a signal. Any other child is the parent's to stop.
            Some(Wrapper::Python) => {
                signal == Signal::Int
                    && !self.handles(Signal::Term)
                    && child.handles(Signal::Int)
                    && child.handles(Signal::Term)
            }
            Some(Wrapper::Shell) | None => false,
        }
    }
}
