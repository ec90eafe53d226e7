//! Text that is safe to print, which is all that the console takes.
//!
//! A string becomes [`Text`] only by being escaped, line breaks included. So a name from a job, a
//! process or a snapshot can neither steer the terminal nor forge a line of a report.

use std::ops::Add;

use comfy_table::{ContentArrangement, Table};
use crossterm::style::{Color, Stylize};
use opsctl::model::text::{printable, printable_json, printable_lines};
use serde::Serialize;

/// It has no `Display`: `format!` would make a string of it, which would be escaped again.
#[derive(Clone, Default)]
pub(super) struct Text(String);

impl<S: AsRef<str>> From<S> for Text {
    fn from(line: S) -> Self {
        Self(printable(line.as_ref()).into_owned())
    }
}

/// Continues the last line.
impl<T: Into<Text>> Add<T> for Text {
    type Output = Self;

    fn add(self, more: T) -> Self {
        Self(self.0 + more.into().as_str())
    }
}

impl Text {
    /// One below the other.
    pub(super) fn lines(lines: impl IntoIterator<Item = impl Into<Self>>) -> Self {
        Self(lines.into_iter().map(|line| line.into().0).collect::<Vec<_>>().join("\n"))
    }

    /// Those that are not empty, with an empty line between them.
    pub(super) fn blocks(blocks: impl IntoIterator<Item = Self>) -> Self {
        let blocks = blocks.into_iter().map(|it| it.0).filter(|it| !it.is_empty());
        Self(blocks.collect::<Vec<_>>().join("\n\n"))
    }

    /// Keeps line breaks and tabs, so it is only for what opsctl has written itself.
    pub(super) fn preformatted(text: &str) -> Self {
        Self(printable_lines(text).into_owned())
    }

    pub(super) fn bold(text: &str, colour: Color) -> Self {
        Self(printable(text).with(colour).bold().to_string())
    }

    pub(super) fn json(document: &impl Serialize) -> Self {
        // JSON escapes only the first 32 control characters, but a terminal obeys more.
        let json = serde_json::to_string_pretty(document).unwrap_or_default();
        Self(printable_json(&json).into_owned())
    }

    pub(super) fn json_line(document: &impl Serialize) -> Self {
        Self(printable_json(&serde_json::to_string(document).unwrap_or_default()).into_owned())
    }

    /// Lays out rows without borders, so that `awk` can read them.
    pub(super) fn table<R>(header: &[&str], rows: impl IntoIterator<Item = R>) -> Self
    where
        R: IntoIterator<Item = String>,
    {
        let mut table = Table::new();
        table.load_style(comfy_table::presets::NOTHING);
        table.set_header(header.iter().map(|name| Self::from(name).0));
        table.set_content_arrangement(ContentArrangement::Disabled);
        for row in rows {
            table.add_row(row.into_iter().map(|cell| Self::from(cell).0));
        }
        for column in table.column_iter_mut() {
            column.set_padding((0, 2));
        }
        Self(table.trim_fmt())
    }

    pub(super) fn indented(self, spaces: usize) -> Self {
        Self::lines(self.0.lines().map(|line| Self(" ".repeat(spaces) + line)))
    }

    pub(super) fn with_empty_line(self) -> Self {
        Self(self.0 + "\n")
    }

    pub(super) fn as_str(&self) -> &str {
        &self.0
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_the_layout_breaks_lines_and_only_colour_has_escapes() {
        let first = Text::bold("a\x1b", Color::Red) + "\r\n";
        let text = Text::blocks([first, Text::default(), Text::lines(["b\n", "c"]).indented(1)]);
        let (first, rest) = text.as_str().split_once('\n').unwrap();
        assert!(
            first.starts_with('\x1b') && first.contains(r"a\u{1b}") && first.ends_with(r"\r\n")
        );
        assert_eq!(rest, "\n b\\n\n c");
    }
}
