//! Copying from a named pipe.
//!
//! The task also inherits a reading end of its pipe, so a write never fails for lack of a reader. It
//! waits when the pipe is full, which bounds the backlog. The kernel moves bytes to the log and
//! takes them out of the pipe in one step, so there is no position to save.
//!
//! That step locks the task out of its pipe, which halves the speed of a flood. So a flood is copied
//! first and taken out afterwards, and a cursor on disk marks the write that is under way.

use std::fs::File;
use std::io::{self, Seek, Write};
use std::path::{Path, PathBuf};

use super::Flow;
use super::files::{End, LogFiles, read_at};
use crate::executor::crash_point;
use crate::os::{self, Pipe};

/// Less than this in one turn is a trickle.
const FAST: u64 = 4096;
/// At least this much in one write is a flood.
const FLOOD: u64 = 128 * 1024;

pub(super) struct Piped {
    pub pipe: Pipe,
    path: PathBuf,
    /// Open during a flood.
    cursor: Option<File>,
    /// The cursor that an earlier copier may have left has been dealt with.
    is_resumed: bool,
}

impl Piped {
    pub(super) fn new(pipe: Pipe, path: &Path) -> Self {
        let is_resumed = !path.with_extension("cursor").exists();
        Self { pipe, path: path.to_owned(), cursor: None, is_resumed }
    }

    pub(super) fn copy(&mut self, log: &mut LogFiles) -> io::Result<Flow> {
        let (pending, capacity) = (self.pipe.pending()?, self.pipe.capacity());
        if pending == 0 && self.is_resumed {
            // A flood may only have paused.
            if self.cursor.take().is_some() {
                return Ok(Flow::Fast);
            }
            self.pipe.shrink();
            return Ok(Flow::Idle);
        }
        if pending >= capacity / 4 {
            self.pipe.enlarge();
        }
        // The kernel cannot append in that one step, so the runs of a task take turns at their log.
        let task_folder = self.path.ancestors().nth(2).unwrap_or(&self.path);
        let Some(_lock) = Pipe::lock(task_folder)? else { return Ok(Flow::Locked) };
        if !self.is_resumed {
            // After any other error, at worst that write is in the log twice.
            if self.skip_copied(log).is_err_and(|error| os::is_shortage(&error))
                && pending < capacity / 4
            {
                return Ok(Flow::Failed);
            }
            self.is_resumed = true;
            let _ = os::remove_tree(&self.path.with_extension("cursor"));
        }
        if self.move_pending(log).is_err() {
            return self.drop_backlog(log);
        }
        Ok(match pending {
            _ if pending >= FLOOD.min(capacity / 2) => Flow::Behind,
            FAST.. => Flow::Fast,
            _ => Flow::Slow,
        })
    }

    fn move_pending(&mut self, log: &mut LogFiles) -> io::Result<()> {
        let mut left = self.pipe.pending()?;
        while left > 0 {
            let (end, fitting) = log.make_room(left, |bytes| self.pipe.peek(bytes))?;
            // At most half of the pipe is copied at once, so that the task can keep writing.
            let bytes = fitting.min(self.pipe.capacity() / 2);
            let moved = if bytes >= FLOOD && self.mark(Some((&end, bytes))).is_ok() {
                let copied =
                    self.pipe.copy_to(end.file, bytes, || crash_point("executor-copied-flood"));
                self.mark(None).and(copied)?
            } else {
                self.pipe.move_to(end.file, bytes)?
            };
            // Nothing moves if the task has read its own output.
            left -= if moved == 0 { left } else { moved };
            crash_point("executor-moved-output");
        }
        Ok(())
    }

    /// Saves where a write of so many bytes begins, or that none is under way.
    fn mark(&mut self, write: Option<(&End, u64)>) -> io::Result<()> {
        let create = || {
            os::create_file(&self.path.with_extension("cursor"), File::options().write(true), None)
        };
        let cursor = self.cursor.take().map_or_else(create, Ok)?;
        let cursor = self.cursor.insert(cursor);
        let (bytes, index, length) =
            write.map_or((0, 0, 0), |(end, bytes)| (bytes, end.index, end.length));
        cursor.rewind()?;
        cursor.write_all(format!("{bytes:20} {index:20} {length:20}\n").as_bytes())
    }

    /// Takes out of the pipe what the last copier had written when it was killed.
    fn skip_copied(&self, log: &mut LogFiles) -> io::Result<()> {
        let cursor = os::open_without_waiting(&self.path.with_extension("cursor"))?;
        let (Some([bytes, index, length]), end) = (super::read_cursor(&cursor)?, log.end()?) else {
            return Ok(());
        };
        let copied = read_at(end.file, length, bytes.min(self.pipe.capacity()))?;
        if index == end.index
            && !copied.is_empty()
            && self.pipe.peek(copied.len() as u64)? == copied
        {
            self.pipe.discard(copied.len() as u64)?;
        }
        Ok(())
    }

    /// A log that cannot be written must not stop the task. Some output is kept in case it soon can.
    fn drop_backlog(&self, log: &mut LogFiles) -> io::Result<Flow> {
        let pending = self.pipe.pending()?;
        if pending >= self.pipe.capacity() / 4 {
            log.note_dropped(self.pipe.discard(pending)?);
            return Ok(Flow::Fast);
        }
        Ok(Flow::Failed)
    }
}
