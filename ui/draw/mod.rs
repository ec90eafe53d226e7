//! Draws the screen. It changes nothing in the state except the layout that it has worked out.

mod bars;
mod columns;
mod detail;
mod dialog;
mod facts;
mod header;
mod lists;
mod log;
mod text;
mod usage;

use ratatui::buffer::Buffer;
use ratatui::layout::Constraint::{Fill, Length};
use ratatui::layout::{Layout, Margin, Rect};
use ratatui::text::Line;
use ratatui::widgets::{Block, BorderType, Borders, Widget};

use self::text::{Page, cells, put, put_right, span};
use super::Theme;
use super::app::{App, Drawn, Focus, List, Spot};
use super::theme::{ACCENT, FAINT, STRONG};

const SMALLEST: (u16, u16) = (40, 12);
/// From this height on, panes have whole borders. Below it they have a rule on top.
const BOXED_HEIGHT: u16 = 32;

struct Canvas<'a> {
    app: &'a mut App,
    buffer: &'a mut Buffer,
    is_boxed: bool,
}

pub(super) fn screen(app: &mut App, theme: Theme, buffer: &mut Buffer) {
    let area = buffer.area;
    app.drawn = Drawn::default();
    if area.width < SMALLEST.0 || area.height < SMALLEST.1 {
        let mut page = Page::new(area.width);
        page.text(format!("opsctl needs {}x{} or more; q quits", SMALLEST.0, SMALLEST.1), STRONG);
        page.draw(0, area, buffer);
    } else {
        Canvas { app, buffer, is_boxed: area.height >= BOXED_HEIGHT }.everything(area);
    }
    theme.reduce(buffer);
}

impl Canvas<'_> {
    fn everything(&mut self, area: Rect) {
        let has_status = self.app.notice.is_some() || !self.app.underway.is_empty();
        let [header, body, keys] = Layout::vertical([Length(2), Fill(1), Length(1)]).areas(area);
        // The status line takes its row from the lowest pane, so that the lists stay still.
        let status = Rect { y: keys.y - 1, ..keys };
        let above_status =
            |pane: Rect| Rect { height: pane.height.saturating_sub(has_status.into()), ..pane };
        self.header(header);
        match (self.app.is_zoomed, self.app.focus) {
            (true, Focus::List(list)) => self.list(list, above_status(body)),
            (true, Focus::Detail) => self.detail(above_status(body)),
            (false, _) => {
                let [findings, left, right, detail] = self.panes(body);
                for (&list, area) in self.app.lists().iter().zip([findings, left, right]) {
                    self.list(list, area);
                }
                self.detail(above_status(detail));
            }
        }
        self.status_line(status);
        self.dialog(body);
        self.key_bar(keys);
    }

    fn panes(&self, body: Rect) -> [Rect; 4] {
        let border = if self.is_boxed { 2 } else { 1 };
        let findings = cells(self.app.pane(List::Findings).lines.len());
        let findings = findings.clamp(1, (body.height / 7).max(1)) + border;
        let detail = if body.height < 15 { 3 } else { (body.height / 3).min(22) };
        let [findings, trees, detail] =
            Layout::vertical([Length(findings), Fill(1), Length(detail)]).areas(body);
        if !self.app.lists().contains(&List::Processes) {
            return [findings, trees, Rect::ZERO, detail];
        }
        // In steps, so that the panes do not shift with every change of a status.
        let needed =
            columns::full_width(self.app, List::Allocations).min(1000).next_multiple_of(8) + 2;
        let left = needed.max(trees.width * 2 / 5).max(40).min(trees.width / 2);
        let [allocations, processes] = Layout::horizontal([Length(left), Fill(1)])
            .spacing(u16::from(!self.is_boxed))
            .areas(trees);
        [findings, allocations, processes, detail]
    }

    /// Draws a pane's border and title, and returns the room inside.
    fn frame(&mut self, area: Rect, focus: Option<Focus>, title: Line<'static>) -> Rect {
        let has_focus = focus == Some(self.app.focus);
        let block = Block::new()
            .borders(if self.is_boxed { Borders::ALL } else { Borders::TOP })
            .border_type(BorderType::Rounded)
            .border_style(if has_focus { ACCENT } else { FAINT });
        let inner = block.inner(area);
        block.render(area, self.buffer);
        let top = Rect { height: area.height.min(1), ..area.inner(Margin::new(1, 0)) };
        let titled = Rect { width: cells(title.width()).min(top.width), ..top };
        self.clear(titled);
        put(self.buffer, titled, title);
        if let Some(focus) = focus {
            self.spot(area, Spot::Pane(focus));
        }
        if has_focus {
            self.app.drawn.page = inner.height.into();
        }
        inner
    }

    /// Says on a pane's top border that there is more than it shows, if the title leaves room.
    fn position(&mut self, area: Rect, top: usize, shown: u16, total: usize) {
        if total <= shown.into() || area.is_empty() {
            return;
        }
        let text = format!(" {}-{}/{total} ", top + 1, total.min(top + usize::from(shown)));
        let width = cells(text.len());
        let place = Rect { x: area.right().saturating_sub(width + 1), y: area.y, width, height: 1 };
        if place.positions().all(|at| self.buffer.cell(at).is_some_and(|it| it.symbol() == "─")) {
            self.clear(place);
            put_right(self.buffer, place, span(text, FAINT));
        }
    }

    fn clear(&mut self, area: Rect) {
        ratatui::widgets::Clear.render(area.intersection(self.buffer.area), self.buffer);
    }

    fn spot(&mut self, area: Rect, spot: Spot) {
        self.app.drawn.spots.push((area, spot));
    }
}
