//! Threads on a host that may have run out of PIDs, which is when opsctl is needed most.
//!
//! `thread::spawn` and tokio's `spawn_blocking` panic there.

use std::sync::{Arc, Mutex};
use std::{io, thread};

/// Starts `work` on a thread that can be left behind. If there can be no thread, it does the work
/// before it returns, so no time limit applies to it.
pub(crate) fn spawn_or_run(work: impl FnOnce() + Send + 'static) {
    // A failed spawn drops its closure, so the closure holds only a share of the work.
    let shared = Arc::new(Mutex::new(Some(work)));
    let run = move || {
        if let Some(work) = shared.lock().ok().and_then(|mut it| it.take()) {
            work();
        }
    };
    if thread::Builder::new().spawn(run.clone()).is_err() {
        run();
    }
}

/// The result of `work`, which [`spawn_or_run`] starts. `None`: it has panicked.
pub(crate) async fn blocking<T: Send + 'static>(
    work: impl FnOnce() -> T + Send + 'static,
) -> Option<T> {
    let (sender, result) = tokio::sync::oneshot::channel();
    spawn_or_run(move || drop(sender.send(work())));
    result.await.ok()
}

/// As [`blocking`], with a panic as one more error.
pub(crate) async fn blocking_io<T: Send + 'static>(
    work: impl FnOnce() -> io::Result<T> + Send + 'static,
) -> io::Result<T> {
    blocking(work).await.unwrap_or_else(|| Err(io::Error::other("a thread has panicked")))
}
