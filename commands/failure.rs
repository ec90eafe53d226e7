//! How a command ends.

use opsctl::client::{ClientError, LookupError};
use opsctl::model::Problem;
use opsctl::remedy::{Ending, Refusal, RefusalKind};

/// The exit codes. Scripts depend on the numbers.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Exit {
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
pub(super) type CommandResult = Result<Exit, Failure>;

/// An error for `main` to report, on stderr or as the JSON document.
#[derive(Debug)]
pub(super) struct Failure {
    pub exit: Exit,
    pub problem: Problem,
}

impl Failure {
    pub(super) fn new(exit: Exit, message: impl Into<String>, hint: impl Into<String>) -> Self {
        Self { exit, problem: Problem::new(message, hint) }
    }

    pub(super) fn usage(message: impl Into<String>, hint: impl Into<String>) -> Self {
        Self::new(Exit::Usage, message, hint)
    }

    pub(super) fn failed(message: impl Into<String>, hint: impl Into<String>) -> Self {
        Self::new(Exit::Failed, message, hint)
    }

    pub(super) fn bad_input(problem: Problem) -> Self {
        Self { exit: Exit::Usage, problem }
    }

    pub(super) fn blind(problem: Problem) -> Self {
        Self { exit: Exit::Blind, problem }
    }
}

impl From<Ending> for Exit {
    fn from(ending: Ending) -> Self {
        match ending {
            Ending::Done => Self::Ok,
            Ending::Refused => Self::Refused,
            Ending::Unverified | Ending::Unanswered => Self::Blind,
            Ending::Survived => Self::Survived,
            Ending::GaveUp => Self::GaveUp,
            Ending::Failed => Self::Failed,
        }
    }
}

impl From<Refusal> for Failure {
    fn from(Refusal { kind, problem }: Refusal) -> Self {
        let exit = match kind {
            RefusalKind::Unknown(_) | RefusalKind::Ambiguous => Exit::Usage,
            RefusalKind::Blind => Exit::Blind,
            RefusalKind::Forbidden => Exit::Refused,
        };
        Self { exit, problem }
    }
}

impl From<LookupError> for Failure {
    fn from(error: LookupError) -> Self {
        match error {
            LookupError::Read(error) => error.into(),
            LookupError::BadName(problem) => Self::bad_input(problem),
        }
    }
}

/// For a read. [`Ending::of_request`] judges the requests of an action.
impl From<ClientError> for Failure {
    fn from(error: ClientError) -> Self {
        Self::blind(error.into())
    }
}
