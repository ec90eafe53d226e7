//! Keeps an adopted process's log pipes from breaking or filling up when its old logmon exits.
//!
//! The process shares its pipes with the copy that replaced it. Reading them while a logmon does
//! would take lines out of that copy's log, so the tap holds them open, and reads only what nobody
//! else will. Its own stdout and stderr are the files that the lines go to.

use std::collections::HashSet;
use std::fs::{self, File};
use std::io::{self, Read, Write};
use std::os::fd::AsFd;
use std::os::unix::fs::{FileTypeExt, MetadataExt, OpenOptionsExt};
use std::time::{Duration, Instant};

use rustix::stdio::{stderr, stdout};

use super::wait::poll;
use crate::model::Identity;
use crate::os::{self, Pinned};

const POLL_INTERVAL: Duration = Duration::from_millis(200);
/// How long to trust that a pipe has no other reader, while it has a name that others can open.
const TRUSTED_FOR: Duration = Duration::from_secs(1);
/// How much of each spool file is kept. The disk space of older output is freed.
const KEPT_BYTES: u64 = 16 * 1024 * 1024;

struct Stream {
    /// The reading end. While it is open, the writer gets no SIGPIPE.
    pipe: File,
    spool: File,
    /// When it was last found to have no other reader.
    alone_at: Option<Instant>,
    /// The pipe has been deleted too, so it can get no new reader.
    is_alone_for_good: bool,
}

/// Returns when all of `processes` have ended.
pub fn run_tap(processes: &[Identity]) -> io::Result<()> {
    let mut pinned = Vec::new();
    let (mut streams, mut paths) = (Vec::new(), HashSet::new());
    for identity in processes {
        let Some(mut process) = os::process(identity.pid)? else { continue };
        pinned.extend(Pinned::open(identity)?);
        os::describe(&mut process)?;
        for output in process.outputs.into_iter().filter(|it| it.path.contains("/alloc/logs/")) {
            if let Some(pipe) = open_pipe(identity, output.descriptor)
                && paths.insert(output.path.clone())
            {
                let spool = if output.path.contains(".stderr.") { stderr() } else { stdout() };
                let spool = spool.try_clone_to_owned()?.into();
                streams.push(Stream { pipe, spool, alone_at: None, is_alone_for_good: false });
            }
        }
    }

    while !os::wait_for_exits(&pinned, Duration::ZERO)? {
        let ours: Vec<_> = streams.iter().filter(|it| it.is_ours()).collect();
        let is_ready = poll(ours.iter().map(|it| it.pipe.as_fd()), Some(POLL_INTERVAL)) == Ok(true);
        // A pipe with no writer left is always ready, so sleep to avoid a busy loop.
        if is_ready && !ours.iter().any(|it| it.has_data()) {
            std::thread::sleep(POLL_INTERVAL);
        }
        streams.iter_mut().for_each(Stream::serve);
    }
    streams.iter_mut().for_each(Stream::serve);
    Ok(())
}

/// `None`: that descriptor is not a pipe, or the process is gone.
fn open_pipe(process: &Identity, descriptor: u8) -> Option<File> {
    let path = format!("/proc/{}/fd/{descriptor}", process.pid);
    fs::metadata(&path).ok().filter(|found| found.file_type().is_fifo())?;
    let pipe = File::options().read(true).custom_flags(libc::O_NONBLOCK).open(&path).ok()?;
    Pinned::open(process).ok()?.map(|_| pipe)
}

impl Stream {
    fn has_data(&self) -> bool {
        rustix::io::ioctl_fionread(&self.pipe).is_ok_and(|bytes| bytes > 0)
    }

    fn is_ours(&self) -> bool {
        self.is_alone_for_good || self.alone_at.is_some_and(|at| at.elapsed() < TRUSTED_FOR)
    }

    fn serve(&mut self) {
        if !self.has_data() {
            return;
        }
        if !self.is_ours() {
            let is_deleted = self.pipe.metadata().is_ok_and(|pipe| pipe.nlink() == 0);
            if has_logmon(&self.pipe).unwrap_or(true) {
                return;
            }
            (self.alone_at, self.is_alone_for_good) = (Some(Instant::now()), is_deleted);
        }
        let mut chunk = vec![0; 64 * 1024];
        let length = self.pipe.read(&mut chunk).unwrap_or(0);
        // On a full disk the output is lost, but the process goes on.
        let _ = self.spool.write_all(&chunk[..length]);
        if let Some(old) =
            self.spool.metadata().ok().and_then(|it| it.len().checked_sub(KEPT_BYTES))
        {
            let _ = os::discard_range(&self.spool, old);
        }
    }
}

/// Only a logmon reads these pipes; the executor and the tasks write.
fn has_logmon(pipe: &File) -> io::Result<bool> {
    let pipe = pipe.metadata()?;
    for mut process in os::process_table()? {
        os::describe(&mut process)?;
        if process.subcommand() == Some("logmon") {
            let descriptors =
                fs::read_dir(format!("/proc/{}/fd", process.pid())).into_iter().flatten();
            let mut files = descriptors.filter_map(|entry| fs::metadata(entry.ok()?.path()).ok());
            if files.any(|file| (file.dev(), file.ino()) == (pipe.dev(), pipe.ino())) {
                return Ok(true);
            }
        }
    }
    Ok(false)
}
