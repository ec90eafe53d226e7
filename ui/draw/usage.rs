//! CPU and memory over time, against what the job declares: in one line, and as a chart.

use opsctl::model::text::{count, span as duration};
use ratatui::layout::Constraint::{Fill, Length};
use ratatui::layout::{Layout, Rect};
use ratatui::style::Style;
use ratatui::text::Line;
use ratatui::widgets::{Sparkline, Widget};

use super::Canvas;
use super::text::{Page, cells, memory, percent, plain, put, put_right, resident, span};
use crate::ui::app::App;
use crate::ui::outline::{Row, Usage};
use crate::ui::theme::{ACCENT, FAINT, STRONG};

/// The labels of a chart's scale take this many cells, with the axis.
const SCALE: u16 = 7;

/// A quantity whose history a row keeps.
struct Metric {
    name: &'static str,
    of: fn(&Usage) -> f32,
    format: fn(f32) -> String,
    /// As `format`, but it says if a sum may be too high.
    format_use: fn(Usage) -> String,
    /// The top of the scale is this, doubled as often as it takes. So noise does not look like load.
    floor: f32,
    style: Style,
}

const METRICS: [Metric; 2] = [
    Metric {
        name: "cpu",
        of: |it| it.cpu,
        format: percent,
        format_use: |it| percent(it.cpu),
        floor: 12.5,
        style: Style::new().green(),
    },
    Metric {
        name: "memory",
        of: |it| it.memory_kib,
        format: memory,
        format_use: resident,
        floor: 1024.0,
        style: ACCENT,
    },
];

impl Metric {
    /// The last values, and the top of their scale. That is what the job declares, unless the values
    /// would then be too small to see, or would not fit.
    fn recent(&self, row: &Row, count: usize) -> (Vec<f32>, f32) {
        let history = &row.history[row.history.len().saturating_sub(count)..];
        let values: Vec<_> = history.iter().map(self.of).collect();
        let (peak, declared) =
            (values.iter().copied().fold(0.0, f32::max), (self.of)(&row.declared));
        let top = match declared > 0.0 && (declared / 4.0..=declared).contains(&peak) {
            true => declared,
            false => self.floor * (peak / self.floor).max(1.0).log2().ceil().exp2(),
        };
        (values, top)
    }

    /// `21M of 128M`
    fn present(&self, row: &Row) -> String {
        let (used, declared) = ((self.format_use)(row.shown_usage()), (self.of)(&row.declared));
        if declared > 0.0 { format!("{used} of {}", (self.format)(declared)) } else { used }
    }

    /// The present value, and the history on the same line.
    fn line(&self, row: &Row, width: usize) -> Line<'static> {
        const BARS: [char; 8] = ['▁', '▂', '▃', '▄', '▅', '▆', '▇', '█'];
        let (values, top) = self.recent(row, width.saturating_sub(38).clamp(1, 40));
        let bars: String =
            values.iter().map(|it| BARS[((it / top * 7.0) as usize).min(7)]).collect();
        let (present, scale) = (self.present(row), format!(" 0 to {}", (self.format)(top)));
        let present = plain(format!("{present:15}"));
        vec![Page::label(self.name), present, span(bars, self.style), span(scale, FAINT)].into()
    }
}

/// Says what is wrong with a sum of resident memory, and gives the better figure once it is known.
fn sharing(app: &App, row: &Row) -> Option<String> {
    let processes = Some(row.shown_usage().processes).filter(|&it| it > 1)?;
    let caveat =
        format!("≤ counts shared pages for each of {}", count(processes as usize, "process"));
    Some(match app.memory.as_ref().filter(|(key, _)| *key == row.key) {
        Some((_, bytes)) => {
            format!("{} without repeats (PSS); {caveat}", memory(*bytes as f32 / 1024.0))
        }
        None => caveat,
    })
}

pub(super) fn lines(app: &App, page: &mut Page) {
    if let Some(row) = app.measured().filter(|row| row.shown_usage().memory_kib > 0.0) {
        page.lines.extend(METRICS.iter().map(|metric| metric.line(row, page.width)));
        page.styled_field("", sharing(app, row), FAINT);
    }
}

impl Canvas<'_> {
    pub(super) fn charts(&mut self, area: Rect) {
        let app = &*self.app;
        let Some(row) = app.measured().filter(|_| !app.scene.is_remote()) else {
            return put(self.buffer, area, span("nothing to measure from here", FAINT));
        };
        let columns = (area.width.saturating_sub(2) / 2).saturating_sub(SCALE);
        let covered = app.scene.interval * cells(row.history.len()).min(columns).into();
        let notes = [Some(format!("{}, last {}", row.title, duration(covered))), sharing(app, row)];
        let mut page = Page::new(area.width);
        page.text(notes.into_iter().flatten().collect::<Vec<_>>().join(" · "), FAINT);
        let footer = cells(page.lines.len()).min(area.height / 3);
        let [charts, footer] = Layout::vertical([Fill(1), Length(footer)]).areas(area);
        page.draw(0, footer, self.buffer);
        let halves: [Rect; 2] = Layout::horizontal([Fill(1); 2]).spacing(2).areas(charts);
        for (metric, half) in METRICS.iter().zip(halves) {
            let [heading, chart] = Layout::vertical([Length(1), Fill(1)]).areas(half);
            let [scale, chart] = Layout::horizontal([Length(SCALE), Fill(1)]).areas(chart);
            let (values, top) = metric.recent(row, columns.into());
            let peak = (metric.format)(values.iter().copied().fold(0.0, f32::max));
            let line = vec![
                span(metric.name, FAINT),
                span(format!(" {}", metric.present(row)), STRONG),
                span(format!("  peak {peak}"), FAINT),
            ];
            put(self.buffer, heading, line);
            for (at, place) in (0..).zip(scale.rows()) {
                let label = match at {
                    0 => (metric.format)(top) + "┤",
                    _ if at + 1 == scale.height => "0┤".to_owned(),
                    _ => "│".to_owned(),
                };
                put_right(self.buffer, place, span(label, FAINT));
            }
            let full = u64::from(chart.height) * 8;
            let bars = values.iter().map(|value| ((value / top * full as f32) as u64).max(1));
            let chart = Rect { width: chart.width.min(cells(values.len())), ..chart };
            Sparkline::default()
                .data(bars)
                .max(full)
                .style(metric.style)
                .render(chart, self.buffer);
        }
    }
}
