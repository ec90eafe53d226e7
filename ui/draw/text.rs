//! Fits text into cells. All text from other programs is escaped here before it is drawn.

use std::ops::Range;

use opsctl::model::text::printable;
use ratatui::buffer::Buffer;
use ratatui::layout::Rect;
use ratatui::style::Style;
use ratatui::text::{Line, Span};
use unicode_width::{UnicodeWidthChar, UnicodeWidthStr};

use crate::ui::outline::{Alert, Usage};
use crate::ui::theme::{FAINT, Tone};

/// The labels of [`Page::field`] take this many cells.
const LABEL: usize = 10;

pub(super) fn span(text: impl AsRef<str>, style: Style) -> Span<'static> {
    Span::styled(printable(text.as_ref()).into_owned(), style)
}

pub(super) fn plain(text: impl AsRef<str>) -> Span<'static> {
    span(text, Style::new())
}

/// Draws one line, ending it in an ellipsis if it does not fit.
pub(super) fn put(buffer: &mut Buffer, area: Rect, line: impl Into<Line<'static>>) {
    let (area, line) = (area.intersection(buffer.area), line.into());
    if area.is_empty() {
        return;
    }
    if line.width() <= area.width.into() {
        buffer.set_line(area.x, area.y, &line, area.width);
    } else {
        // `set_line` would fill the cell that a wide character leaves with the next span's first letter.
        let (mut x, last) = (area.x, area.right() - 1);
        for span in line.spans {
            let (span, room) = (Span { style: line.style.patch(span.style), ..span }, last - x);
            x = buffer.set_span(x, area.y, &span, room).0;
            if span.width() > room.into() {
                break;
            }
        }
        buffer.set_string(x, area.y, "…", FAINT);
    }
}

/// Draws one line against the right edge, and returns the room that is left of it.
pub(super) fn put_right(buffer: &mut Buffer, area: Rect, line: impl Into<Line<'static>>) -> Rect {
    let line = line.into();
    let width = cells(line.width()).min(area.width);
    put(buffer, Rect { x: area.right() - width, width, ..area }, line);
    Rect { width: area.width - width, ..area }
}

pub(super) fn cells(count: usize) -> u16 {
    count.try_into().unwrap_or(u16::MAX)
}

/// `✗ orphan, dead-executor`, with as many codes as fit, and at least one.
pub(super) fn badge(alert: &Alert, room: usize) -> Option<Span<'static>> {
    let tone = Tone::from(alert.severity?);
    let mut text = format!("{} {}", tone.symbol(), alert.codes.first()?);
    for code in &alert.codes[1..] {
        if text.width() + 2 + code.as_str().len() > room {
            break;
        }
        text += &format!(", {code}");
    }
    Some(span(text, tone.style().bold()))
}

/// `812K`, `1.5M`, `26G`
pub(super) fn memory(kib: f32) -> String {
    let (mut value, mut unit) = (kib, 'K');
    for larger in ['M', 'G', 'T'] {
        if value >= 999.5 {
            (value, unit) = (value / 1024.0, larger);
        }
    }
    format!("{value:.*}{unit}", usize::from(value < 9.95 && unit != 'K'))
}

/// `≤` marks a sum of several processes, which counts the pages that they share more than once.
pub(super) fn resident(usage: Usage) -> String {
    format!("{}{}", if usage.processes > 1 { "≤" } else { "" }, memory(usage.memory_kib))
}

pub(super) fn percent(cpu: f32) -> String {
    format!("{cpu:.*}%", usize::from(cpu < 99.95))
}

/// Lines of text, wrapped to a width.
pub(super) struct Page {
    pub width: usize,
    pub lines: Vec<Line<'static>>,
}

impl Page {
    pub(super) fn new(width: u16) -> Self {
        Self { width: width.into(), lines: Vec::new() }
    }

    pub(super) fn gap(&mut self) {
        self.lines.push(Line::default());
    }

    pub(super) fn text(&mut self, text: impl AsRef<str>, style: Style) {
        self.hang(Line::default(), text, style);
    }

    /// Wrapped lines are aligned with the start of the text, not with `lead`.
    pub(super) fn hang(
        &mut self,
        lead: impl Into<Line<'static>>,
        text: impl AsRef<str>,
        style: Style,
    ) {
        let mut line = lead.into();
        let indent = line.width();
        let text = printable(text.as_ref());
        for piece in wrap(&text, self.width.saturating_sub(indent)) {
            line.push_span(Span::styled(text[piece].to_owned(), style));
            self.lines.push(std::mem::replace(&mut line, Span::raw(" ".repeat(indent)).into()));
        }
    }

    /// A label, with its values below one another. Nothing if there are none.
    pub(super) fn field(&mut self, label: &str, values: impl IntoIterator<Item = impl AsRef<str>>) {
        self.styled_field(label, values, Style::new());
    }

    pub(super) fn styled_field(
        &mut self,
        mut label: &str,
        values: impl IntoIterator<Item = impl AsRef<str>>,
        style: Style,
    ) {
        for value in values {
            self.hang(Self::label(std::mem::take(&mut label)), value, style);
        }
    }

    pub(super) fn label(label: &str) -> Span<'static> {
        span(format!("{label:LABEL$}"), FAINT)
    }

    /// Draws it from line `top`.
    pub(super) fn draw(self, top: usize, area: Rect, buffer: &mut Buffer) {
        for (line, row) in self.lines.into_iter().skip(top).zip(area.rows()) {
            put(buffer, row, line);
        }
    }
}

/// Breaks at spaces where it can. There is always a first line.
pub(super) fn wrap(whole: &str, width: usize) -> Vec<Range<usize>> {
    let (mut lines, mut text) = (Vec::new(), whole);
    loop {
        let (start, mut used) = (whole.len() - text.len(), 0);
        let overflow = text.char_indices().find(|&(at, letter)| {
            used += letter.width().unwrap_or(0);
            used > width && at > 0
        });
        let Some((end, letter)) = overflow else {
            lines.push(start..whole.len());
            return lines;
        };
        let space = text[..end].rfind(' ').filter(|&at| at > 0 && letter != ' ');
        let (line, rest) = text.split_at(space.unwrap_or(end));
        lines.push(start..start + line.len());
        text = rest.trim_start_matches(' ');
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn text_wraps_at_spaces_and_by_cells() {
        let wrap = |text: &'static str, width| {
            Vec::from_iter(wrap(text, width).into_iter().map(|it| &text[it]))
        };
        assert_eq!(wrap("one two three", 7), ["one two", "three"]);
        assert_eq!(wrap("a unbreakable", 6), ["a", "unbrea", "kable"]);
        assert_eq!(wrap("日本語です", 5), ["日本", "語で", "す"]);
        assert_eq!(wrap("ab", 0), ["a", "b"]);
    }

    #[test]
    fn a_cut_line_gets_no_letter_from_further_on() {
        let mut buffer = Buffer::empty(Rect::new(0, 0, 6, 1));
        put(&mut buffer, Rect::new(0, 0, 6, 1), vec![plain("日本語です"), plain("needle")]);
        assert_eq!(buffer[(4, 0)].symbol(), "…");
    }

    #[test]
    fn memory_takes_four_cells_at_most() {
        let sizes = [0.0, 999.0, 1000.0, 10_188.0, 26.0 * 1024.0 * 1024.0].map(memory);
        assert_eq!(sizes, ["0K", "999K", "1.0M", "9.9M", "26G"]);
    }
}
