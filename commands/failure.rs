//! How a command ends.

use opsctl::client::ClientError;
use opsctl::model::Problem;

/// The exit codes. Scripts depend on the numbers.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Exit {
    /// Healthy and fully checked; answered; done and verified; or nothing to do.
    Ok = 0,
    Warnings = 1,
    Critical = 2,
    /// Could not see or reach enough.
    Blind = 3,
    /// Refused or declined; nothing changed.
    Refused = 4,
    /// Acted, but something survived.
    Survived = 5,
    GaveUp = 6,
    Failed = 7,
    /// Wrong usage, a bad input file, or an unknown or ambiguous target.
    Usage = 64,
}

/// `Ok` if the command has printed its own result, whatever the code.
pub type Outcome = Result<Exit, Failure>;

/// An end that `main` reports: on stderr, or as the JSON document.
#[derive(Debug)]
pub struct Failure {
    pub exit: Exit,
    pub problem: Problem,
}

impl Failure {
    pub fn new(exit: Exit, message: impl Into<String>, hint: impl Into<String>) -> Self {
        Self { exit, problem: Problem::new(message, hint) }
    }

    pub fn usage(message: impl Into<String>, hint: impl Into<String>) -> Self {
        Self::new(Exit::Usage, message, hint)
    }

    pub fn blind(problem: Problem) -> Self {
        Self { exit: Exit::Blind, problem }
    }
}

impl From<ClientError> for Failure {
    fn from(error: ClientError) -> Self {
        Self::blind(error.into())
    }
}
