//! The Logs tab. Only the rows on the screen are styled, since a log has a thousand lines.

use std::ops::Range;

use ratatui::layout::Rect;
use ratatui::text::{Line, Span};

use super::Canvas;
use super::text::{Page, plain, put, span, wrap};
use crate::ui::app::{App, Mode};
use crate::ui::log::{LogLine, Streams};
use crate::ui::theme::{FAINT, Tone};

impl Canvas<'_> {
    /// Returns the first row that it shows, and how many there are.
    pub(super) fn log(&mut self, mut area: Rect, scroll: &mut usize) -> (usize, usize) {
        let (mut page, must_reveal) =
            (Page::new(area.width), std::mem::take(&mut self.app.log.must_reveal));
        let has_lines = notes(self.app, &mut page);
        let used = super::text::cells(page.lines.len())
            .min(area.height - area.height / 2 * u16::from(has_lines));
        page.draw(0, Rect { height: used, ..area }, self.buffer);
        area = Rect { y: area.y + used, height: area.height - used, ..area };
        if !has_lines {
            return (0, 0);
        }

        let (view, height) = (&self.app.log, usize::from(area.height));
        let lines: Vec<_> = view.lines().collect();
        let search = if self.app.is_in_log() { &*view.search } else { "" };
        let current =
            view.matching().into_iter().nth_back(view.matches_back).filter(|_| !search.is_empty());
        let pieces = |(at, line): (usize, &&LogLine)| {
            // The current match may lie beyond the edge. The first cell marks the lines of stderr.
            let is_cut = view.is_unwrapped && current != Some(at);
            let width = if is_cut { usize::MAX } else { usize::from(area.width).saturating_sub(1) };
            wrap(&line.text, width).into_iter().map(move |piece| (at, piece))
        };
        let rows: Vec<_> = lines.iter().enumerate().flat_map(pieces).collect();
        let hidden = rows.len().saturating_sub(height);

        if let Some(current) = current.filter(|_| must_reveal) {
            let start = lines[current].matches(search).first().map_or(0, |it| it.start);
            let row = rows.iter().rposition(|(at, piece)| *at == current && piece.start <= start);
            *scroll = hidden.saturating_sub(row.unwrap_or(0).saturating_sub(height / 2));
        }
        *scroll = (*scroll).min(hidden);
        let top = hidden - *scroll;
        for ((at, piece), place) in rows[top..].iter().zip(area.rows()) {
            let line = lines[*at];
            let mark = if line.is_stderr { span("▎", Tone::Warning.style()) } else { plain(" ") };
            let spans = styled(line, piece.clone(), &line.matches(search), current == Some(*at));
            put(self.buffer, place, Line::from_iter(std::iter::once(mark).chain(spans)));
        }
        (top, rows.len())
    }
}

/// Writes what there is to say besides the lines, and returns whether there are any.
fn notes(app: &App, page: &mut Page) -> bool {
    let task = app.selected_task().filter(|_| app.mode != Mode::Saved);
    let Some((tail, task)) = task.as_ref().and_then(|task| Some((app.log.of(task)?, task))) else {
        let why = match task {
            _ if app.mode == Mode::Saved => "a snapshot has no logs",
            Some(_) => "reading…",
            None => "select a task",
        };
        page.text(why, FAINT);
        return false;
    };
    let has_lines = app.log.lines().next().is_some();
    match (&tail.problem, app.log.streams) {
        (Some(why), _) => page.text(format!("cannot read the log: {why}"), Tone::Unknown.style()),
        _ if has_lines => {}
        (None, Streams::Both) => page.text(format!("{} has written nothing", task.name), FAINT),
        (None, one) => {
            page.text(
                format!("{} has written nothing to {}; e switches", task.name, one.name()),
                FAINT,
            );
        }
    }
    has_lines
}

/// One row of a line, cut wherever its colour changes, or a match begins or ends.
fn styled(
    line: &LogLine,
    piece: Range<usize>,
    matches: &[Range<usize>],
    is_current: bool,
) -> Vec<Span<'static>> {
    let changes = line
        .styles
        .iter()
        .map(|(at, _)| *at)
        .chain(matches.iter().flat_map(|it| [it.start, it.end]));
    let mut cuts: Vec<_> =
        changes.filter(|at| piece.contains(at)).chain([piece.start, piece.end]).collect();
    cuts.sort_unstable();
    cuts.dedup();
    let part = |cut: &[usize]| {
        let style = match matches.get(matches.partition_point(|it| it.end <= cut[0])) {
            Some(found) if found.contains(&cut[0]) && is_current => {
                Tone::Warning.style().reversed().bold()
            }
            Some(found) if found.contains(&cut[0]) => Tone::Warning.style().underlined(),
            _ => line.style_at(cut[0]),
        };
        span(&line.text[cut[0]..cut[1]], style)
    };
    cuts.windows(2).map(part).collect()
}
