//! The state of an action while it is applied, and the ways in which it reports, waits and fails.

use std::fmt;
use std::time::{Duration, Instant};

use super::audit::Entry;
use super::{Ending, Outcome, Plan};
use crate::client::ClientError;
use crate::model::Problem;
use crate::model::text::span;
use crate::survey::Surveyor;

pub(super) struct Execution<'a> {
    pub(super) plan: &'a Plan,
    pub(super) surveyor: &'a mut Surveyor,
    pub(super) entry: Entry<'a>,
    pub(super) progress: OnProgress<'a>,
    /// What has happened so far. It is reported however the action ends.
    pub(super) outcome: Outcome,
}

/// What an action is doing or waiting for. The same step may be reported many times.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Progress {
    pub step: String,
    pub measure: Option<Measure>,
}

/// The part of a progress report that changes during one step.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Measure {
    Elapsed(Duration),
    DeadlineIn(Duration),
    Done { done: usize, total: usize },
}

pub(super) type OnProgress<'a> = &'a dyn Fn(Progress);

impl<T: Into<String>> From<T> for Progress {
    fn from(step: T) -> Self {
        Self { step: step.into(), measure: None }
    }
}

impl fmt::Display for Progress {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.step)?;
        match self.measure {
            Some(Measure::Elapsed(time)) => write!(f, "; {} so far", span(time)),
            Some(Measure::DeadlineIn(time)) => write!(f, "; deadline in {}", span(time)),
            Some(Measure::Done { done, total }) => write!(f, "; {done} of {total}"),
            None => Ok(()),
        }
    }
}

/// Ends an action with anything but success.
pub(super) struct Abort(pub(super) Ending, pub(super) Problem);

impl From<Problem> for Abort {
    fn from(problem: Problem) -> Self {
        Self(Ending::Failed, problem)
    }
}

impl From<ClientError> for Abort {
    fn from(error: ClientError) -> Self {
        Self(Ending::of_request(&error), error.into())
    }
}

impl Abort {
    pub(super) fn new(ending: Ending, message: impl Into<String>, hint: impl Into<String>) -> Self {
        Self(ending, Problem::new(message, hint))
    }

    /// For a failed read that was to verify the action.
    pub(super) fn unverified(error: ClientError) -> Self {
        Self(Ending::Unverified, error.into())
    }
}

/// Why one poll has no answer.
pub(super) enum PollError {
    /// Tried again unless it is a refusal, since the agent may be restarting or electing a leader.
    Read(ClientError),
    Fatal(Problem),
}

impl From<ClientError> for PollError {
    fn from(error: ClientError) -> Self {
        Self::Read(error)
    }
}

impl From<Problem> for PollError {
    fn from(problem: Problem) -> Self {
        Self::Fatal(problem)
    }
}

impl Execution<'_> {
    /// Adds to what the outcome reports as done.
    pub(super) fn note(&mut self, note: impl Into<String>) {
        self.outcome.notes.push(note.into());
    }

    /// Calls `waits_for` until it names nothing to wait for. `None` is no limit.
    pub(super) async fn poll<P: Into<Progress>>(
        &mut self,
        limit: Option<Duration>,
        mut waits_for: impl AsyncFnMut(&mut Execution) -> Result<Option<P>, PollError>,
    ) -> Result<(), Abort> {
        let start = Instant::now();
        loop {
            let answer = waits_for(self).await;
            let is_late = limit.is_some_and(|limit| start.elapsed() >= limit);
            let progress = match answer {
                Ok(None) => return Ok(()),
                Ok(Some(progress)) => progress.into(),
                Err(PollError::Fatal(problem)) => return Err(problem.into()),
                Err(PollError::Read(error)) if is_late || error.is_denied() => {
                    return Err(Abort::unverified(error));
                }
                Err(PollError::Read(error)) => error.to_string().into(),
            };
            if is_late {
                let message =
                    format!("gave up waiting after {}: {progress}", span(start.elapsed()));
                let hint =
                    "the agent carries on; run the command again, or `opsctl doctor` on the node";
                return Err(Abort::new(Ending::GaveUp, message, hint));
            }
            (self.progress)(progress);
            let pause =
                (start.elapsed() / 10).clamp(Duration::from_millis(50), Duration::from_secs(2));
            tokio::time::sleep(pause).await;
        }
    }
}
