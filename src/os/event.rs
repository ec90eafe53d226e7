//! What the system reports about a process.

use std::fmt;

use serde::{Deserialize, Serialize};

use crate::model::ExitStatus;

/// How a process ended.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Exit {
    Code(i32),
    Signal(i32),
    /// No process was in a position to read the exit status.
    Unknown,
}

impl fmt::Display for Exit {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Code(code) => write!(f, "exit code {code}"),
            Self::Signal(signal) => write!(f, "signal {signal}"),
            Self::Unknown => f.write_str("unknown exit status"),
        }
    }
}

impl Exit {
    pub(crate) fn status(self) -> Option<ExitStatus> {
        match self {
            Self::Code(code) => Some(ExitStatus::Code(code)),
            Self::Signal(signal) => Some(ExitStatus::Signal(signal)),
            Self::Unknown => None,
        }
    }
}

/// What is known after collecting every child that has ended.
pub(crate) struct Reaped {
    /// The exit of the process that was asked about, if it was among them.
    pub exit: Option<Exit>,
    pub has_children: bool,
}

/// What a signal or console event asks of a program that has taken over the terminal.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Interruption {
    Leave,
    Suspend,
    /// The program continues after a stop. Another may have used the terminal meanwhile.
    Resumed,
}
