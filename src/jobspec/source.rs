//! A file's text, with its encoding and line ends normalised.

use std::fs::File;
use std::io::{self, Read};
use std::ops::Range;
use std::path::Path;

use super::Diagnostic;
use crate::model::encoding::decode;
use crate::wire::job::Level;

/// The limit for a job file, a variable file, and each file that a job reads.
const MAX_FILE_BYTES: usize = 1 << 20;

#[derive(Clone, Debug)]
pub struct Source {
    pub name: String,
    /// With `\n` line ends and no byte-order mark.
    pub(super) text: String,
    /// The offset of each line end. They are kept because a file can have a diagnostic on every
    /// line.
    line_ends: Vec<usize>,
    pub(super) had_crlf: bool,
}

impl Source {
    /// Reads a file, or standard input if the path is `-`.
    pub fn read(path: &Path) -> Result<Self, Diagnostic> {
        let (name, bytes) = if path == Path::new("-") {
            ("<stdin>".to_owned(), read_limited(io::stdin()))
        } else {
            (path.display().to_string(), File::open(path).and_then(read_limited))
        };
        let bytes =
            bytes.map_err(|cause| error(&name, None, format!("cannot read it: {cause}")))?;
        Self::from_bytes(&name, &bytes)
    }

    pub fn from_bytes(name: &str, bytes: &[u8]) -> Result<Self, Diagnostic> {
        let text = decode(bytes).map_err(|good| {
            let message = "this is not UTF-8, or UTF-16 with a byte-order mark; save it as UTF-8";
            error(name, Some(1 + good.matches('\n').count()), message.to_owned())
        })?;
        let had_crlf = text.contains("\r\n");
        // Text that passed through two Windows tools ends its lines with "\r\r\n".
        let mut text = if text.contains('\n') {
            text.split('\n').map(|line| line.trim_end_matches('\r')).collect::<Vec<_>>().join("\n")
        } else {
            text.replace('\r', "\n")
        };
        if !text.ends_with('\n') {
            text.push('\n');
        }
        Ok(Self { name: name.to_owned(), line_ends: line_ends(&text), text, had_crlf })
    }

    pub(super) fn replacing(&self, part: Range<usize>, with: &str) -> Self {
        let mut text = self.text.clone();
        text.replace_range(part, with);
        Self { name: self.name.clone(), line_ends: line_ends(&text), text, ..*self }
    }

    /// Decided by content, not by file name: no HCL file starts with a brace or a bracket.
    pub(super) fn is_json(&self) -> bool {
        self.text.trim_start().starts_with(['{', '['])
    }

    pub(super) fn diagnostic(
        &self,
        level: Level,
        at: Option<usize>,
        message: String,
    ) -> Diagnostic {
        Diagnostic { level, file: self.name.clone(), line: at.map(|at| self.line_of(at)), message }
    }

    pub(super) fn line_of(&self, offset: usize) -> usize {
        1 + self.line_ends.partition_point(|&end| end < offset)
    }

    pub(super) fn error_on_line(&self, line: usize, message: String) -> Diagnostic {
        error(&self.name, Some(line.clamp(1, self.text.lines().count().max(1))), message)
    }
}

fn line_ends(text: &str) -> Vec<usize> {
    text.match_indices('\n').map(|(offset, _)| offset).collect()
}

/// Stops at the limit, so that an endless input is refused as quickly as a long one.
pub(super) fn read_limited(reader: impl Read) -> io::Result<Vec<u8>> {
    let mut bytes = Vec::new();
    reader.take(MAX_FILE_BYTES as u64 + 1).read_to_end(&mut bytes)?;
    if bytes.len() > MAX_FILE_BYTES {
        return Err(io::Error::other("it is larger than the limit of 1 MiB"));
    }
    Ok(bytes)
}

fn error(file: &str, line: Option<usize>, message: String) -> Diagnostic {
    Diagnostic { level: Level::Error, file: file.to_owned(), line, message }
}
