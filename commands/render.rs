//! `opsctl render`, which only the embedded agent runs.

use std::io::{self, BufWriter, Write};

use opsctl::os::limit_memory;
use opsctl::template::render;

use super::{CommandResult, Exit, Failure};

const MEMORY_BYTES: u64 = 512 << 20;

/// Renders the template on standard input.
pub(super) fn run() -> CommandResult {
    limit_memory(MEMORY_BYTES);
    let answer = || {
        let output = render(serde_json::from_reader(io::stdin().lock())?);
        let mut stdout = BufWriter::new(io::stdout().lock());
        serde_json::to_writer(&mut stdout, &output)?;
        stdout.flush()
    };
    let failed = |error: io::Error| {
        Failure::failed(
            format!("cannot render: {}", error.kind()),
            "only the agent runs this command",
        )
    };
    answer().map(|()| Exit::Ok).map_err(failed)
}
