//! Signals, by the names that job files use.
//!
//! Stored format: a signal is written as its name, in snapshots and in the data folder.

use std::fmt;
use std::str::FromStr;

use serde::{Deserialize, Serialize};

macro_rules! signals {
    ($($variant:ident $name:literal)*) => {
        #[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
        #[serde(into = "String", try_from = "String")]
        pub enum Signal { $($variant),* }

        impl Signal {
            pub const ALL: &[Self] = &[$(Self::$variant),*];

            pub fn name(self) -> &'static str {
                match self { $(Self::$variant => $name),* }
            }
        }
    };
}

signals! {
    Abrt "SIGABRT" Alrm "SIGALRM" Bus "SIGBUS" Chld "SIGCHLD" Cont "SIGCONT" Fpe "SIGFPE"
    Hup "SIGHUP" Ill "SIGILL" Int "SIGINT" Io "SIGIO" Kill "SIGKILL" Pipe "SIGPIPE"
    Prof "SIGPROF" Quit "SIGQUIT" Segv "SIGSEGV" Stop "SIGSTOP" Sys "SIGSYS" Term "SIGTERM"
    Trap "SIGTRAP" Tstp "SIGTSTP" Ttin "SIGTTIN" Ttou "SIGTTOU" Urg "SIGURG" Usr1 "SIGUSR1"
    Usr2 "SIGUSR2" Winch "SIGWINCH" Xcpu "SIGXCPU" Xfsz "SIGXFSZ"
}

impl Signal {
    /// By its number on Linux, which is the same on x86, Arm and RISC-V.
    pub(crate) fn numbered(number: i32) -> Option<Self> {
        const NAMES: &str = "HUP INT QUIT ILL TRAP ABRT BUS FPE KILL USR1 SEGV USR2 PIPE ALRM TERM \
            STKFLT CHLD CONT STOP TSTP TTIN TTOU URG XCPU XFSZ VTALRM PROF WINCH IO PWR SYS";
        NAMES.split(' ').nth(usize::try_from(number).ok()?.checked_sub(1)?)?.parse().ok()
    }
}

#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("{0:?} is not a signal; use a name such as SIGTERM")]
pub struct UnknownSignal(pub String);

/// Takes `SIGTERM`, `TERM` and `term` alike.
impl FromStr for Signal {
    type Err = UnknownSignal;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        let upper = text.to_ascii_uppercase();
        let name = format!("SIG{}", upper.strip_prefix("SIG").unwrap_or(&upper));
        let found = Self::ALL.iter().find(|signal| signal.name() == name);
        found.copied().ok_or_else(|| UnknownSignal(text.to_owned()))
    }
}

impl fmt::Display for Signal {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(self.name())
    }
}

impl From<Signal> for String {
    fn from(signal: Signal) -> Self {
        signal.name().to_owned()
    }
}

impl TryFrom<String> for Signal {
    type Error = UnknownSignal;

    fn try_from(text: String) -> Result<Self, Self::Error> {
        text.parse()
    }
}
