//! The one dialog that can be open: the help, a plan, or an action's result.

use opsctl::model::Problem;
use opsctl::model::text::{self, shell_words};
use opsctl::remedy::{Outcome, Plan, ProcessSummary};
use ratatui::layout::Constraint::Length;
use ratatui::layout::{Margin, Rect};
use ratatui::style::{Color, Style};
use ratatui::text::{Line, Span};
use ratatui::widgets::{Block, BorderType, Widget};

use super::Canvas;
use super::bars::spinner;
use super::text::{Page, cells, plain, put, put_right, span};
use crate::ui::app::{ActionId, App, Choice, Dialog, Spot, choices};
use crate::ui::keys::HELP;
use crate::ui::theme::{ACCENT, FAINT, STRONG, Tone};

const WIDEST: u16 = 100;
/// The width of a column of the help.
const COLUMN: usize = 37;

/// A button's word, and whether it accepts the plan.
type Button = (String, bool);

impl Canvas<'_> {
    pub(super) fn dialog(&mut self, body: Rect) {
        let app = &*self.app;
        let Some(dialog) = &app.dialog else { return };
        let width = body.width.min(if matches!(dialog, Dialog::Help) { 80 } else { WIDEST });
        let mut page = Page::new(width - 4);
        let mut buttons = vec![("Close".to_owned(), false)];
        let mut places = Vec::new();
        let (title, tone) = match dialog {
            Dialog::Help => help(&mut page),
            Dialog::Confirm { verb, action, plan, .. } => {
                places = options(&choices(action), &mut page);
                if !plan.is_empty() {
                    buttons = vec![("Cancel".to_owned(), false), (capitalised(verb.word()), true)];
                }
                confirm(plan, &mut page)
            }
            Dialog::Refused(verb, refusal) => {
                problem(refusal, &mut page);
                page.text("Nothing has changed.", FAINT);
                (format!("Cannot {}", verb.word()), Tone::Warning)
            }
            Dialog::Elsewhere(verb, command) => {
                let node = app.scene.report.agent.place();
                page.text(
                    format!("This needs the node's processes. Run it on {node}, as root:"),
                    Style::new(),
                );
                page.gap();
                page.hang(plain("  "), shell_words(command), ACCENT);
                page.gap();
                page.text("It looks at the node afresh, and shows its plan before it acts.", FAINT);
                (format!("{} on {node}", capitalised(verb.word())), Tone::Busy)
            }
            Dialog::Underway(id) => {
                buttons = vec![("Hide".to_owned(), false)];
                underway(app, *id, &mut page)
            }
            Dialog::Ended(title, outcome) => (title.clone(), ended(outcome, &mut page)),
        };
        let accept = matches!(dialog, Dialog::Confirm { accept: true, .. });

        // The border, and the buttons with a line above them.
        let area = body.centered(Length(width), Length(cells(page.lines.len()).saturating_add(4)));
        self.buffer.set_style(body, FAINT.fg(Color::Reset).not_bold().not_reversed());
        self.clear(area);
        Block::bordered()
            .border_type(BorderType::Rounded)
            .border_style(tone.style())
            .title(span(format!(" {title} "), tone.style().bold()))
            .render(area, self.buffer);
        let inner = area.inner(Margin::new(2, 1));
        let content = Rect { height: inner.height.saturating_sub(2), ..inner };
        let hidden = page.lines.len().saturating_sub(content.height.into());
        let top = self.app.dialog_scroll.min(hidden);
        page.draw(top, content, self.buffer);

        self.app.dialog_scroll = top;
        self.app.drawn.spots.clear();
        for (choice, place) in places.into_iter().enumerate() {
            if let Some(row) = place.y.checked_sub(cells(top)) {
                let place = Rect { x: content.x + place.x, y: content.y + row, ..place };
                self.spot(place.intersection(content), Spot::Choice(choice));
            }
        }
        (self.app.drawn.page, self.app.drawn.shows_plan) = (content.height.into(), true);
        let foot = Rect { y: inner.bottom() - 1, height: 1, ..inner };
        let room = self.buttons(foot, buttons, accept);
        if top < hidden {
            let more = format!("↓ {} more", text::count(hidden - top, "line"));
            put(self.buffer, room, span(more, Tone::Warning.style().bold()));
        }
    }

    /// Returns the remaining area. The chosen button has arrows, since colour may be off.
    fn buttons(&mut self, mut area: Rect, buttons: Vec<Button>, accept: bool) -> Rect {
        for (word, accepts) in buttons.into_iter().rev() {
            let colour = if accepts { Tone::Critical.style() } else { ACCENT };
            let button = match accepts == accept {
                true => span(format!("[ ▶ {word} ]"), colour.bold().reversed()),
                false => span(format!("[   {word} ]"), colour),
            };
            let width = cells(button.width()).min(area.width);
            let place = Rect { x: area.right() - width, width, ..area };
            self.spot(place, Spot::Button { accept: accepts });
            area = put_right(self.buffer, area, vec![plain("  "), button]);
        }
        area
    }
}

fn capitalised(word: &str) -> String {
    let mut letters = word.chars();
    letters.next().into_iter().flat_map(char::to_uppercase).chain(letters).collect()
}

fn help(page: &mut Page) -> (String, Tone) {
    let column = |sections: &[(&str, &[(&str, &str)])]| {
        let mut lines: Vec<Vec<Span>> = Vec::new();
        for (heading, keys) in sections {
            lines.push(vec![span(format!("{heading:COLUMN$}"), STRONG)]);
            lines.extend(keys.iter().map(|(key, meaning)| {
                vec![span(format!("{key:10}"), ACCENT), plain(format!("{meaning:0$}", COLUMN - 10))]
            }));
            lines.push(Vec::new());
        }
        lines.pop();
        lines
    };
    let lines = if page.width >= 2 * COLUMN {
        let pairs = column(&HELP[..2]).into_iter().zip(column(&HELP[2..]));
        pairs.map(|(left, right)| [left, right].concat()).collect()
    } else {
        column(&HELP)
    };
    page.lines.extend(lines.into_iter().map(Line::from));
    let legend = [
        (Tone::Critical, "critical"),
        (Tone::Warning, "warning"),
        (Tone::Unknown, "unchecked"),
        (Tone::Good, "running"),
        (Tone::Busy, "changing"),
        (Tone::Past, "ended"),
    ];
    let legend =
        legend.map(|(tone, word)| span(format!("{} {word}  ", tone.symbol()), tone.style()));
    page.lines.push(legend.to_vec().into());
    ("Keys".to_owned(), Tone::Busy)
}

/// Returns the place of each choice within the page.
fn options(choices: &[Choice], page: &mut Page) -> Vec<Rect> {
    let (mut places, mut group) = (Vec::new(), "");
    for (digit, choice) in (1..).zip(choices) {
        let label = match choice.is_on {
            true => span(format!("[{}]", choice.label), STRONG.reversed()),
            false => plain(format!(" {} ", choice.label)),
        };
        let entry = Line::from(vec![span(digit.to_string(), ACCENT), label, plain(" ")]);
        let is_new = std::mem::replace(&mut group, choice.group) != group;
        if is_new || page.lines.last().is_none_or(|it| it.width() + entry.width() > page.width) {
            page.lines.push(Page::label(if is_new { group } else { "" }).into());
        }
        let y = cells(page.lines.len() - 1);
        if let Some(line) = page.lines.last_mut() {
            places.push(Rect { x: cells(line.width()), y, width: cells(entry.width()), height: 1 });
            line.extend(entry);
        }
    }
    if !choices.is_empty() {
        page.gap();
    }
    places
}

fn confirm(plan: &Plan, page: &mut Page) -> (String, Tone) {
    page.styled_field("host", [plan.agent.place()], STRONG);
    page.field("agent", [plan.agent.to_string()]);
    page.styled_field("command", [shell_words(&plan.command)], ACCENT);
    page.gap();
    page.styled_field("plan", plan.is_empty().then_some("nothing to do"), STRONG);
    page.styled_field("plan", &plan.steps, STRONG);
    processes("processes", &plan.processes, page);
    page.field("spared", &plan.left_alone);
    page.field("then", &plan.follows);
    match plan.is_empty() {
        true => ("Nothing to do".to_owned(), Tone::Busy),
        false => (format!("{} on {}?", plan.title, plan.agent.place()), Tone::Warning),
    }
}

fn processes(mut label: &str, processes: &[ProcessSummary], page: &mut Page) {
    for ProcessSummary { pid, user, command, .. } in processes {
        let facts = plain(format!("{:<8}{user:<8} ", pid.0));
        let command = span(text::shorten(command, WIDEST.into()), FAINT);
        page.lines.push(vec![Page::label(std::mem::take(&mut label)), facts, command].into());
    }
}

fn underway(app: &App, id: ActionId, page: &mut Page) -> (String, Tone) {
    let Some(action) = app.underway.iter().find(|it| it.id == id) else {
        return Default::default();
    };
    let mut past: Vec<_> = action.steps.iter().map(ToString::to_string).collect();
    let now = &past.pop().unwrap_or_else(|| "starting".to_owned());
    for stage in &past[past.len().saturating_sub(5)..] {
        page.hang(plain("  "), stage, FAINT);
    }
    page.hang(span(format!("{} ", spinner(app, action)), ACCENT), now, Style::new());
    let elapsed = text::span(app.now.duration_since(action.started));
    (format!("{} · {elapsed}", action.title), Tone::Busy)
}

fn ended(outcome: &Outcome, page: &mut Page) -> Tone {
    match &outcome.problem {
        Some(failure) => problem(failure, page),
        None if outcome.changed => page.text("✓ Done and verified", Tone::Good.style().bold()),
        None => page.text("✓ Nothing was left to change", Tone::Good.style().bold()),
    }
    for note in &outcome.notes {
        page.hang(plain("  "), note, Style::new());
    }
    page.field("warning", &outcome.warnings);
    processes("survivors", &outcome.survivors, page);
    if outcome.problem.is_none() { Tone::Good } else { Tone::Critical }
}

fn problem(problem: &Problem, page: &mut Page) {
    page.hang(span("✗ ", Tone::Critical.style().bold()), &problem.message, STRONG);
    page.field("hint", Some(&problem.hint).filter(|hint| !hint.is_empty()));
}
