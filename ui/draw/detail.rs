//! The detail pane and its tabs.

use jiff::Timestamp;
use ratatui::layout::Constraint::Fill;
use ratatui::layout::{Layout, Margin, Rect};
use ratatui::style::Style;
use ratatui::text::{Line, Span};

use super::text::{Page, cells, plain, span};
use super::{Canvas, facts};
use crate::ui::app::{App, Focus, Mode, Spot, Tab};
use crate::ui::keys::Command;
use crate::ui::log::Streams;
use crate::ui::scene::Scope;
use crate::ui::spec::SpecLine;
use crate::ui::theme::{ACCENT, FAINT, STRONG, Tone};

/// From this width on, the details stay in view beside the other tabs.
const TWO_TABS: u16 = 140;

impl Canvas<'_> {
    pub(super) fn detail(&mut self, area: Rect) {
        let chosen = self.app.tab;
        if area.width < TWO_TABS || self.app.is_zoomed {
            return self.tab(area, &Tab::ALL, chosen);
        }
        let [left, right] =
            Layout::horizontal([Fill(11), Fill(9)]).spacing(u16::from(!self.is_boxed)).areas(area);
        let beside = match (self.app.mode, &self.app.scope) {
            (Mode::Saved, _) => Tab::Events,
            (_, Scope::Cluster) => Tab::Timeline,
            _ => Tab::Logs,
        };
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

        self.app.drawn.tabs.push(shown);
        let inner = inner.inner(Margin::new(1, 0));
        let mut scroll = if is_chosen { self.app.detail_scroll } else { 0 };
        let mut page = |write| self.page(write, shown, inner, &mut scroll);
        let (top, rows) = match shown {
            Tab::Details => page(facts::describe),
            Tab::Events => page(events),
            Tab::Timeline => page(timeline),
            Tab::Spec => page(spec),
            // Its marks take the place of the margin.
            Tab::Logs => {
                self.log(inner.union(Rect { x: inner.x.saturating_sub(1), ..inner }), &mut scroll)
            }
            Tab::Usage => return self.charts(inner),
        };
        if is_chosen {
            self.app.detail_scroll = scroll;
        }
        if scroll > 0 || !shown.follows() {
            self.position(area, top, inner.height, rows);
        }
    }

    /// Returns the first row that it shows, and how many there are.
    fn page(
        &mut self,
        write: fn(&App, &mut Page),
        tab: Tab,
        area: Rect,
        scroll: &mut usize,
    ) -> (usize, usize) {
        let mut page = Page::new(area.width);
        write(self.app, &mut page);
        let rows = page.lines.len();
        let hidden = rows.saturating_sub(area.height.into());
        *scroll = (*scroll).min(hidden);
        let top = if tab.follows() { hidden - *scroll } else { *scroll };
        page.draw(top, area, self.buffer);
        (top, rows)
    }
}

fn label(app: &App, tab: Tab, is_shown: bool) -> Vec<Span<'static>> {
    let name = match tab {
        Tab::Details => "Details",
        Tab::Logs => &log_label(app),
        Tab::Events => "Events",
        Tab::Usage => "Usage",
        Tab::Timeline => "Timeline",
        Tab::Spec => "Spec",
    };
    let style = match is_shown {
        true if app.focus == Focus::Detail && app.tab == tab => ACCENT.bold(),
        true => STRONG,
        false => FAINT,
    };
    vec![span(format!(" {} ", tab as usize + 1), ACCENT), span(name, style), plain(" ")]
}

fn log_label(app: &App) -> String {
    let mut label = "Logs".to_owned();
    if app.log.streams != Streams::Both {
        label += &format!(": {}", app.log.streams.name());
    }
    if app.is_searching() {
        label += &match app.log.matching().len() {
            0 => ", held, no match".to_owned(),
            all => format!(", held, match {}/{all}", all.saturating_sub(app.log.matches_back)),
        };
    }
    label
}

fn spec(app: &App, page: &mut Page) {
    let Some(job) = app.selected_job().filter(|_| app.mode != Mode::Saved) else {
        let why = if app.mode == Mode::Saved { "a snapshot has no jobs" } else { "select a job" };
        return page.text(why, FAINT);
    };
    match app.spec.as_ref().filter(|(of, _)| *of == job).map(|(_, lines)| lines) {
        None => page.text("reading…", FAINT),
        Some(Err(why)) => {
            page.text(format!("cannot read job {}: {why}", job.id), Tone::Unknown.style())
        }
        Some(Ok(lines)) => {
            for SpecLine { depth, name, value } in lines {
                let style = if value.is_empty() { STRONG } else { ACCENT };
                let lead = format!("{}{name} ", "  ".repeat((*depth).min(page.width / 8)));
                page.hang(span(lead, style), value, Style::new());
            }
        }
    }
}

fn events(app: &App, page: &mut Page) {
    let task = app.selected_task();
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
