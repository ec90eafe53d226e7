//! Running another program that may hang.

use std::io::{self, Read, Write};
use std::process::{Command, Stdio};
use std::sync::mpsc;
use std::time::Duration;

use super::{Pinned, spawn_or_run, trees};
use crate::model::Signal;
use crate::model::text::shorten;

const OUTPUT_LIMIT: u64 = 16 << 20;
/// A process that it has left in the background can keep its output open for ever.
const LAST_OUTPUT_WITHIN: Duration = Duration::from_millis(200);

/// Returns what it printed on both streams. After `limit` it is killed, with its descendants.
pub(crate) fn run_with_limit(
    mut command: Command,
    input: Vec<u8>,
    limit: Duration,
) -> io::Result<Vec<u8>> {
    let (reader, writer) = io::pipe()?;
    let mut child =
        command.stdin(Stdio::piped()).stdout(writer.try_clone()?).stderr(writer).spawn()?;
    // The command holds the pipe's other end.
    drop(command);
    let (stdin, (sender, printed)) = (child.stdin.take(), mpsc::channel());
    // A program need not read its input.
    spawn_or_run(move || drop(stdin.map(|mut it| it.write_all(&input))));
    spawn_or_run(move || {
        let mut output = Vec::new();
        let _ = reader.take(OUTPUT_LIMIT).read_to_end(&mut output);
        let _ = sender.send(output);
    });
    let ended = wait_or_kill(child.id(), limit);
    if !matches!(ended, Ok(true)) {
        let _ = child.kill();
        spawn_or_run(move || drop(child.wait()));
        let late = format!("it was killed, because it had not ended after {limit:?}");
        return Err(ended.err().unwrap_or(io::Error::new(io::ErrorKind::TimedOut, late)));
    }
    let (status, output) =
        (child.wait()?, printed.recv_timeout(LAST_OUTPUT_WITHIN).unwrap_or_default());
    if status.success() {
        return Ok(output);
    }
    let said = String::from_utf8_lossy(&output);
    let last = said.trim().lines().last().map(|line| format!(", and said: {}", shorten(line, 200)));
    Err(io::Error::other(format!("it ended with {status}{}", last.unwrap_or_default())))
}

/// Returns whether the child has ended by itself.
fn wait_or_kill(child: u32, limit: Duration) -> io::Result<bool> {
    let child = Pinned::open_own(child)?;
    if child.wait(limit)? {
        return Ok(true);
    }
    for member in trees(&[child.identity()])? {
        Pinned::open(&member)?.map(|it| it.signal(Signal::Kill)).transpose()?;
    }
    Ok(false)
}
