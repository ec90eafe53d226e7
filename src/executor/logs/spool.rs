//! Copying from a plain file to which the task appends.
//!
//! What has been copied is freed. A cursor on disk lets the next copier go on from the same byte.

use std::fs::File;
use std::io::{self, Seek, Write};
use std::path::Path;

use super::Flow;
use super::files::{End, LogFiles, read_at};
use crate::os;

const CHUNK: u64 = 64 * 1024;
/// How many chunks are copied before the copier does anything else.
const CHUNKS_PER_TURN: usize = 64;

pub(super) struct Spool {
    file: File,
    cursor: File,
    /// How much of the spool has been copied.
    offset: u64,
    /// The number and the length that the log had then.
    log_end: Option<(u64, u64)>,
    /// The copied part of the spool has been freed, and reads as zeros.
    discarded: bool,
}

impl Spool {
    pub(super) fn resume(file: File, path: &Path) -> io::Result<Self> {
        let path = path.with_extension("cursor");
        let cursor = os::create_file(&path, File::options().read(true).write(true), None)?;
        let saved = super::read_cursor(&cursor)?;
        let (offset, log_end) =
            saved.map_or((0, None), |[offset, index, length]| (offset, Some((index, length))));
        let mut spool = Self { file, cursor, offset, log_end, discarded: false };
        spool.free_copied()?;
        Ok(spool)
    }

    pub(super) fn copy(&mut self, log: &mut LogFiles) -> io::Result<Flow> {
        if self.was_truncated()? {
            self.offset = 0;
            self.save()?;
        }
        // Nothing slows the task down, so a backlog that the logs could not hold is dropped.
        let backlog = self.file.metadata()?.len().saturating_sub(self.offset);
        if let excess @ 1.. = backlog.saturating_sub(log.limit()) {
            log.note_dropped(excess);
            self.offset += excess;
            self.save()?;
        }
        if backlog == 0 {
            return Ok(Flow::Idle);
        }
        self.skip_uncounted(&log.end()?)?;
        for _ in 0..CHUNKS_PER_TURN {
            if !self.copy_chunk(log)? {
                return Ok(Flow::Slow);
            }
        }
        Ok(Flow::Behind)
    }

    /// The last write may have been cut short, or its copier killed before it moved the cursor.
    fn skip_uncounted(&mut self, end: &End) -> io::Result<()> {
        let counted =
            self.log_end.filter(|&(index, length)| index == end.index && length < end.length);
        let Some((_, length)) = counted else { return Ok(()) };
        let copied = read_at(end.file, length, CHUNK)?;
        if read_at(&self.file, self.offset, copied.len() as u64)? == copied {
            self.offset += copied.len() as u64;
        }
        self.log_end = Some((end.index, end.length));
        self.save()
    }

    /// `false`: there was nothing to copy.
    fn copy_chunk(&mut self, log: &mut LogFiles) -> io::Result<bool> {
        let chunk = read_at(&self.file, self.offset, CHUNK)?;
        if chunk.is_empty() {
            return Ok(false);
        }
        let peek = |bytes| Ok(chunk[..bytes as usize].to_vec());
        let (End { mut file, index, length }, fitting) = log.make_room(chunk.len() as u64, peek)?;
        if self.log_end.replace((index, length)) != self.log_end {
            self.save()?;
        }
        file.write_all(&chunk[..fitting as usize])?;
        (self.offset, self.log_end) = (self.offset + fitting, Some((index, length + fitting)));
        self.save().map(|()| true)
    }

    /// A shell's `> /dev/stdout` opens the file anew and empties it.
    fn was_truncated(&self) -> io::Result<bool> {
        let Some(last) = self.offset.checked_sub(1) else { return Ok(false) };
        Ok(read_at(&self.file, last, 1)?.first().is_none_or(|&byte| self.discarded && byte != 0))
    }

    /// Saves the cursor, and only then frees what lies before it.
    fn save(&mut self) -> io::Result<()> {
        let (offset, (index, length)) = (self.offset, self.log_end.unwrap_or((0, u64::MAX)));
        self.cursor.rewind()?;
        self.cursor.write_all(format!("{offset:20} {index:20} {length:20}\n").as_bytes())?;
        self.free_copied()
    }

    fn free_copied(&mut self) -> io::Result<()> {
        let is_intact = (1..=self.file.metadata()?.len()).contains(&self.offset);
        self.discarded = is_intact && os::discard_range(&self.file, self.offset).is_ok();
        Ok(())
    }
}
