//! Printing logs from chunks that may end anywhere, even within a character.

use std::io::{self, Write};

use opsctl::model::text::{printable, printable_lines};

/// No more of an unfinished line is held back.
const MAX_HELD_LINE: usize = 64 << 10;

/// Prints one log as it is, or several with a label before each line.
pub(super) struct Printer<W> {
    out: W,
    raw: bool,
    logs: Vec<Pending>,
    /// The log whose unfinished line was printed last.
    open: Option<usize>,
}

#[derive(Default)]
struct Pending {
    prefix: String,
    /// The start of a character, or of a `\r\n`, whose rest may come with the next chunk.
    undecoded: Vec<u8>,
    /// Ready to print, but the rest of its line has not come yet.
    line: Vec<u8>,
}

impl<W: Write> Printer<W> {
    /// The other methods take an index into `labels`.
    pub(super) fn new(out: W, labels: &[&str], raw: bool) -> Self {
        let labels: Vec<_> = labels.iter().map(|label| printable(label)).collect();
        let width = labels.iter().map(|label| label.chars().count()).max().unwrap_or(0);
        let pending =
            |label| Pending { prefix: format!("{label:width$} | "), ..Pending::default() };
        Self { out, raw, logs: labels.iter().map(pending).collect(), open: None }
    }

    pub(super) fn write(&mut self, index: usize, chunk: &[u8]) -> io::Result<()> {
        let is_alone = self.logs.len() == 1;
        let log = &mut self.logs[index];
        if self.raw {
            log.line.extend(chunk);
        } else {
            log.undecoded.extend(chunk);
            let broken = log.undecoded.utf8_chunks().last().map_or(0, |last| last.invalid().len());
            log.decode_all_but(broken.max(log.undecoded.ends_with(b"\r").into()));
        }
        let whole = log.line.iter().rposition(|&byte| byte == b'\n').map_or(0, |at| at + 1);
        let is_held = !is_alone && log.line.len() - whole <= MAX_HELD_LINE;
        let length = if is_held { whole } else { log.line.len() };
        self.print(index, length)
    }

    /// Prints the unfinished line of a log that has gone quiet.
    pub(super) fn flush(&mut self, index: usize) -> io::Result<()> {
        self.print(index, self.logs[index].line.len())
    }

    pub(super) fn finish(&mut self, index: usize) -> io::Result<()> {
        self.logs[index].decode_all_but(0);
        self.flush(index)?;
        if self.open == Some(index) {
            self.open = None;
            self.out.write_all(b"\n")?;
        }
        self.out.flush()
    }

    fn print(&mut self, index: usize, length: usize) -> io::Result<()> {
        let mut ready: Vec<u8> = self.logs[index].line.drain(..length).collect();
        if self.logs.len() > 1 {
            ready = self.labelled(index, &ready);
        }
        self.out.write_all(&ready).and_then(|()| self.out.flush())
    }

    /// Another log's unfinished line is ended first. Its rest gets a line of its own.
    fn labelled(&mut self, index: usize, text: &[u8]) -> Vec<u8> {
        let mut labelled = Vec::new();
        for line in text.split_inclusive(|&byte| byte == b'\n') {
            if self.open != Some(index) {
                labelled.extend(self.open.map(|_| b'\n'));
                labelled.extend(self.logs[index].prefix.as_bytes());
            }
            labelled.extend(line);
            self.open = (!line.ends_with(b"\n")).then_some(index);
        }
        labelled
    }
}

impl Pending {
    fn decode_all_but(&mut self, kept: usize) {
        let rest = self.undecoded.split_off(self.undecoded.len() - kept);
        let text = String::from_utf8_lossy(&self.undecoded).replace("\r\n", "\n");
        self.line.extend(printable_lines(&text).as_bytes());
        self.undecoded = rest;
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const LOG: &[u8] = b"caf\xc3\xa9\r\n\x1b[2J\xc2\x9b\xff\r";

    /// Each log gets [`LOG`], in turns of `size` bytes.
    fn printed(labels: &[&str], raw: bool, size: usize) -> Vec<u8> {
        let mut printer = Printer::new(Vec::new(), labels, raw);
        for chunk in LOG.chunks(size) {
            (0..labels.len()).for_each(|index| printer.write(index, chunk).unwrap());
        }
        (0..labels.len()).for_each(|index| printer.finish(index).unwrap());
        printer.out
    }

    #[test]
    fn escapes_are_shown_as_text_wherever_the_chunks_end() {
        for size in 1..LOG.len() {
            let expected = "caf\u{e9}\n\\u{1b}[2J\\u{9b}\u{fffd}\\r";
            assert_eq!(printed(&["a"], false, size), expected.as_bytes());
            assert_eq!(printed(&["a"], true, size), LOG);
        }
    }

    #[test]
    fn merged_lines_are_whole_wherever_the_chunks_end() {
        let last = "\\u{1b}[2J\\u{9b}\u{fffd}\\r";
        let expected = format!("a   | café\nb\\n | café\na   | {last}\nb\\n | {last}\n");
        for size in 1..LOG.len() {
            assert_eq!(String::from_utf8(printed(&["a", "b\n"], false, size)).unwrap(), expected);
        }
    }

    #[test]
    fn a_line_that_is_printed_unfinished_is_continued_only_by_its_own_log() {
        let mut printer = Printer::new(Vec::new(), &["a", "b"], true);
        let long = "x".repeat(MAX_HELD_LINE + 1);
        for (index, chunk) in [(0, "wait"), (0, "ing"), (1, "other\n"), (0, "done\n")] {
            printer.write(index, chunk.as_bytes()).and_then(|()| printer.flush(index)).unwrap();
        }
        printer.write(1, long.as_bytes()).and_then(|()| printer.write(0, b"end\n")).unwrap();
        let expected = format!("a | waiting\nb | other\na | done\nb | {long}\na | end\n");
        assert!(printer.out == expected.as_bytes());
    }
}
