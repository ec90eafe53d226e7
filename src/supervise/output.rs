//! Looks after a run's output while it has no executor, so that none is lost and the task never
//! waits on a full pipe.

use std::sync::Arc;
use std::time::Duration;

use tokio::sync::{OwnedSemaphorePermit, Semaphore};
use tokio::time::Instant;

use super::launch::prepare;
use super::run::RunSetup;
use crate::executor::{LogCopier, Members, Record, open_pipes};
use crate::model::Identity;
use crate::os::{self, Pipe};

/// The agent polls, because few runs are ever without an executor for long.
const COPY_EVERY: Duration = Duration::from_millis(50);

pub(super) struct Output {
    setup: Arc<RunSetup>,
    /// `None`: too many runs have their pipes held already.
    permit: Option<OwnedSemaphorePermit>,
    /// They keep the last output of a task that ends just after its executor.
    pipes: Vec<Pipe>,
    copier: Option<LogCopier>,
    due: Instant,
}

impl Output {
    /// Each run needs one permit to hold its pipes. Together they take at most a quarter of the
    /// agent's descriptors.
    pub(super) fn permits() -> Semaphore {
        Semaphore::new((os::open_files() / 8).min(Semaphore::MAX_PERMITS))
    }

    pub(super) fn new(setup: Arc<RunSetup>, permits: Arc<Semaphore>) -> Self {
        let permit = permits.try_acquire_owned().ok();
        let holders: Vec<_> = setup.executor.into_iter().chain(setup.main).collect();
        let is_held = permit.is_some() && setup.is_restored;
        let pipes = if is_held { open_pipes(&setup.folder, &holders) } else { Vec::new() };
        Self { setup, permit, pipes, copier: None, due: Instant::now() }
    }

    pub(super) fn hold(&mut self, pipes: Vec<Pipe>) {
        self.pipes.extend(pipes);
    }

    /// When to copy next.
    pub(super) fn due(&self) -> Instant {
        self.due
    }

    pub(super) async fn copy(&mut self, main: Option<Identity>) {
        let flow = self.with_copier(main, LogCopier::copy).await;
        self.due = Instant::now() + flow.and_then(|flow| flow.pause()).unwrap_or(COPY_EVERY);
    }

    pub(super) async fn flush(&mut self) {
        self.with_copier(None, LogCopier::flush).await;
    }

    /// Whether a pipe has output that nobody has copied yet.
    pub(super) fn has_backlog(&self) -> bool {
        self.pipes.iter().any(|pipe| pipe.pending().is_ok_and(|bytes| bytes > 0))
    }

    /// An executor is about to start the run, or to go on from where the copying has got to.
    /// Returns whether the pipes should be opened for [`Self::hold`].
    pub(super) fn hand_over(&mut self) -> bool {
        self.copier = None;
        self.permit.is_some() && self.pipes.is_empty()
    }

    /// `None`: the run's spec cannot be had just now.
    async fn with_copier<T: Send + 'static>(
        &mut self,
        main: Option<Identity>,
        work: fn(&mut LogCopier) -> T,
    ) -> Option<T> {
        let (setup, copier) = (self.setup.clone(), self.copier.take());
        let copied = os::blocking(move || {
            let mut copier = copier.or_else(|| {
                let mut members =
                    Members::of(&setup.folder, &setup.containment, main, &Record::default());
                let holders =
                    os::own_identity().into_iter().chain(members.holders(&setup.folder)).collect();
                Some(LogCopier::new(&setup.folder, &prepare(&setup, false).ok()?.ok()?, holders))
            })?;
            Some((work(&mut copier), copier))
        });
        let (result, copier) = copied.await.flatten()?;
        self.copier = Some(copier);
        Some(result)
    }
}
