//! The detail pane and its tabs.

use jiff::Timestamp;
use ratatui::layout::Constraint::{Fill, Length};
use ratatui::layout::{Layout, Margin, Rect};
use ratatui::style::Style;
use ratatui::text::{Line, Span};
use ratatui::widgets::{Sparkline, Widget};

use super::text::{Page, cells, memory, percent, plain, put, span};
use super::{Canvas, facts};
use crate::ui::app::{App, Focus, Mode, Spot, Tab};
use crate::ui::keys::Command;
use crate::ui::outline::Usage;
use crate::ui::theme::{ACCENT, FAINT, STRONG, Tone};

/// From this width on, the details stay in view beside the other tabs.
const TWO_TABS: u16 = 140;
/// A longer log line is cut off.
const LONGEST_LOG_LINE: usize = 1000;

impl Canvas<'_> {
    pub(super) fn detail(&mut self, area: Rect) {
        let chosen = self.app.tab;
        if area.width < TWO_TABS || self.app.is_zoomed {
            return self.tab(area, &Tab::ALL, chosen);
        }
        let [left, right] =
            Layout::horizontal([Fill(11), Fill(9)]).spacing(u16::from(!self.is_boxed)).areas(area);
        let beside = if self.app.mode == Mode::Saved { Tab::Events } else { Tab::Logs };
        self.tab(left, &Tab::ALL[..1], Tab::Details);
        self.tab(right, &Tab::ALL[1..], if chosen == Tab::Details { beside } else { chosen });
    }

    fn tab(&mut self, area: Rect, tabs: &[Tab], shown: Tab) {
        let is_chosen = shown == self.app.tab;
        let labels: Vec<_> = tabs.iter().map(|&tab| label(self.app, tab, tab == shown)).collect();
        let inner = self.frame(area, is_chosen.then_some(Focus::Detail), labels.concat().into());
        let mut x = area.x + 1;
        if !is_chosen {
            self.spot(area, Spot::Key(Command::Show(shown)));
        }
        for (&tab, label) in tabs.iter().zip(labels) {
            let width = cells(Line::from(label).width());
            self.spot(Rect { x, y: area.y, width, height: 1 }, Spot::Key(Command::Show(tab)));
            x += width;
        }

        let inner = inner.inner(Margin::new(1, 0));
        let height = usize::from(inner.height);
        let scroll = if is_chosen { self.app.detail_scroll } else { 0 };
        let mut page = Page::new(inner.width);
        match shown {
            Tab::Details => facts::describe(self.app, &mut page),
            Tab::Logs => log(self.app, &mut page),
            Tab::Events => events(self.app, &mut page),
            Tab::Timeline => timeline(self.app, &mut page),
            Tab::Usage => return self.usage(inner),
        }
        self.app.drawn.shows_log |= shown == Tab::Logs;
        let hidden = page.lines.len().saturating_sub(height);
        let scroll = scroll.min(hidden);
        if is_chosen {
            self.app.detail_scroll = scroll;
        }
        let top = if shown.follows() { hidden - scroll } else { scroll };
        if scroll > 0 || !shown.follows() {
            self.position(area, top, inner.height, page.lines.len());
        }
        page.draw(top, inner, self.buffer);
    }

    fn usage(&mut self, area: Rect) {
        let app = &*self.app;
        let row =
            app.selected().and_then(|it| it.process.as_ref().map(|_| it).or(app.scene.home(it)));
        let Some(row) = row else {
            return put(self.buffer, area, span("nothing to measure", FAINT));
        };
        let halves: [Rect; 2] = Layout::horizontal([Fill(1); 2]).spacing(3).areas(area);
        for (metric, half) in METRICS.iter().zip(halves) {
            let [heading, chart] = Layout::vertical([Length(1), Fill(1)]).areas(half);
            let (values, top) = metric.recent(&row.history, chart.width.into());
            let peak = values.iter().copied().fold(0.0, f32::max);
            let now = values.last().copied().unwrap_or(0.0);
            let line = vec![
                span(metric.name, FAINT),
                span(format!(" {}", (metric.format)(now)), STRONG),
                span(format!("  peak {}  {}", (metric.format)(peak), row.title), FAINT),
            ];
            put(self.buffer, heading, line);
            let full = u64::from(chart.height) * 8;
            let bars = values.iter().map(|value| ((value / top * full as f32) as u64).max(1));
            Sparkline::default()
                .data(bars)
                .max(full)
                .style(metric.style)
                .render(chart, self.buffer);
        }
    }
}

/// A quantity whose history a row keeps, such as CPU or memory.
pub(super) struct Metric {
    name: &'static str,
    of: fn(&Usage) -> f32,
    format: fn(f32) -> String,
    /// The top of the scale is at least this, so that noise does not look like load.
    floor: f32,
    style: Style,
}

pub(super) const METRICS: [Metric; 2] = [
    Metric {
        name: "cpu",
        of: |it| it.cpu,
        format: percent,
        floor: 5.0,
        style: Style::new().green(),
    },
    Metric { name: "memory", of: |it| it.memory_kib, format: memory, floor: 1024.0, style: ACCENT },
];

impl Metric {
    /// The last values, and the top of their scale.
    fn recent(&self, history: &[Usage], count: usize) -> (Vec<f32>, f32) {
        let values: Vec<_> =
            history[history.len().saturating_sub(count)..].iter().map(self.of).collect();
        let top = values.iter().copied().fold(self.floor, f32::max) * 1.2;
        (values, top)
    }

    /// The present value, and the history on the same line.
    pub(super) fn line(&self, history: &[Usage], width: usize) -> Line<'static> {
        const BARS: [char; 8] = ['▁', '▂', '▃', '▄', '▅', '▆', '▇', '█'];
        let (values, top) = self.recent(history, width.saturating_sub(17).clamp(1, 40));
        let now = (self.format)(values.last().copied().unwrap_or(0.0));
        let bars: String =
            values.iter().map(|it| BARS[((it / top * 7.0) as usize).min(7)]).collect();
        vec![Page::label(self.name), plain(format!("{now:7}")), span(bars, self.style)].into()
    }
}

fn label(app: &App, tab: Tab, is_shown: bool) -> Vec<Span<'static>> {
    let name = match tab {
        Tab::Details => "Details",
        Tab::Logs if app.stderr => "Logs: stderr",
        Tab::Logs => "Logs",
        Tab::Events => "Events",
        Tab::Usage => "Usage",
        Tab::Timeline => "Timeline",
    };
    let style = match is_shown {
        true if app.focus == Focus::Detail && app.tab == tab => ACCENT.bold(),
        true => STRONG,
        false => FAINT,
    };
    vec![span(format!(" {} ", tab as usize + 1), ACCENT), span(name, style), plain(" ")]
}

fn log(app: &App, page: &mut Page) {
    let Some(source) = app.log_source().filter(|_| app.mode != Mode::Saved) else {
        let why = if app.mode == Mode::Saved { "a snapshot has no logs" } else { "select a task" };
        return page.text(why, FAINT);
    };
    let (task, stream) = (&source.task.name, if source.stderr { "stderr" } else { "stdout" });
    match app.log.as_ref().filter(|(of, _)| *of == source).map(|(_, text)| text) {
        None => page.text("reading…", FAINT),
        Some(Err(why)) => page.text(format!("cannot read the log: {why}"), Tone::Unknown.style()),
        Some(Ok(text)) if text.is_empty() => {
            page.text(format!("{task} has written nothing to {stream}; e switches"), FAINT);
        }
        Some(Ok(text)) => {
            for line in text.lines() {
                let line = opsctl::model::text::shorten(line, LONGEST_LOG_LINE);
                page.text(line.replace('\t', "    "), Style::new());
            }
        }
    }
}

fn events(app: &App, page: &mut Page) {
    let task = app.selected().and_then(|row| app.scene.task_of(row));
    let status = task.and_then(|task| app.scene.allocation(&task.alloc)?.task(&task.name));
    let Some(status) = status else { return page.text("select a task", FAINT) };
    let width = status.events.iter().map(|event| event.kind.len()).max().unwrap_or(0).min(24);
    for event in &status.events {
        let kind = span(format!("{:width$}  ", event.kind), STRONG);
        page.hang(vec![clock(app, event.time), kind], &event.message, Style::new());
    }
    if status.events.is_empty() {
        page.text(format!("{} has no events", status.name), FAINT);
    }
}

fn timeline(app: &App, page: &mut Page) {
    for change in &app.timeline {
        let symbol = span(format!("{} ", change.tone.symbol()), change.tone.style());
        page.hang(vec![clock(app, change.time), symbol], &change.text, Style::new());
    }
}

/// A time of day, with the date unless it is today.
fn clock(app: &App, time: Timestamp) -> Span<'static> {
    let [time, today] =
        [time, app.scene.observation.taken].map(|it| it.to_zoned_datetime(app.zone.clone()));
    let format = if time.date() == today.date() { "%H:%M:%S  " } else { "%b %d %H:%M:%S  " };
    span(time.strftime(format).to_string(), FAINT)
}
