//! Keeps an adopted process's log pipes from breaking or filling up when its old logmon exits.
//!
//! The process shares its pipes with the copy that replaced it. Reading them while a logmon does
//! would take lines out of that copy's log, so the tap holds them open, and reads only what nobody
//! else will. Its own stdout and stderr are the files that the lines go to.

use std::fs::File;
use std::io::{self, Read, Write};
use std::time::{Duration, Instant};

use crate::model::{Identity, Output};
use crate::os::{self, Pinned, Tap};

const POLL_INTERVAL: Duration = Duration::from_millis(200);
/// How long to trust that a pipe has no other reader, while it has a name that others can open.
const TRUSTED_FOR: Duration = Duration::from_secs(1);
/// How much of each spool file is kept. The disk space of older output is freed.
const KEPT_BYTES: u64 = 16 * 1024 * 1024;

struct Stream {
    tap: Tap,
    spool: File,
    /// When it was last found to have no other reader.
    alone_at: Option<Instant>,
    is_alone_for_good: bool,
}

/// Returns when all of `processes` have ended.
pub fn run(processes: &[Identity]) -> io::Result<()> {
    let spools = os::own_outputs()?;
    let mut pinned = Vec::new();
    let mut streams: Vec<(Output, Stream)> = Vec::new();
    for identity in processes {
        let Some(mut process) = os::process(identity.pid)? else { continue };
        pinned.extend(Pinned::open(identity)?);
        os::describe(&mut process)?;
        for output in process.outputs.into_iter().filter(|it| it.path.contains("/alloc/logs/")) {
            let is_new = streams.iter().all(|(known, _)| known.path != output.path);
            if let Some(tap) = Tap::open(identity, output.descriptor).filter(|_| is_new) {
                let spool = spools[usize::from(output.path.contains(".stderr."))].try_clone()?;
                streams.push((
                    output,
                    Stream { tap, spool, alone_at: None, is_alone_for_good: false },
                ));
            }
        }
    }
    let mut streams: Vec<_> = streams.into_iter().map(|(_, stream)| stream).collect();
    while !os::wait_for_exits(&pinned, Duration::ZERO)? {
        let ours: Vec<_> = streams.iter().filter(|it| it.is_ours()).map(|it| &it.tap).collect();
        Tap::wait(&ours, POLL_INTERVAL);
        streams.iter_mut().for_each(Stream::serve);
    }
    streams.iter_mut().for_each(Stream::serve);
    Ok(())
}

impl Stream {
    fn is_ours(&self) -> bool {
        self.is_alone_for_good || self.alone_at.is_some_and(|at| at.elapsed() < TRUSTED_FOR)
    }

    fn serve(&mut self) {
        if !self.tap.has_data() {
            return;
        }
        if !self.is_ours() {
            let is_deleted = self.tap.is_deleted();
            if has_logmon(&self.tap).unwrap_or(true) {
                return;
            }
            (self.alone_at, self.is_alone_for_good) = (Some(Instant::now()), is_deleted);
        }
        let mut chunk = vec![0; 64 * 1024];
        let length = self.tap.pipe.read(&mut chunk).unwrap_or(0);
        // On a full disk the output is lost, but the process goes on.
        let _ = self.spool.write_all(&chunk[..length]);
        if let Some(old) =
            self.spool.metadata().ok().and_then(|it| it.len().checked_sub(KEPT_BYTES))
        {
            let _ = os::discard_range(&self.spool, old);
        }
    }
}

fn has_logmon(tap: &Tap) -> io::Result<bool> {
    // Only a logmon reads these pipes; the executor and the tasks write.
    for mut process in os::process_table()? {
        os::describe(&mut process)?;
        let is_logmon = process.command.get(1).is_some_and(|word| word == "logmon");
        if is_logmon && tap.is_open_in(process.pid()) {
            return Ok(true);
        }
    }
    Ok(false)
}
