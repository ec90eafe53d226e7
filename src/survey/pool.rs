//! Shares the reading of many processes among a few threads, since most of its time is the kernel's.

use std::sync::Mutex;
use std::{io, iter, panic, thread};

use crate::model::Process;

/// A node in trouble has no cores to spare for more.
const MOST_THREADS: usize = 4;
/// A thread is started only if it gets this many processes.
const SMALLEST_SHARE: usize = 32;

/// A source for each thread, because a source has caches.
pub(super) struct Pool<S> {
    pub own: S,
    others: Vec<S>,
}

impl<S: Send> Pool<S> {
    pub(super) fn new(source: impl Fn() -> S) -> Self {
        let cores = thread::available_parallelism().map_or(1, usize::from);
        Self::of(cores.min(MOST_THREADS), source)
    }

    fn of(threads: usize, source: impl Fn() -> S) -> Self {
        Self { own: source(), others: (1..threads).map(|_| source()).collect() }
    }

    pub(super) fn read(
        &mut self,
        processes: Vec<&mut Process>,
        read: impl Fn(&mut S, &mut Process) -> io::Result<()> + Sync,
    ) -> io::Result<()> {
        let more_threads = (processes.len() / SMALLEST_SHARE).saturating_sub(1);
        let waiting = Mutex::new(processes.into_iter());
        let work = |source: &mut S| {
            iter::from_fn(|| waiting.lock().ok()?.next()).try_for_each(|process| {
                let pid = process.pid();
                read(source, process)
                    .map_err(|error| io::Error::new(error.kind(), format!("pid {pid}: {error}")))
            })
        };
        thread::scope(|scope| {
            // On a host that has run out of PIDs none starts, and this thread reads them all.
            let start = |source| thread::Builder::new().spawn_scoped(scope, || work(source)).ok();
            let started: Vec<_> =
                self.others.iter_mut().take(more_threads).map_while(start).collect();
            let own = work(&mut self.own);
            let joined = started.into_iter().map(|it| it.join());
            joined.map(|it| it.unwrap_or_else(|it| panic::resume_unwind(it))).fold(own, Result::and)
        })
    }
}

#[cfg(test)]
mod tests {
    use std::sync::Barrier;

    use super::*;

    /// Each thread waits at its first process until all have one, so that all take part.
    fn read_with_three_threads(fails: bool) -> (io::Result<()>, Vec<Process>) {
        let mut processes = vec![Process::default(); 3 * SMALLEST_SHARE];
        let (barrier, caller) = (Barrier::new(3), thread::current().id());
        let result = Pool::of(3, || false).read(processes.iter_mut().collect(), |has_begun, it| {
            if !std::mem::replace(has_begun, true) {
                barrier.wait();
            }
            it.threads += 1;
            match fails && thread::current().id() != caller {
                true => Err(io::ErrorKind::OutOfMemory.into()),
                false => Ok(()),
            }
        });
        (result, processes)
    }

    #[test]
    fn every_process_is_read_once() {
        let (result, processes) = read_with_three_threads(false);
        assert!(result.is_ok() && processes.iter().all(|it| it.threads == 1));
    }

    #[test]
    fn a_failure_in_another_thread_fails_the_whole() {
        let error = read_with_three_threads(true).0.unwrap_err();
        assert_eq!(error.to_string(), "pid 0: out of memory");
    }
}
