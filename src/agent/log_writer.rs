//! Writes the agent's own log from a thread, so that a reader that has stopped blocks nothing.
//!
//! `tracing-appender` does the same, but panics if the host has no PID left for its thread.

use std::io::{self, Write};
use std::sync::{Arc, Condvar, Mutex, MutexGuard, PoisonError};
use std::thread;
use std::time::Duration;

/// Lines that come while this much is waiting are dropped.
const BACKLOG_BYTES: usize = 1 << 20;
const FINISH_WITHIN: Duration = Duration::from_secs(1);

pub struct LogWriter(Arc<Shared>);

struct Shared {
    queue: Mutex<Queue>,
    changed: Condvar,
    sink: Mutex<Box<dyn Write + Send>>,
    is_json: bool,
}

#[derive(Default)]
struct Queue {
    lines: Vec<u8>,
    dropped: usize,
    has_thread: bool,
    is_writing: bool,
}

impl LogWriter {
    pub fn new(sink: impl Write + Send + 'static, is_json: bool) -> Self {
        let (queue, changed) = Default::default();
        Self(Arc::new(Shared { queue, changed, sink: Mutex::new(Box::new(sink)), is_json }))
    }

    /// Waits briefly for the last lines to be written.
    pub fn finish(&self) {
        let is_busy = |queue: &mut Queue| queue.is_writing || !queue.lines.is_empty();
        drop(self.0.changed.wait_timeout_while(lock(&self.0.queue), FINISH_WITHIN, is_busy));
    }
}

/// Each write is one whole line.
impl Write for &LogWriter {
    fn write(&mut self, line: &[u8]) -> io::Result<usize> {
        let mut queue = lock(&self.0.queue);
        match queue.lines.len() < BACKLOG_BYTES {
            true => queue.lines.extend(line),
            false => queue.dropped += 1,
        }
        if !queue.has_thread {
            let shared = self.0.clone();
            queue.has_thread = thread::Builder::new().spawn(move || shared.drain()).is_ok();
        }
        self.0.changed.notify_all();
        Ok(line.len())
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

impl Shared {
    fn drain(&self) {
        loop {
            let waited = self.changed.wait_while(lock(&self.queue), |queue| queue.lines.is_empty());
            let mut queue = waited.unwrap_or_else(PoisonError::into_inner);
            let mut lines = std::mem::take(&mut queue.lines);
            if let dropped @ 1.. = std::mem::take(&mut queue.dropped) {
                lines.extend(self.notice(dropped).as_bytes());
            }
            queue.is_writing = true;
            drop(queue);
            // A log that nobody reads any more must not end the agent.
            let _ = lock(&self.sink).write_all(&lines);
            lock(&self.queue).is_writing = false;
            self.changed.notify_all();
        }
    }

    fn notice(&self, dropped: usize) -> String {
        let (timestamp, message) = (
            jiff::Timestamp::now(),
            format!("{dropped} lines were dropped: the log was not being read"),
        );
        match self.is_json {
            true => format!(
                "{}\n",
                serde_json::json!({ "timestamp": timestamp, "level": "WARN", "message": message })
            ),
            false => format!("{timestamp:.6}  WARN {message}\n"),
        }
    }
}

fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}

#[cfg(test)]
mod tests {
    use std::io::{BufRead, BufReader};

    use super::*;

    #[test]
    fn lines_that_nobody_reads_are_dropped_and_counted() {
        let (reader, sink) = io::pipe().unwrap();
        let log = LogWriter::new(sink, false);
        let line = format!("{}\n", "x".repeat(999));
        (0..5000).for_each(|_| (&log).write_all(line.as_bytes()).unwrap());

        let (mut lines, mut accounted) = (BufReader::new(reader).lines(), 0);
        while accounted < 5000 {
            let line = lines.next().unwrap().unwrap();
            let dropped = line.split_once("WARN ").map(|(_, rest)| rest.split(' ').next().unwrap());
            accounted += dropped.map_or(1, |count| count.parse().unwrap());
        }
        assert_eq!(accounted, 5000);
    }
}
