//! The findings, the allocation tree and the process tree.

use std::sync::Arc;

use opsctl::model::text::{self, count};
use ratatui::buffer::Buffer;
use ratatui::layout::Rect;
use ratatui::style::{Color, Modifier, Style};
use ratatui::text::{Line as Text, Span};

use super::Canvas;
use super::text::{badge, cells, memory, percent, plain, put, put_right, span};
use crate::ui::app::{App, Focus, List, Spot};
use crate::ui::outline::{Key, Row};
use crate::ui::pane::{Fold, Line, Sort};
use crate::ui::theme::{ACCENT, FAINT, STRONG, Tone};

/// Deeper lines are indented no further.
const DEEPEST: usize = 12;

#[derive(Clone, Copy, PartialEq, Eq)]
enum Column {
    Tree,
    Status,
    Pid,
    User,
    State,
    Cpu,
    Memory,
    Age,
    Ports,
    Severity,
    Codes,
    Summary,
}

/// Each column with its heading, its width (0 takes the remaining space), and the narrowest pane
/// that shows it.
type Columns = &'static [(Column, &'static str, u16, u16)];

const FINDINGS: Columns = &[
    (Column::Severity, "", 11, 110),
    (Column::Codes, "", 34, 0),
    (Column::Summary, "", 0, 0),
    (Column::Age, "", 6, 110),
];
const ALLOCATIONS: Columns = &[
    (Column::Tree, "NAME", 0, 0),
    (Column::Status, "STATUS", 12, 0),
    (Column::Cpu, "CPU", 5, 56),
    (Column::Memory, "MEM", 5, 56),
    (Column::Age, "AGE", 6, 70),
];
const PROCESSES: Columns = &[
    (Column::Pid, "PID", 7, 0),
    (Column::User, "USER", 8, 78),
    (Column::State, "STATE", 8, 78),
    (Column::Cpu, "CPU", 5, 50),
    (Column::Memory, "MEM", 5, 50),
    (Column::Age, "AGE", 6, 68),
    (Column::Ports, "PORTS", 6, 62),
    (Column::Tree, "COMMAND", 0, 0),
];

impl Canvas<'_> {
    pub(super) fn list(&mut self, list: List, area: Rect) {
        let scene = Arc::clone(&self.app.scene);
        let rows = &list.of(&scene).rows;
        let mut body = self.frame(area, Some(Focus::List(list)), title(self.app, list));
        let columns = columns(self.app, list, body);
        if list != List::Findings && body.height > 2 {
            for &(column, heading, place) in &columns {
                let style =
                    if is_sorted_by(column, self.app.view.sort) { ACCENT.bold() } else { FAINT };
                cell(self.buffer, column, place, vec![span(heading, style)]);
            }
            body = Rect { y: body.y + 1, height: body.height - 1, ..body };
        }
        self.app.pane_mut(list).scroll_within(body.height.into());
        let pane = self.app.pane(list);
        let (top, total, cursor) = (pane.scroll, pane.lines.len(), pane.at);
        if total == 0 {
            put(self.buffer, body, vec![plain(" "), placeholder(self.app, list)]);
        }
        let is_stale = list == List::Allocations && scene.stale_for().is_some();
        for (at, place) in (top..total).zip(body.rows()) {
            let line = self.app.pane(list).lines[at];
            let row = &rows[line.row];
            self.spot(place, Spot::Line(list, at));
            for &(column, _, Rect { x, width, .. }) in &columns {
                let place = Rect { x, width, ..place };
                cell(self.buffer, column, place, content(column, row, line, width.into()));
                if column == Column::Tree && line.fold != Fold::Leaf {
                    let x = x + cells(2 * indent(line, width.into()));
                    self.spot(Rect { x, width: 2, ..place }, Spot::FoldMarker(list, at));
                }
            }
            if row.ended.is_some() || (is_stale && !matches!(row.key, Key::Run(_))) {
                self.buffer.set_style(place, FAINT.fg(Color::Reset).not_bold());
            }
            self.highlight(list, row, cursor == Some(at), place);
        }
        self.position(area, top, body.height, total);
    }

    /// Highlights the selection. Its counterparts get an arrow, and the rows that it includes a
    /// line.
    fn highlight(&mut self, list: List, row: &Row, is_cursor: bool, place: Rect) {
        let app = &*self.app;
        let colour = row.alert.severity.map_or(ACCENT, |severity| Tone::from(severity).style());
        let within = app.pane(List::Allocations).cursor.as_ref().filter(|&key| *key != Key::Node);
        let is_included = || app.scene.lineage(row).any(|key| Some(key) == within);
        if is_cursor && app.focus == Focus::List(list) {
            put(self.buffer, place, plain("▶"));
            self.buffer.set_style(place, colour.reversed().remove_modifier(Modifier::DIM));
        } else if is_cursor {
            put(self.buffer, place, span("▶", ACCENT));
            self.buffer.set_style(place, STRONG.remove_modifier(Modifier::DIM));
        } else if list == List::Processes && is_included() {
            put(self.buffer, place, span("▎", ACCENT));
        }
    }
}

fn title(app: &App, list: List) -> Text<'static> {
    let name = match list {
        List::Findings => " Findings ",
        List::Allocations => " Allocations ",
        List::Processes => " Processes ",
    };
    let style = if app.focus == Focus::List(list) { ACCENT.bold() } else { STRONG };
    let mut title = Text::from(span(name, style));
    if list == List::Findings {
        return title;
    }
    let stale = app.scene.stale_for().filter(|_| list == List::Allocations);
    let notes = [
        stale.map(|age| (format!("STALE for {}", text::span(age)), Tone::Unknown.style().bold())),
        (list == List::Processes && app.view.whole_host).then(|| ("whole host".to_owned(), ACCENT)),
        (!app.view.filter.is_empty()).then(|| (format!("/{}", app.view.filter), ACCENT)),
        match app.view.sort {
            Sort::Natural => None,
            Sort::Cpu => Some(("by CPU".to_owned(), ACCENT)),
            Sort::Memory => Some(("by memory".to_owned(), ACCENT)),
            Sort::Newest => Some(("newest first".to_owned(), ACCENT)),
        },
    ];
    for (note, style) in notes.into_iter().flatten() {
        title.extend([span("· ", FAINT), span(note + " ", style)]);
    }
    title
}

fn placeholder(app: &App, list: List) -> Span<'static> {
    let report = &app.scene.report;
    match list {
        _ if app.scene_arrived.is_none() => span("looking…", FAINT),
        List::Findings if !report.suspected.is_empty() => span(
            "◐ Possible fault. Checking again, in case a task is only starting or stopping.",
            ACCENT,
        ),
        List::Findings => {
            let runs = count(report.analysis.attribution.runs.len(), "run");
            let ignored =
                if report.ignored.is_empty() { "" } else { ", apart from ignored findings" };
            let text = format!("✓ The agent and the kernel agree on {runs}{ignored}.");
            span(text, Tone::Good.style())
        }
        _ if !app.view.filter.is_empty() => span("nothing matches", FAINT),
        _ if app.scene.observation.processes.is_empty() => {
            span("none can be seen from here", FAINT)
        }
        _ => span("the agent has none; H shows all", FAINT),
    }
}

/// The columns that fit, each with its area on the first line. The first cell is for the cursor.
fn columns(app: &App, list: List, body: Rect) -> Vec<(Column, &'static str, Rect)> {
    let all = match list {
        List::Findings => FINDINGS,
        List::Allocations => ALLOCATIONS,
        List::Processes => PROCESSES,
    };
    let is_wide = body.width >= 110;
    let longest_status = || {
        let rows = app.scene.allocations.rows.iter();
        let codes = rows.filter_map(|row| row.alert.codes.first());
        codes.map(|code| cells(code.as_str().len()) + 2).max()
    };
    let longest_codes = |room| {
        let rows = app.scene.findings.rows.iter();
        rows.map(|row| cells(codes(row, room).width())).max().unwrap_or(0)
    };
    let shown = all.iter().filter(|(.., from)| body.width >= *from);
    let shown: Vec<_> = shown
        .map(|&(column, heading, width, _)| match column {
            Column::Status => (column, heading, width.max(longest_status().unwrap_or(0))),
            Column::Codes => {
                (column, heading, longest_codes(if body.width >= 78 { width.into() } else { 0 }))
            }
            Column::Ports if is_wide => (column, heading, 2 * width),
            _ => (column, heading, width),
        })
        .collect();
    let fixed: u16 = shown.iter().map(|(.., width)| width + 1).sum();
    let mut x = body.x + 1;
    let place = |(column, heading, width)| {
        let is_rest = matches!(column, Column::Tree | Column::Summary);
        let width = if is_rest { body.width.saturating_sub(fixed + 1) } else { width };
        let place = Rect { x, y: body.y, width, height: 1 };
        x += width + 1;
        (column, heading, place.intersection(body))
    };
    shown.into_iter().map(place).collect()
}

fn is_sorted_by(column: Column, sort: Sort) -> bool {
    matches!(
        (column, sort),
        (Column::Cpu, Sort::Cpu) | (Column::Memory, Sort::Memory) | (Column::Age, Sort::Newest)
    )
}

fn cell(buffer: &mut Buffer, column: Column, place: Rect, spans: Vec<Span<'static>>) {
    match column {
        Column::Pid | Column::Cpu | Column::Memory | Column::Age => {
            put_right(buffer, place, spans);
        }
        _ => put(buffer, place, spans),
    }
}

fn content(column: Column, row: &Row, line: Line, width: usize) -> Vec<Span<'static>> {
    let is_closed = line.fold == Fold::Closed;
    let usage = if is_closed || row.process.is_none() { row.usage_within } else { row.usage };
    let has_usage = usage.memory_kib > 0.0 && row.ended.is_none();
    let process = row.process.as_ref();
    let content = match column {
        Column::Tree => return tree(row, line, width),
        Column::Summary => return vec![plain(&row.name)],
        Column::Status => {
            let alert = if is_closed { &row.alerts_within } else { &row.alert };
            badge(alert, width).or_else(|| Some(status(row)))
        }
        Column::Severity => Some(span(row.status.to_uppercase(), row.tone.style().bold()))
            .filter(|_| row.alert.severity.is_some()),
        Column::Codes => Some(codes(row, width)),
        Column::Pid => process.map(|it| plain(it.pid.to_string())),
        Column::User => process.map(|it| plain(&it.user)),
        Column::Ports => process.map(|it| span(&it.ports, ACCENT)),
        Column::State => Some(span(&row.status, row.tone.style())),
        Column::Cpu => has_usage
            .then(|| span(percent(usage.cpu), if usage.cpu < 0.05 { FAINT } else { Style::new() })),
        Column::Memory => has_usage.then(|| plain(memory(usage.memory_kib))),
        Column::Age => row.age.map(|age| span(text::span(age), FAINT)),
    };
    content.into_iter().collect()
}

fn status(row: &Row) -> Span<'static> {
    span(format!("{} {}", row.tone.symbol(), row.status), row.tone.style())
}

fn codes(row: &Row, room: usize) -> Span<'static> {
    badge(&row.alert, room).unwrap_or_else(|| status(row))
}

/// The indent, in levels. The name keeps half of the column, however deep the row is.
fn indent(line: Line, width: usize) -> usize {
    line.depth.min(DEEPEST).min((width / 4).max(4))
}

fn tree(row: &Row, line: Line, width: usize) -> Vec<Span<'static>> {
    let indent = indent(line, width);
    let mut guides = String::new();
    for level in line.depth + 1 - indent..=line.depth {
        let has_rail = line.rails.checked_shr(level as u32).is_some_and(|rails| rails & 1 == 1);
        guides += match (level == line.depth, has_rail) {
            (false, true) => "│ ",
            (false, false) => "  ",
            (true, true) => "├─",
            (true, false) => "└─",
        };
    }
    let marker = match line.fold {
        Fold::Open => span("▾ ", FAINT),
        Fold::Closed => plain("▸ "),
        Fold::Leaf => span(if line.depth == 0 { "  " } else { "─ " }, FAINT),
    };
    let mut spans = vec![span(guides, FAINT), marker];
    // A process has no status column, or none that is always shown.
    if row.process.is_some() {
        let alert = if line.fold == Fold::Closed { &row.alerts_within } else { &row.alert };
        let is_unusual = row.ended.is_some() || row.tone == Tone::Warning;
        let label = badge(alert, width / 3).or_else(|| is_unusual.then(|| status(row)));
        spans.extend(label.into_iter().flat_map(|label| [label, plain(" ")]));
    }
    let trouble = if row.process.is_some() { &row.alert } else { &row.alerts_within };
    let mut style = trouble.severity.map(|it| Tone::from(it).style()).unwrap_or_default();
    if matches!(row.key, Key::Node | Key::Job { .. }) {
        style = style.bold();
    }
    spans.push(span(&row.name, if line.matches && !row.foreign { style } else { FAINT }));
    let note = span(format!(" {}", row.note), FAINT);
    // A truncated command line is still useful, but a truncated id is not.
    let used: usize = spans.iter().map(Span::width).sum();
    let is_worth_it = row.process.is_some() || used + note.width() <= width;
    spans.extend((is_worth_it && !row.note.is_empty()).then_some(note));
    spans
}
