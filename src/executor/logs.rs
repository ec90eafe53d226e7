//! Turns a task's output into rotated logs.
//!
//! The task appends to a plain file, which needs no reader and so survives every supervisor. The
//! executor copies from it and frees what it has copied. A cursor on disk lets the next executor go
//! on from the same byte.

use std::fs::{self, File};
use std::io::{self, Read, Seek, SeekFrom, Write};
use std::path::PathBuf;

use super::{Logs, RunFolder, Spec, crash_point};
use crate::os;

const STREAMS: [&str; 2] = ["stdout", "stderr"];
const CHUNK: u64 = 64 * 1024;
/// How many chunks are copied before the executor does anything else.
const CHUNKS_PER_TURN: usize = 64;

/// The files that become the task's standard output and standard error.
pub(super) fn outputs(folder: &RunFolder, spec: &Spec) -> io::Result<[Option<File>; 2]> {
    // The task owns them, or it could not open /dev/stdout.
    let owner = spec.launch.account.as_ref();
    let [stdout, stderr] = STREAMS.map(|name| {
        let open =
            || os::create_file(&folder.path().join(name), File::options().append(true), owner);
        spec.logs.is_some().then(open).transpose()
    });
    Ok([stdout?, stderr?])
}

pub(super) fn open(folder: &RunFolder, spec: &Spec) -> Vec<Stream> {
    let streams = |logs| STREAMS.map(|name| Stream::new(folder, Logs::clone(logs), name));
    spec.logs.iter().flat_map(streams).collect()
}

/// How a turn of copying ended, the most urgent first.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Flow {
    Behind,
    CaughtUp,
    Failed,
}

pub(super) struct Stream {
    source: PathBuf,
    logs: Logs,
    name: &'static str,
    /// `None` at first and after a failure; the cursor on disk then says where to continue.
    copier: Option<Copier>,
}

impl Stream {
    fn new(folder: &RunFolder, logs: Logs, name: &'static str) -> Self {
        let mut stream = Self { source: folder.path().join(name), logs, name, copier: None };
        // This creates the log files even if the task writes nothing.
        stream.copy();
        stream
    }

    /// Copies for one turn. `None`: there was nothing.
    pub(super) fn copy(&mut self) -> Option<Flow> {
        self.try_copy().unwrap_or(Some(Flow::Failed))
    }

    pub(super) fn flush(&mut self) {
        while self.copy() == Some(Flow::Behind) {}
    }

    fn try_copy(&mut self) -> io::Result<Option<Flow>> {
        let mut copier = self.copier.take().map_or_else(|| Copier::resume(self), Ok)?;
        let mut chunks = 0;
        while chunks < CHUNKS_PER_TURN && copier.copy_chunk(self)? {
            chunks += 1;
        }
        self.copier = Some(copier);
        Ok(match chunks {
            0 => None,
            CHUNKS_PER_TURN => Some(Flow::Behind),
            _ => Some(Flow::CaughtUp),
        })
    }

    fn log_path(&self, index: u64) -> PathBuf {
        self.logs.folder.join(format!("{}.{}.{index}", self.logs.task, self.name))
    }

    /// The number of the log that an earlier run of the task wrote last.
    fn newest_index(&self) -> io::Result<u64> {
        let prefix = format!("{}.{}.", self.logs.task, self.name);
        let index =
            |entry: fs::DirEntry| entry.file_name().to_str()?.strip_prefix(&prefix)?.parse().ok();
        let entries: Vec<_> = fs::read_dir(&self.logs.folder)?.collect::<io::Result<_>>()?;
        Ok(entries.into_iter().filter_map(index).max().unwrap_or(0))
    }
}

struct Copier {
    source: File,
    cursor: File,
    log: File,
    /// How much of the source has been copied.
    offset: u64,
    index: u64,
    /// The copied part of the source has been freed, and reads as zeros.
    discarded: bool,
}

impl Copier {
    fn resume(stream: &Stream) -> io::Result<Self> {
        let open = |path: &_| os::create_file(path, File::options().read(true).write(true), None);
        let (source, cursor) =
            (open(&stream.source)?, open(&stream.source.with_extension("cursor"))?);
        let mut bytes = Vec::new();
        (&cursor).read_to_end(&mut bytes)?;
        let text = String::from_utf8_lossy(&bytes);
        let saved: Vec<u64> = text.split_whitespace().filter_map(|n| n.parse().ok()).collect();
        let (offset, index, length) = match saved[..] {
            [offset, index, length] => (offset, index, length),
            _ => (0, stream.newest_index()?, u64::MAX),
        };
        let log = os::open_shared(&stream.log_path(index))?;
        let mut copier = Self { source, cursor, log, offset, index, discarded: false };

        // The last executor may have died between copying a chunk and moving the cursor.
        let copied = read_at(&copier.log, length.min(copier.log.metadata()?.len()), CHUNK)?;
        if read_at(&copier.source, offset, copied.len() as u64)? == copied {
            copier.offset += copied.len() as u64;
        }
        copier.advance()?;
        Ok(copier)
    }

    /// `false`: there was nothing to copy.
    fn copy_chunk(&mut self, stream: &Stream) -> io::Result<bool> {
        if self.was_truncated()? {
            self.offset = 0;
            self.advance()?;
        }
        let mut chunk = read_at(&self.source, self.offset, CHUNK)?;
        if chunk.is_empty() {
            return Ok(false);
        }
        let length = self.log.metadata()?.len();
        let room = stream.logs.max_file_bytes.saturating_sub(length) as usize;
        if chunk.len() > room {
            // End the file with a whole line, unless one line is longer than a file.
            match chunk[..room].iter().rposition(|&byte| byte == b'\n') {
                Some(newline) => chunk.truncate(newline + 1),
                None if length == 0 => chunk.truncate(room.max(1)),
                None => return self.rotate(stream).map(|()| true),
            }
        }
        self.log.write_all(&chunk)?;
        crash_point("executor-copied-output");
        self.offset += chunk.len() as u64;
        self.advance().map(|()| true)
    }

    /// A shell's `> /dev/stdout` opens the file anew and empties it.
    fn was_truncated(&self) -> io::Result<bool> {
        let Some(last) = self.offset.checked_sub(1) else { return Ok(false) };
        Ok(read_at(&self.source, last, 1)?.first().is_none_or(|&byte| self.discarded && byte != 0))
    }

    fn rotate(&mut self, stream: &Stream) -> io::Result<()> {
        self.index += 1;
        if let Some(oldest) = self.index.checked_sub(stream.logs.max_files.max(1).into()) {
            let _ = fs::remove_file(stream.log_path(oldest));
        }
        self.log = os::open_shared(&stream.log_path(self.index))?;
        self.advance()
    }

    /// Saves the cursor, and only then frees what lies before it.
    fn advance(&mut self) -> io::Result<()> {
        let (offset, index, length) = (self.offset, self.index, self.log.metadata()?.len());
        self.cursor.rewind()?;
        self.cursor.write_all(format!("{offset:20} {index:20} {length:20}\n").as_bytes())?;
        crash_point("executor-moved-cursor");
        let intact = (1..=self.source.metadata()?.len()).contains(&offset);
        self.discarded = intact && os::discard_range(&self.source, offset).is_ok();
        Ok(())
    }
}

fn read_at(mut file: &File, offset: u64, limit: u64) -> io::Result<Vec<u8>> {
    let mut bytes = Vec::new();
    file.seek(SeekFrom::Start(offset))?;
    file.take(limit).read_to_end(&mut bytes)?;
    Ok(bytes)
}

#[cfg(test)]
mod tests {
    use super::*;

    struct Bench(tempfile::TempDir);

    impl Bench {
        fn new() -> Self {
            Self(tempfile::tempdir().unwrap())
        }

        fn stream(&self) -> Stream {
            let folder = self.0.path().to_owned();
            let logs =
                Logs { folder: folder.clone(), task: "t".into(), max_files: 2, max_file_bytes: 10 };
            Stream::new(&RunFolder(folder), logs, "stdout")
        }

        fn append(&self, name: &str, text: &str) {
            let mut file = File::options().append(true).open(self.0.path().join(name)).unwrap();
            file.write_all(text.as_bytes()).unwrap();
        }

        fn log(&self, index: u32) -> Option<String> {
            fs::read_to_string(self.0.path().join(format!("t.stdout.{index}"))).ok()
        }
    }

    #[test]
    fn logs_rotate_between_lines_and_the_oldest_go() {
        let bench = Bench::new();
        let mut stream = bench.stream();
        bench.append("stdout", "one\ntwo\nthree\nfour\na very long line\n");
        stream.flush();
        let logs = [1, 2, 3, 4].map(|index| bench.log(index));
        assert_eq!(logs, [None, None, Some("a very lon".into()), Some("g line\n".into())]);
    }

    #[test]
    fn a_chunk_that_was_copied_but_not_counted_is_not_copied_again() {
        let bench = Bench::new();
        drop(bench.stream());
        bench.append("stdout", "one\ntwo\n");
        bench.append("t.stdout.0", "one\n");
        bench.stream().flush();
        assert_eq!(bench.log(0).unwrap(), "one\ntwo\n");
    }

    #[test]
    #[cfg_attr(windows, ignore = "it takes sparse files, which Wine lacks")]
    fn output_goes_on_after_the_task_empties_the_file() {
        let bench = Bench::new();
        let mut stream = bench.stream();
        for text in ["aa\n", "aa\n", "b\n"] {
            fs::write(bench.0.path().join("stdout"), text).unwrap();
            stream.flush();
        }
        assert_eq!(bench.log(0).unwrap(), "aa\naa\nb\n");
    }
}
