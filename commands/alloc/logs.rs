use std::io::{self, Write};
use std::time::Duration;

use opsctl::client::Log;
use opsctl::model::text::printable_lines;
use serde_json::json;

use crate::commands::document::Document;
use crate::commands::{CommandResult, Context, Exit, Failure};

/// For `--tail` and `--json`, which hold what they print in memory.
const MAX_HELD_BYTES: usize = 16 << 20;
/// How long a log that is not being followed may stall.
const TIMEOUT: Duration = Duration::from_secs(60);

/// Print a task's output
///
/// Terminal escapes in it are shown as text, unless --raw is given. With --json and without
/// --follow, the document holds the last 16 MiB at most.
#[derive(clap::Args)]
pub(crate) struct Args {
    /// The start of its id, or its name on this node: JOB, JOB.GROUP or JOB.GROUP[INDEX]
    #[arg(value_name = "ALLOC")]
    allocation: String,

    /// Needed if the allocation has several main tasks
    #[arg(long)]
    task: Option<String>,

    /// Its stderr, instead of its stdout
    #[arg(long)]
    stderr: bool,

    /// Keep printing what it writes
    #[arg(long, short)]
    follow: bool,

    /// Start this many lines before the end
    #[arg(long, short = 'n', value_name = "LINES")]
    tail: Option<usize>,

    /// Print the bytes as they are
    #[arg(long)]
    raw: bool,
}

pub(super) async fn run(args: Args, context: &Context) -> CommandResult {
    let Args { allocation, task, stderr, follow, tail, raw } = args;
    let session = context.session().await?;
    let client = &session.client;
    let allocation = session.find_allocation(&allocation).await?;
    let task = allocation.choose_task(task.as_deref()).map_err(Failure::bad_input)?;
    let log = Log { allocation: &allocation.id, task: &task.name, stderr };

    if context.console.json && !follow {
        let bytes = client.log_tail(log, tail.unwrap_or(usize::MAX), MAX_HELD_BYTES).await?;
        let details = json!({
            "alloc_id": allocation.id,
            "task": task.name,
            "stream": if stderr { "stderr" } else { "stdout" },
            "text": String::from_utf8_lossy(&bytes),
        });
        return context.console.finish(Document::about(Some(&session), details), Ok(String::new()));
    }
    let mut printer = Printer { out: io::stdout().lock(), raw, held: Vec::new() };
    let mut last = None;
    if let Some(lines) = tail {
        let bytes = client.log_tail(log, lines, MAX_HELD_BYTES).await?;
        if !follow {
            return written(printer.write(&bytes).and_then(|()| printer.finish()));
        }
        last = Some(bytes.len());
    }
    let mut stream = client.log_stream(log, last, follow).await?;
    loop {
        let chunk = match follow {
            true => Ok(stream.chunk().await),
            false => tokio::time::timeout(TIMEOUT, stream.chunk()).await,
        };
        let outcome = match chunk {
            Ok(Ok(Some(bytes))) => printer.write(&bytes),
            Ok(Ok(None)) => return written(printer.finish()),
            Ok(Err(_)) | Err(_) => {
                let message = format!("the log from {} broke off", session.name());
                return Err(Failure::new(Exit::Blind, message, "check the agent, and try again"));
            }
        };
        if outcome.is_err() {
            return written(outcome);
        }
    }
}

/// A reader that has seen enough, such as `head`, is not a failure. A full disk is.
fn written(outcome: io::Result<()>) -> CommandResult {
    match outcome {
        Err(error) if error.kind() != io::ErrorKind::BrokenPipe => {
            let message = format!("cannot write the log: {error}");
            Err(Failure::failed(message, "check where stdout goes"))
        }
        _ => Ok(Exit::Ok),
    }
}

/// Prints chunks that may end anywhere, even within a character.
struct Printer<W> {
    out: W,
    raw: bool,
    /// The start of a character, or of a `\r\n`, whose rest may come with the next chunk.
    held: Vec<u8>,
}

impl<W: Write> Printer<W> {
    fn write(&mut self, chunk: &[u8]) -> io::Result<()> {
        if self.raw {
            return self.out.write_all(chunk).and_then(|()| self.out.flush());
        }
        self.held.extend(chunk);
        let broken = self.held.utf8_chunks().last().map_or(0, |last| last.invalid().len());
        let unfinished = broken.max(self.held.ends_with(b"\r").into());
        let rest = self.held.split_off(self.held.len() - unfinished);
        let outcome = self.finish();
        self.held = rest;
        outcome
    }

    fn finish(&mut self) -> io::Result<()> {
        let text = String::from_utf8_lossy(&self.held).replace("\r\n", "\n");
        self.out.write_all(printable_lines(&text).as_bytes()).and_then(|()| self.out.flush())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn escapes_are_shown_as_text_wherever_the_chunks_end() {
        let log = b"caf\xc3\xa9\r\n\x1b[2J\xc2\x9b\xff\r";
        for size in 1..log.len() {
            let mut printer = Printer { out: Vec::new(), raw: false, held: Vec::new() };
            log.chunks(size).for_each(|chunk| printer.write(chunk).unwrap());
            printer.finish().unwrap();
            let printed = String::from_utf8(printer.out).unwrap();
            assert_eq!(printed, "caf\u{e9}\n\\u{1b}[2J\\u{9b}\u{fffd}\\r");
        }
    }
}
