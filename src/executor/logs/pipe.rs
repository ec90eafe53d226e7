//! Copying from a named pipe.
//!
//! The task also inherits a reading end of its pipe, so a write never fails for lack of a reader. It
//! waits when the pipe is full, which bounds the backlog. The kernel moves bytes to the log and
//! takes them out of the pipe in one step, so there is no position to save.

use std::io;
use std::path::Path;

use super::Flow;
use super::files::LogFiles;
use crate::executor::crash_point;
use crate::os::Pipe;

/// Less than this in one turn is a trickle.
const FAST: u64 = 4096;

pub(super) fn copy(pipe: &mut Pipe, path: &Path, log: &mut LogFiles) -> io::Result<Flow> {
    let (pending, capacity) = (pipe.pending()?, pipe.capacity());
    if pending == 0 {
        pipe.shrink();
        return Ok(Flow::Idle);
    }
    if pending >= capacity / 4 {
        pipe.enlarge();
    }
    // The kernel cannot append in that one step, so the runs of a task take turns at their log.
    let task_folder = path.ancestors().nth(2).unwrap_or(path);
    let Some(_lock) = Pipe::lock(task_folder)? else { return Ok(Flow::Locked) };
    if move_pending(pipe, log).is_err() {
        return drop_backlog(pipe, log);
    }
    Ok(match pending {
        _ if pending >= capacity / 2 => Flow::Behind,
        FAST.. => Flow::Fast,
        _ => Flow::Slow,
    })
}

fn move_pending(pipe: &Pipe, log: &mut LogFiles) -> io::Result<()> {
    let mut left = pipe.pending()?;
    while left > 0 {
        let (end, fitting) = log.make_room(left, |bytes| pipe.peek(bytes))?;
        left -= match pipe.move_to(end.file, fitting)? {
            // The task has read its own output.
            0 => left,
            moved => moved,
        };
        crash_point("executor-moved-output");
    }
    Ok(())
}

/// A log that cannot be written must not stop the task. Some output is kept in case it soon can.
fn drop_backlog(pipe: &Pipe, log: &mut LogFiles) -> io::Result<Flow> {
    let pending = pipe.pending()?;
    if pending >= pipe.capacity() / 4 {
        log.note_dropped(pipe.discard(pending)?);
        return Ok(Flow::Fast);
    }
    Ok(Flow::Failed)
}
