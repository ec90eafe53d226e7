//! The findings, the two trees and the list of nodes.

use std::sync::Arc;
use std::time::Duration;

use opsctl::model::text::{self, count};
use ratatui::buffer::Buffer;
use ratatui::layout::Rect;
use ratatui::style::{Color, Modifier, Style};
use ratatui::text::{Line as Text, Span};
use unicode_width::UnicodeWidthStr;

use super::Canvas;
use super::columns::{self, Column};
use super::text::{badge, cells, memory, percent, plain, put, put_right, resident, span};
use crate::ui::app::{App, Focus, List, Spot};
use crate::ui::outline::{Key, Row};
use crate::ui::pane::{Fold, Line, Sort};
use crate::ui::scene::Scope;
use crate::ui::theme::{ACCENT, FAINT, STRONG, Tone};

/// Deeper lines are indented no further.
const DEEPEST: usize = 12;
/// From this share of the declared memory on, the figure is marked.
const NEARLY_FULL: f32 = 0.9;

impl Canvas<'_> {
    pub(super) fn list(&mut self, list: List, area: Rect) {
        let scene = Arc::clone(&self.app.scene);
        let rows = &list.of(&scene).rows;
        let mut body = self.frame(area, Some(Focus::List(list)), title(self.app, list));
        let columns = columns::lay_out(self.app, list, body);
        if list != List::Findings && body.height > 2 {
            for &(column, place) in &columns {
                let style =
                    if is_sorted_by(column, self.app.view.sort) { ACCENT.bold() } else { FAINT };
                cell(self.buffer, column, place, vec![span(column.heading(list), style)]);
            }
            body = Rect { y: body.y + 1, height: body.height - 1, ..body };
        }
        self.app.pane_mut(list).scroll_within(body.height.into());
        let pane = self.app.pane(list);
        let (top, total, cursor) = (pane.scroll, pane.lines.len(), pane.at);
        if total == 0 {
            put(self.buffer, body, vec![plain(" "), placeholder(self.app, list)]);
        }
        let is_stale = is_of_api(list) && scene.stale_for().is_some();
        // The cluster is read seldom, and the ages of its verdicts must go on meanwhile.
        let lag = if list == List::Nodes { self.app.scene_age() } else { Duration::ZERO };
        for (at, place) in (top..total).zip(body.rows()) {
            let line = self.app.pane(list).lines[at];
            let row = &rows[line.row];
            self.spot(place, Spot::Line(list, at));
            for &(column, Rect { x, width, .. }) in &columns {
                let place = Rect { x, width, ..place };
                cell(self.buffer, column, place, content(column, row, line, width.into(), lag));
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

/// Whether a list keeps the agent's last answer while it gives none.
fn is_of_api(list: List) -> bool {
    matches!(list, List::Allocations | List::Nodes)
}

fn title(app: &App, list: List) -> Text<'static> {
    let name = match list {
        List::Findings => " Findings ",
        List::Allocations => " Allocations ",
        List::Processes => " Processes ",
        List::Nodes => " Nodes ",
    };
    let style = if app.focus == Focus::List(list) { ACCENT.bold() } else { STRONG };
    let mut title = Text::from(span(name, style));
    if list == List::Findings {
        return title;
    }
    let stale = app.scene.stale_for().filter(|_| is_of_api(list));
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
        List::Findings if app.scope == Scope::Cluster => {
            span("None that spans several nodes. Each node's own are below.", FAINT)
        }
        List::Findings if app.scope != Scope::Agent => {
            span("✓ The node has published that it is healthy.", Tone::Good.style())
        }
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
        List::Nodes if report.error.is_some() => span("the servers have not answered", FAINT),
        List::Nodes => span("the servers list none", FAINT),
        _ if app.scene.observation.processes.is_empty() => {
            span("none can be seen from here", FAINT)
        }
        _ => span("the agent has none; H shows all", FAINT),
    }
}

fn is_sorted_by(column: Column, sort: Sort) -> bool {
    matches!(
        (column, sort),
        (Column::Cpu, Sort::Cpu) | (Column::Memory, Sort::Memory) | (Column::Age, Sort::Newest)
    )
}

fn cell(buffer: &mut Buffer, column: Column, place: Rect, spans: Vec<Span<'static>>) {
    match column {
        Column::Pid | Column::Cpu | Column::Memory | Column::Declared | Column::Age => {
            put_right(buffer, place, spans);
        }
        _ => put(buffer, place, spans),
    }
}

fn content(
    column: Column,
    row: &Row,
    line: Line,
    width: usize,
    lag: Duration,
) -> Vec<Span<'static>> {
    let is_closed = line.fold == Fold::Closed;
    let usage = if is_closed { row.usage_within } else { row.shown_usage() };
    let has_usage = usage.memory_kib > 0.0 && row.ended.is_none();
    let process = row.process.as_ref();
    let content = match column {
        Column::Tree => return tree(row, line, width),
        Column::Summary => return summary(row, width),
        Column::Name => Some(span(&row.name, STRONG)),
        Column::Detail => {
            Some(span(&row.note, if row.tone == Tone::Good { FAINT } else { Style::new() }))
        }
        Column::Status => {
            let alert = if is_closed { &row.alerts_within } else { &row.alert };
            badge(alert, width).or_else(|| Some(status(row)))
        }
        Column::Severity => Some(span(row.status.to_uppercase(), row.tone.style().bold()))
            .filter(|_| row.alert.severity.is_some()),
        Column::Pid => process.map(|it| plain(it.pid.to_string())),
        Column::User => process.map(|it| plain(&it.user)),
        Column::Ports => process.map(|it| span(&it.ports, ACCENT)),
        Column::State => Some(span(&row.status, row.tone.style())),
        Column::Cpu => has_usage
            .then(|| span(percent(usage.cpu), if usage.cpu < 0.05 { FAINT } else { Style::new() })),
        Column::Memory => {
            // A sum is only an upper bound, so it gives no cause for alarm.
            let declared =
                Some(row.declared.memory_kib).filter(|it| *it > 0.0 && usage.processes == 1);
            let is_tight = declared.is_some_and(|it| usage.memory_kib >= it * NEARLY_FULL);
            has_usage.then(|| {
                span(resident(usage), if is_tight { Tone::Warning } else { Tone::Plain }.style())
            })
        }
        Column::Declared => (has_usage && row.declared.memory_kib > 0.0)
            .then(|| span(memory(row.declared.memory_kib), FAINT)),
        Column::Age => row.age.map(|age| span(text::span(age + lag), FAINT)),
    };
    content.into_iter().collect()
}

fn status(row: &Row) -> Span<'static> {
    span(format!("{} {}", row.tone.symbol(), row.status), row.tone.style())
}

/// The message comes first, and then as many of its codes as fit.
fn summary(row: &Row, width: usize) -> Vec<Span<'static>> {
    let lead = match row.alert.severity {
        Some(_) => span(row.tone.symbol(), row.tone.style().bold()),
        None => status(row),
    };
    let mut spans = vec![lead, plain(format!(" {} ", row.name))];
    for code in &row.alert.codes {
        let code = span(format!(" {code}"), row.tone.style());
        if spans.iter().chain([&code]).map(Span::width).sum::<usize>() > width {
            break;
        }
        spans.push(code);
    }
    spans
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
    if matches!(row.key, Key::Node | Key::Job(_)) {
        style = style.bold();
    }
    spans.push(span(&row.name, if line.matches && !row.foreign { style } else { FAINT }));
    let room = width.saturating_sub(spans.iter().map(Span::width).sum::<usize>() + 1);
    // A truncated command line is still useful, but a truncated id is not.
    let ends = row.note.match_indices(", ").map(|(at, _)| at).chain([row.note.len()]);
    let note = match row.process {
        Some(_) => Some(&*row.note),
        None => ends.map(|end| &row.note[..end]).take_while(|it| it.width() <= room).last(),
    };
    spans.extend(note.filter(|it| !it.is_empty()).map(|it| span(format!(" {it}"), FAINT)));
    spans
}
