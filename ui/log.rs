//! The end of a task's log as the screen shows it: both streams in one list, with their colours.

use std::ops::Range;
use std::sync::LazyLock;

use opsctl::model::Problem;
use opsctl::model::text::printable;
use ratatui::style::{Color, Style};
use regex_lite::Regex;

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(super) enum Streams {
    #[default]
    Both,
    Stdout,
    Stderr,
}

impl Streams {
    pub(super) fn next(self) -> Self {
        match self {
            Self::Both => Self::Stderr,
            Self::Stderr => Self::Stdout,
            Self::Stdout => Self::Both,
        }
    }

    pub(super) fn name(self) -> &'static str {
        match self {
            Self::Both => "both streams",
            Self::Stdout => "stdout",
            Self::Stderr => "stderr",
        }
    }

    pub(super) fn include(self, line: &LogLine) -> bool {
        self == Self::Both || line.is_stderr == (self == Self::Stderr)
    }
}

#[derive(Debug, Default)]
pub(super) struct LogTail {
    pub lines: Vec<LogLine>,
    /// Why a stream could not be read this time. Its earlier lines stay.
    pub problem: Option<Problem>,
}

#[derive(Debug)]
pub(super) struct LogLine {
    /// Safe to draw: it has no control character.
    pub text: String,
    /// Each style with the offset in `text` from which it holds.
    pub styles: Vec<(usize, Style)>,
    pub is_stderr: bool,
}

impl LogLine {
    /// Colours become styles. Any other escape sequence stays visible, as text.
    fn parse(raw: &str, is_stderr: bool) -> Self {
        // `grep` and compilers follow each colour with "erase to the end of the line".
        static COLOUR: LazyLock<Option<Regex>> =
            LazyLock::new(|| Regex::new(r"\x1b\[(?:([0-9;]*)m|0?K)").ok());
        let (mut line, mut from) = (Self { text: String::new(), styles: Vec::new(), is_stderr }, 0);
        let escapes = COLOUR.iter().filter(|_| raw.contains('\x1b'));
        for escape in escapes.flat_map(|it| it.captures_iter(raw)) {
            let Some(whole) = escape.get(0) else { continue };
            line.push(&raw[from..whole.start()]);
            from = whole.end();
            if let Some(codes) = escape.get(1) {
                let style = restyle(line.style_at(line.text.len()), codes.as_str());
                line.styles.pop_if(|(at, _)| *at == line.text.len());
                line.styles.push((line.text.len(), style));
            }
        }
        line.push(&raw[from..]);
        line
    }

    fn push(&mut self, text: &str) {
        self.text += &printable(&text.replace('\t', "    "));
    }

    pub(super) fn style_at(&self, offset: usize) -> Style {
        let begun = self.styles.partition_point(|(from, _)| *from <= offset);
        self.styles[..begun].last().map(|(_, style)| *style).unwrap_or_default()
    }

    /// The case of ASCII letters does not matter.
    pub(super) fn matches(&self, search: &str) -> Vec<Range<usize>> {
        if search.is_empty() {
            return Vec::new();
        }
        let (text, search) = (self.text.to_ascii_lowercase(), search.to_ascii_lowercase());
        text.match_indices(&search).map(|(at, found)| at..at + found.len()).collect()
    }
}

/// Applies the numbers of an SGR sequence. Text cannot be made to blink or to hide.
fn restyle(mut style: Style, codes: &str) -> Style {
    // An empty number is a zero. One that is too large means nothing.
    let mut codes = codes.split(';').map(|it| if it.is_empty() { Ok(0) } else { it.parse::<u8>() });
    while let Some(code) = codes.next() {
        let mut next = || codes.next()?.ok();
        let mut extended = || match next()? {
            5 => Some(Color::Indexed(next()?)),
            2 => Some(Color::Rgb(next()?, next()?, next()?)),
            _ => None,
        };
        style = match code {
            Ok(0) => Style::new(),
            Ok(1) => style.bold(),
            Ok(2) => style.dim(),
            Ok(3) => style.italic(),
            Ok(4) => style.underlined(),
            Ok(22) => style.not_bold().not_dim(),
            Ok(23) => style.not_italic(),
            Ok(24) => style.not_underlined(),
            Ok(code @ 30..=37) => style.fg(Color::Indexed(code - 30)),
            Ok(code @ 40..=47) => style.bg(Color::Indexed(code - 40)),
            Ok(code @ 90..=97) => style.fg(Color::Indexed(code - 90 + 8)),
            Ok(code @ 100..=107) => style.bg(Color::Indexed(code - 100 + 8)),
            Ok(38) => Style { fg: extended(), ..style },
            Ok(48) => Style { bg: extended(), ..style },
            Ok(39) => Style { fg: None, ..style },
            Ok(49) => Style { bg: None, ..style },
            _ => style,
        };
    }
    style
}

/// Puts the lines of stdout and stderr in the order in which they were first seen. Logs have no
/// times, so among the lines of one reading, those of stderr come last, where the eye goes first.
#[derive(Default)]
pub(super) struct Merger {
    readings: u64,
    /// Of stdout and of stderr: each line, with the reading that brought it.
    streams: [Vec<(u64, String)>; 2],
}

impl Merger {
    /// Takes the present ends of stdout and stderr.
    pub(super) fn merge(&mut self, ends: [Result<String, Problem>; 2]) -> LogTail {
        self.readings += 1;
        let mut tail = LogTail::default();
        for (known, end) in self.streams.iter_mut().zip(ends) {
            match end {
                Ok(text) => {
                    let lines: Vec<_> = text.lines().collect();
                    let seen = overlap(known, &lines).iter().map(|(reading, _)| *reading);
                    let readings = seen.chain(std::iter::repeat(self.readings));
                    *known = readings.zip(lines.into_iter().map(str::to_owned)).collect();
                }
                Err(problem) => tail.problem = Some(problem),
            }
        }
        let streams = self.streams.iter().zip([false, true]);
        let mut all: Vec<_> = streams
            .flat_map(|(lines, is_stderr)| lines.iter().map(move |it| (it, is_stderr)))
            .collect();
        all.sort_by_key(|((reading, _), _)| *reading);
        tail.lines =
            all.iter().map(|((_, raw), is_stderr)| LogLine::parse(raw, *is_stderr)).collect();
        tail
    }
}

/// The longest end of `known` that `lines` begins with. The first of `lines` may have lost its start,
/// and the last of `known` may have been unfinished.
fn overlap<'a>(known: &'a [(u64, String)], lines: &[&str]) -> &'a [(u64, String)] {
    let fits = |end: &&[(u64, String)]| {
        let is_same = |(at, ((_, old), new)): (usize, (&(u64, String), &&str))| {
            old == new
                || (at == 0 && old.ends_with(new))
                || (at + 1 == end.len() && new.starts_with(old))
        };
        end.len() <= lines.len() && end.iter().zip(lines).enumerate().all(is_same)
    };
    (0..known.len()).map(|from| &known[from..]).find(fits).unwrap_or_default()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn colours_become_styles_and_other_escapes_stay_text() {
        let raw = "\x1b[1;31m\x1b[Ka\x1b[38;5;200;8;5mb\x1b[mc\x1b[2J\x1b[999;38md\x1b]0;x\x07";
        let line = LogLine::parse(raw, false);
        assert_eq!(line.text, r"abc\u{1b}[2Jd\u{1b}]0;x\u{7}");
        let bold = |colour| Style::new().bold().fg(Color::Indexed(colour));
        assert_eq!(
            [0, 1, 2, 12].map(|at| line.style_at(at)),
            [bold(1), bold(200), Style::new(), Style::new()]
        );
    }

    #[test]
    fn lines_keep_the_order_in_which_they_came() {
        let mut merger = Merger::default();
        let mut merge = |stdout: Option<&str>, stderr: &str| {
            let stdout = stdout.map(str::to_owned).ok_or(Problem::new("gone", ""));
            let tail = merger.merge([stdout, Ok(stderr.to_owned())]);
            let lines: Vec<_> = tail.lines.into_iter().map(|it| it.text).collect();
            (lines.join(" "), tail.problem.is_some())
        };
        assert_eq!(merge(Some("one\ntw"), "A\n").0, "one tw A");
        assert_eq!(merge(Some("one\ntwo\nthree\n"), "A\n").0, "one two A three");
        assert_eq!(merge(None, "A\nB\n"), ("one two A three B".to_owned(), true));
        assert_eq!(merge(Some("wo\nthree\nthree\n"), "A\nB\n").0, "wo A three B three");
        assert_eq!(merge(Some("new\n"), "B\n").0, "B new");
    }
}
