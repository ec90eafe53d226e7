//! What an executor waits on between events.

use std::io;
use std::path::Path;
use std::time::Duration;

use crate::os::windows::event::Event;
use crate::os::windows::raw::wait_for_any;
use crate::os::{Pinned, Pipe, unless_missing};

/// Wakes when the agent calls [`wake`].
pub(crate) struct Waker(Event);

/// Wakes an executor. Does nothing if the executor is not listening yet.
pub(crate) fn wake(executor: &Pinned) -> io::Result<()> {
    unless_missing(Event::wake(&executor.identity())).map(drop)
}

impl Waker {
    pub(crate) fn new() -> io::Result<Self> {
        Event::listen().map(Self)
    }

    /// Always `false`: NTFS reports a write only after the data has left the cache.
    pub(crate) fn watch(&mut self, _spools: Option<&Path>, _logs: &Path) -> bool {
        false
    }

    /// Sleeps until it is woken, `process` ends or the time is up.
    pub(crate) fn wait(
        &mut self,
        process: Option<&Pinned>,
        _: &[&Pipe],
        timeout: Option<Duration>,
    ) {
        let sources: Vec<_> = [self.0.raw()].into_iter().chain(process.map(Pinned::raw)).collect();
        // The caller checks everything again, whatever ended the sleep.
        let _ = wait_for_any(&sources, timeout);
    }
}
