//! Turns a task's output into rotated logs.
//!
//! The task writes to two files in its run's folder. On Linux they are named pipes. On Windows, and
//! for runs that release 0.1.0 began, they are spools. The run's executor copies from them, and the
//! agent does so while there is none. Either can be killed at any moment without losing a byte.

mod files;
mod pipe;
mod spool;
#[cfg(test)]
mod tests;

use std::fs::File;
use std::io;
use std::path::PathBuf;
use std::time::{Duration, Instant};

use self::files::LogFiles;
use self::pipe::Piped;
use self::spool::Spool;
use super::{RunFolder, Spec};
use crate::model::Identity;
use crate::os::{self, Pipe};

const STREAMS: [&str; 2] = ["stdout", "stderr"];
/// A process that has escaped its run, and keeps writing, delays the run's end by no more than this.
const FLUSH_WITHIN: Duration = Duration::from_secs(10);

/// Creates and opens the files that become the task's standard output and standard error.
pub(crate) fn create_outputs(folder: &RunFolder, spec: &Spec) -> io::Result<[Option<File>; 2]> {
    // The task owns them, or it could not open /dev/stdout.
    let create = |name| os::create_output(&folder.path().join(name), spec.launch.account.as_ref());
    let [stdout, stderr] =
        STREAMS.map(|name| spec.logs.is_some().then(|| create(name)).transpose());
    Ok([stdout?, stderr?])
}

pub(super) fn has_outputs(folder: &RunFolder) -> bool {
    STREAMS.iter().all(|name| folder.path().join(name).exists())
}

/// Those outputs of a run that are pipes. A pipe keeps what it holds only while somebody has it open.
pub(crate) fn open_pipes(folder: &RunFolder, holders: &[Identity]) -> Vec<Pipe> {
    let open = |name| Pipe::of(os::open_output(&folder.path().join(name), holders).ok()?).ok();
    STREAMS.into_iter().filter_map(open).collect()
}

/// What a turn of copying found, the most urgent first.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Flow {
    /// More is waiting, or the task was close to having to wait.
    Behind,
    /// Another run of the task is writing to the log.
    Locked,
    Fast,
    Slow,
    /// The log cannot be written just now.
    Failed,
    Idle,
}

impl Flow {
    /// The time until the next turn, which lets small writes add up. `None`: until there is output.
    pub(crate) fn pause(self) -> Option<Duration> {
        match self {
            Self::Behind => Some(Duration::ZERO),
            Self::Locked | Self::Fast => Some(Duration::from_millis(1)),
            Self::Slow => Some(Duration::from_millis(10)),
            Self::Failed => Some(Duration::from_millis(50)),
            Self::Idle => None,
        }
    }
}

/// Copies both outputs of a run.
pub(crate) struct LogCopier {
    streams: Vec<Stream>,
    /// The processes through which an output can be opened if its name has been deleted.
    holders: Vec<Identity>,
}

impl LogCopier {
    pub(crate) fn new(folder: &RunFolder, spec: &Spec, holders: Vec<Identity>) -> Self {
        let stream = |logs, name| Stream {
            path: folder.path().join(name),
            source: None,
            log: LogFiles::new(logs, &spec.alloc_folder, name),
        };
        let streams = spec.logs.iter().flat_map(|logs| STREAMS.map(|name| stream(logs, name)));
        Self { streams: streams.collect(), holders }
    }

    /// Copies for one turn. It also creates the logs, even if the task writes nothing.
    pub(crate) fn copy(&mut self) -> Flow {
        let flows = self.streams.iter_mut().map(|stream| stream.copy(&self.holders));
        flows.map(|flow| flow.unwrap_or(Flow::Failed)).min().unwrap_or(Flow::Idle)
    }

    /// Copies the last output of a run that has ended.
    pub(crate) fn flush(&mut self) {
        let start = Instant::now();
        while let flow @ (Flow::Behind | Flow::Locked) = self.copy()
            && start.elapsed() < FLUSH_WITHIN
        {
            std::thread::sleep(flow.pause().unwrap_or_default());
        }
    }

    pub(super) fn pipes(&self) -> impl Iterator<Item = &Pipe> {
        self.streams.iter().filter_map(|stream| match &stream.source {
            Some(Source::Pipe(piped)) => Some(&piped.pipe),
            _ => None,
        })
    }

    pub(super) fn has_spools(&self) -> bool {
        self.pipes().count() < self.streams.len()
    }
}

struct Stream {
    path: PathBuf,
    /// `None` until it has been opened.
    source: Option<Source>,
    log: LogFiles,
}

enum Source {
    Pipe(Piped),
    Spool(Spool),
}

impl Stream {
    fn copy(&mut self, holders: &[Identity]) -> io::Result<Flow> {
        let source = match &mut self.source {
            Some(source) => source,
            None => self.source.insert(match Pipe::of(os::open_output(&self.path, holders)?) {
                Ok(pipe) => Source::Pipe(Piped::new(pipe, &self.path)),
                Err(file) => Source::Spool(Spool::resume(file, &self.path)?),
            }),
        };
        let flow = match source {
            Source::Pipe(piped) => piped.copy(&mut self.log)?,
            Source::Spool(spool) => spool.copy(&mut self.log)?,
        };
        Ok(if flow == Flow::Idle && !self.log.keep_in_place()? { Flow::Failed } else { flow })
    }
}

/// The three numbers of a cursor. `None`: it is new or damaged.
fn read_cursor(cursor: &File) -> io::Result<Option<[u64; 3]>> {
    let text = String::from_utf8_lossy(&files::read_at(cursor, 0, 1024)?).into_owned();
    let numbers: Vec<u64> = text.split_whitespace().filter_map(|it| it.parse().ok()).collect();
    Ok(numbers.try_into().ok())
}
