//! What an action has at hand while it is applied.

use std::time::{Duration, Instant};

use super::audit::Entry;
use super::{Ending, Outcome, Progress};
use crate::client::ClientError;
use crate::model::Problem;
use crate::model::text::span;
use crate::survey::Surveyor;

pub struct Acting<'a> {
    pub surveyor: &'a mut Surveyor,
    pub entry: Entry<'a>,
    pub progress: Progress<'a>,
    /// So far. It is kept however the action ends.
    pub outcome: Outcome,
}

/// Any end but success.
pub struct Stop(pub Ending, pub Problem);

impl From<Problem> for Stop {
    fn from(problem: Problem) -> Self {
        Self(Ending::Failed, problem)
    }
}

impl From<ClientError> for Stop {
    fn from(error: ClientError) -> Self {
        let is_refusal =
            error.is_denied() || matches!(error, ClientError::Status { status: 409, .. });
        Self(if is_refusal { Ending::Refused } else { Ending::Failed }, error.into())
    }
}

impl Acting<'_> {
    /// Calls `waits_for` until it has nothing more to name.
    pub async fn until(
        &mut self,
        limit: Option<Duration>,
        mut waits_for: impl AsyncFnMut(&mut Acting) -> Result<Option<String>, Stop>,
    ) -> Result<(), Stop> {
        let start = Instant::now();
        while let Some(reason) = waits_for(self).await? {
            if limit.is_some_and(|limit| start.elapsed() >= limit) {
                let message = format!("gave up after {}: {reason}", span(start.elapsed()));
                let hint = "the agent carries on; run the same command again, or `opsctl doctor`";
                return Err(Stop(Ending::GaveUp, Problem::new(message, hint)));
            }
            (self.progress)(&reason);
            let pause =
                (start.elapsed() / 10).clamp(Duration::from_millis(100), Duration::from_secs(2));
            tokio::time::sleep(pause).await;
        }
        Ok(())
    }
}
