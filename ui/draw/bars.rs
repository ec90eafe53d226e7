//! The status line and the key bar.

use ratatui::layout::{Margin, Rect};
use ratatui::text::{Line, Span};

use super::Canvas;
use super::text::{cells, plain, put, put_right, span};
use crate::ui::app::{
    App, Dialog, Field, Focus, List, Mode, Role, Spot, Tab, Underway, Verb, choices,
};
use crate::ui::keys::Command;
use crate::ui::scene::Scope;
use crate::ui::theme::{ACCENT, STRONG, Tone};

type KeyHint = (&'static str, &'static str, Option<Command>);

impl Canvas<'_> {
    pub(super) fn status_line(&mut self, area: Rect) {
        let app = &*self.app;
        let (tone, text) = match (&app.notice, app.underway.last()) {
            (Some(notice), _) => (notice.tone, format!("▶ {}", notice.text)),
            (None, Some(action)) => {
                let step = action.steps.last().map_or("starting".to_owned(), ToString::to_string);
                (Tone::Busy, format!("{} {}: {step}", spinner(app, action), action.title))
            }
            (None, None) => return,
        };
        put(self.buffer, area.inner(Margin::new(1, 0)), span(text, tone.style().bold()));
    }

    /// Shows the keys that work now, the most useful first, as many as fit.
    pub(super) fn key_bar(&mut self, area: Rect) {
        let app = &*self.app;
        let mut area = area.inner(Margin::new(1, 0));
        if let Some(field) = app.typing {
            let hint = [entry("Enter", "keep"), entry("Esc", "clear")].concat();
            let room = put_right(self.buffer, area, hint);
            let cursor = span(" ", STRONG.reversed());
            let text = if field == Field::Filter { &app.view.filter } else { &app.log.search };
            let line = vec![span("/", ACCENT), plain(text), cursor];
            return put(self.buffer, room, line);
        }
        let offers = app.dialog.as_ref().map_or_else(|| offers(app), dialog_offers);
        if app.dialog.is_none() {
            for (key, word, command) in [("q", "quit", Command::Quit), ("?", "help", Command::Help)]
            {
                let room = put_right(self.buffer, area, entry(key, word));
                let width = area.width - room.width;
                self.spot(Rect { x: room.right(), width, ..area }, Spot::Key(command));
                area = room;
            }
        }
        for (key, word, command) in offers {
            let line = Line::from(entry(key, word));
            let width = cells(line.width());
            if width > area.width {
                break;
            }
            put(self.buffer, area, line);
            if let Some(command) = command {
                self.spot(Rect { width, ..area }, Spot::Key(command));
            }
            area = Rect { x: area.x + width, width: area.width - width, ..area };
        }
    }
}

pub(super) fn spinner(app: &App, action: &Underway) -> &'static str {
    ["◐", "◓", "◑", "◒"][(app.now.duration_since(action.started).as_millis() / 250 % 4) as usize]
}

fn entry(key: &str, word: &str) -> Vec<Span<'static>> {
    vec![span(key, ACCENT.bold()), plain(format!(" {word}  "))]
}

fn offers(app: &App) -> Vec<KeyHint> {
    let offer = |when: bool, key, word, command| when.then_some((key, word, Some(command)));
    let act = |key, verb| offer(app.intent(verb).is_ok(), key, verb.word(), Command::Act(verb));
    let is_live = app.mode != Mode::Saved;
    let has_findings = app.scene.findings.rows.iter().any(|row| row.ended.is_none());
    let in_tree = matches!(app.focus, Focus::List(List::Allocations | List::Processes));
    let shows_log = is_live && app.drawn.tabs.contains(&Tab::Logs);
    let (is_own, on_nodes) = (app.scope == Scope::Agent, app.focus == Focus::List(List::Nodes));
    let has_cluster = app.role != Role::Alone && app.scope != Scope::Cluster;
    let other_processes = if app.view.whole_host { "agent only" } else { "host" };
    let other_wrapping = if app.log.is_unwrapped { "wrap" } else { "unwrap" };
    let way_back = match (&app.scope, &app.role) {
        _ if app.is_searching() => Some("clear search"),
        _ if app.is_zoomed => Some("back"),
        _ if !app.view.filter.is_empty() => Some("clear filter"),
        _ if app.focus == Focus::Detail => None,
        (Scope::Node(_), _) => Some("cluster"),
        (Scope::Cluster, Role::Client(_)) => Some("this node"),
        _ => None,
    };
    let offers = [
        way_back.map(|word| ("Esc", word, Some(Command::Back))),
        offer(app.held.is_some(), "p", "resume", Command::Pause),
        offer(app.is_searching(), "n N", "next, previous match", Command::Next(1)),
        offer(app.is_in_log(), "/", "search", Command::Search),
        offer(
            shows_log && app.tab == Tab::Logs,
            "e",
            app.log.streams.next().name(),
            Command::OtherStreams,
        ),
        offer(shows_log && app.tab == Tab::Logs, "W", other_wrapping, Command::Wrap),
        offer(on_nodes, "Enter", "open node", Command::Open),
        act("r", Verb::Reap),
        act("a", Verb::Adopt),
        act("U", Verb::UndoDrain),
        offer(has_findings && !app.is_searching(), "n", "next finding", Command::Next(1)),
        offer(true, "Tab", "pane", Command::NextPane(1)),
        offer(!app.is_zoomed && !on_nodes, "Enter", "details", Command::Open),
        act("x", Verb::Shell),
        act("R", Verb::Restart),
        act("K", Verb::Signal),
        act("S", Verb::Stop),
        act("J", Verb::StopJob),
        act("D", Verb::Drain),
        offer(!app.is_in_log(), "/", "filter", Command::Search),
        offer(has_cluster && is_own, "C", "cluster", Command::Cluster),
        offer(true, "y", "copy id", Command::CopyId),
        offer(true, "c", "copy command", Command::CopyCommandLine),
        offer(is_own, "H", other_processes, Command::WholeHost),
        offer(is_own, "s", "sort", Command::Sort),
        offer(in_tree, "Space", "fold", Command::ToggleFold),
        act("L", Verb::Release),
        offer(!app.is_zoomed, "z", "zoom", Command::Zoom),
        offer(is_live && app.held.is_none(), "p", "pause", Command::Pause),
        offer(is_live && is_own, "w", "snapshot", Command::Save),
    ];
    offers.into_iter().flatten().collect()
}

fn dialog_offers(dialog: &Dialog) -> Vec<KeyHint> {
    let (scroll, back) = (("↑ ↓", "scroll", None), Some(Command::Back));
    let copy = ("c", "copy", Some(Command::CopyCommandLine));
    match dialog {
        Dialog::Confirm { plan, action, .. } if !plan.is_empty() => {
            let mut offers =
                vec![("← →", "choose", None), ("Enter", "press", None), ("Esc", "cancel", back)];
            offers.extend((!choices(action).is_empty()).then_some(("1-9", "options", None)));
            offers.into_iter().chain([scroll, copy]).collect()
        }
        Dialog::Elsewhere(..) => vec![copy, ("Esc", "close", back)],
        Dialog::Underway(_) => vec![("Esc", "hide; the action goes on", back)],
        _ => vec![scroll, ("Esc", "close", back)],
    }
}
