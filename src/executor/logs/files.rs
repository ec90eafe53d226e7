//! The numbered logs of one output: `<task>.stdout.0`, `<task>.stdout.1` and so on.
//!
//! The task can delete or replace any of them, and their folder. Another run of the task may write
//! to them too. So every write first checks that the open file is still the newest log.

use std::fs::{self, File};
use std::io::{self, Read, Seek, SeekFrom, Write};
use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};

use crate::executor::Logs;
use crate::os::{self, Access};

/// A line that is shorter than this is never split between two logs.
const LONGEST_LINE: u64 = 64 * 1024;
/// The line that says how much was dropped is shorter than this.
const LONGEST_NOTE: u64 = 100;
/// Replacing an idle log at once would fail the `rm -r` that is deleting its folder.
const REPLACE_AFTER: Duration = Duration::from_secs(1);

pub(super) struct LogFiles {
    logs: Logs,
    alloc_folder: PathBuf,
    stem: String,
    index: u64,
    open: Option<File>,
    missed_at: Option<Instant>,
    /// How many bytes of output have been dropped since the log last said so.
    dropped: u64,
}

/// The end of the newest log, where its file is positioned.
pub(super) struct End<'a> {
    pub file: &'a File,
    pub index: u64,
    pub length: u64,
}

impl LogFiles {
    pub(super) fn new(logs: &Logs, alloc_folder: &Path, stream: &str) -> Self {
        let (logs, alloc_folder) = (logs.clone(), alloc_folder.to_owned());
        let stem = format!("{}.{stream}.", logs.task);
        Self { logs, alloc_folder, stem, index: 0, open: None, missed_at: None, dropped: 0 }
    }

    /// The size of all the logs together when they are full.
    pub(super) fn limit(&self) -> u64 {
        self.logs.max_file_bytes.saturating_mul(self.logs.max_files.into())
    }

    pub(super) fn note_dropped(&mut self, bytes: u64) {
        self.dropped += bytes;
    }

    /// For when there is nothing to write. `false`: the log has gone, and a later call makes a new
    /// one.
    pub(super) fn keep_in_place(&mut self) -> io::Result<bool> {
        if self.open.is_some() && !self.is_in_place() {
            (self.open, self.missed_at) = (None, Some(Instant::now()));
        }
        if self.open.is_none() && self.missed_at.is_some_and(|at| at.elapsed() < REPLACE_AFTER) {
            return Ok(false);
        }
        if self.open.is_none() || self.dropped > 0 {
            self.end()?;
        }
        Ok(true)
    }

    /// Where the next output goes, and how many of the `pending` bytes go there. `peek` shows up to
    /// so many of them.
    pub(super) fn make_room(
        &mut self,
        pending: u64,
        peek: impl Fn(u64) -> io::Result<Vec<u8>>,
    ) -> io::Result<(End<'_>, u64)> {
        let size = self.logs.max_file_bytes.max(1);
        loop {
            let End { file, length, .. } = self.end()?;
            let room = size.saturating_sub(length);
            let fitting = match room.saturating_sub(LONGEST_LINE) {
                0 => whole_lines(&peek(room.min(pending))?, || {
                    Ok(length > 0 && ends_line(file, length)?)
                })?,
                plenty => plenty.min(pending),
            };
            if fitting > 0 || length == 0 {
                return Ok((self.position()?, fitting));
            }
            self.open_from(self.index + 1)?;
        }
    }

    pub(super) fn end(&mut self) -> io::Result<End<'_>> {
        if !self.is_in_place() {
            self.open_from(self.index)?;
        }
        if self.dropped > 0 {
            if self.position()?.length + LONGEST_NOTE > self.logs.max_file_bytes.max(LONGEST_NOTE) {
                self.open_from(self.index + 1)?;
            }
            let End { mut file, length, .. } = self.position()?;
            let gap = if ends_line(file, length)? { "" } else { "\n" };
            let note = "bytes of output were dropped, because the log could not take them";
            let written =
                file.write_all(format!("{gap}opsctl: {} {note}\n", self.dropped).as_bytes());
            written.inspect_err(|_| _ = file.set_len(length))?;
            self.dropped = 0;
        }
        self.position()
    }

    fn position(&self) -> io::Result<End<'_>> {
        let mut file = self.open.as_ref().ok_or(io::ErrorKind::NotFound)?;
        Ok(End { length: file.seek(SeekFrom::End(0))?, file, index: self.index })
    }

    fn name(&self, index: u64) -> String {
        format!("{}{index}", self.stem)
    }

    fn is_in_place(&self) -> bool {
        let path = |index| self.logs.folder.join(self.name(index));
        self.open.as_ref().is_some_and(|file| os::is_at(file, &path(self.index)))
            && path(self.index + 1).symlink_metadata().is_err()
    }

    /// Opens the newest log, or a new one if that is older than `index`, and deletes the oldest.
    fn open_from(&mut self, index: u64) -> io::Result<()> {
        self.open = None;
        let folder = self.open_folder()?;
        let mut found = Vec::new();
        for entry in fs::read_dir(folder.path())? {
            found.extend(self.index_of(&entry?));
        }
        let newest = found.iter().copied().fold(index, u64::max);
        let open = |index: u64| {
            let kept = u64::from(self.logs.max_files.max(1));
            for old in found.iter().filter(|old| index - **old >= kept) {
                let _ = fs::remove_file(folder.path().join(self.name(*old)));
            }
            os::open_shared(&folder.path().join(self.name(index))).map(|file| (index, Some(file)))
        };
        // The task may have put something else in the newest log's place.
        (self.index, self.open) = match open(newest) {
            Err(error) if os::is_shortage(&error) || !found.contains(&newest) => Err(error),
            opened => opened.or_else(|_| open(newest + 1)),
        }?;
        Ok(())
    }

    /// A number that is too large to count on from is no log's.
    fn index_of(&self, entry: &fs::DirEntry) -> Option<u64> {
        let index: i64 = entry.file_name().to_str()?.strip_prefix(&self.stem)?.parse().ok()?;
        index.try_into().ok()
    }

    fn open_folder(&self) -> io::Result<os::Folder> {
        let outside = || io::Error::other("the logs are outside the allocation's folder");
        let root = self.alloc_folder.parent().ok_or_else(outside)?;
        os::create_folder(root, Access::Traversable, None)?;
        let steps = self.logs.folder.strip_prefix(root).map_err(|_| outside())?;
        steps.iter().try_fold(os::Folder::open(root)?, |folder, name| {
            folder.enter(name, if name == "alloc" { Access::Shared } else { Access::Readable })
        })
    }
}

/// How much of `next`, which fits, to add to a log that is nearly full. 0: begin the next log.
fn whole_lines(next: &[u8], may_end_here: impl FnOnce() -> io::Result<bool>) -> io::Result<u64> {
    Ok(match next.iter().rposition(|&byte| byte == b'\n') {
        Some(newline) => newline + 1,
        None if may_end_here()? => 0,
        None => next.len(),
    } as u64)
}

/// Leaves the file positioned at `length`.
fn ends_line(mut file: &File, length: u64) -> io::Result<bool> {
    let Some(last) = length.checked_sub(1) else { return Ok(true) };
    let mut byte = [0];
    file.seek(SeekFrom::Start(last))?;
    file.read_exact(&mut byte)?;
    Ok(byte == *b"\n")
}

pub(super) fn read_at(mut file: &File, offset: u64, limit: u64) -> io::Result<Vec<u8>> {
    let mut bytes = Vec::new();
    file.seek(SeekFrom::Start(offset))?;
    file.take(limit).read_to_end(&mut bytes)?;
    Ok(bytes)
}
