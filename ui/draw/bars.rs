//! The header, the status line and the key bar.

use std::time::Duration;

use opsctl::diagnose::Verdict;
use opsctl::model::text::{self, count};
use ratatui::layout::{Margin, Rect};
use ratatui::text::{Line, Span};

use super::Canvas;
use super::text::{cells, plain, put, put_right, span};
use crate::ui::app::{App, Dialog, Focus, List, Mode, Spot, Underway, Verb};
use crate::ui::keys::Command;
use crate::ui::outline::Key;
use crate::ui::scene::node_status;
use crate::ui::theme::{ACCENT, FAINT, STRONG, Tone};

/// Data older than this is shown as stale.
const OLD: Duration = Duration::from_secs(10);

type KeyHint = (&'static str, &'static str, Option<Command>);

impl Canvas<'_> {
    pub(super) fn header(&mut self, area: Rect) {
        let app = &*self.app;
        let [first, second] = [0, 1].map(|y| Rect { y: area.y + y, height: 1, ..area });
        let (tone, word) = verdict(app);
        let mut line =
            vec![span(format!(" {} {word} ", tone.symbol()), tone.style().bold().reversed())];
        let (answer, report) = (&app.scene.answer, &app.scene.report);
        if let Some(node) = app.scene.allocations.get(&Key::Node) {
            let (status, tone) = node_status(answer);
            let agent = answer.agent.as_ref().map(|it| format!("{} {}", it.kind, it.version));
            line.extend([plain(" "), span(&node.name, STRONG), dot()]);
            if answer.node.is_some() {
                line.extend([span(status, tone.style()), dot()]);
            }
            line.push(plain(agent.as_deref().unwrap_or("no agent")));
        }
        let room = put_right(self.buffer, first, freshness(app));
        if let Some(address) = &report.agent.address {
            let address = span(format!(" at {address}"), FAINT);
            let used: usize = line.iter().map(Span::width).sum();
            line.extend(Some(address).filter(|it| used + it.width() <= room.width.into()));
        }
        put(self.buffer, room, line);
        if app.scene_arrived.is_some() {
            put(self.buffer, second.inner(Margin::new(1, 0)), counts(app));
        }
    }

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
        if app.is_typing {
            let hint = [entry("Enter", "keep"), entry("Esc", "clear")].concat();
            let room = put_right(self.buffer, area, hint);
            let cursor = span(" ", STRONG.reversed());
            let line = vec![span("/", ACCENT), plain(&app.view.filter), cursor];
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

fn dot() -> Span<'static> {
    span(" · ", FAINT)
}

fn entry(key: &str, word: &str) -> Vec<Span<'static>> {
    vec![span(key, ACCENT.bold()), plain(format!(" {word}  "))]
}

/// The node is healthy only if all was checked and nothing is even suspected.
fn verdict(app: &App) -> (Tone, &'static str) {
    let report = &app.scene.report;
    match report.verdict() {
        _ if app.scene_arrived.is_none() => (Tone::Busy, "LOOKING"),
        Verdict::Critical => (Tone::Critical, "CRITICAL"),
        Verdict::Incomplete => (Tone::Unknown, "UNKNOWN"),
        Verdict::Warnings => (Tone::Warning, "WARNING"),
        Verdict::Healthy if !report.suspected.is_empty() => (Tone::Busy, "CHECKING"),
        Verdict::Healthy => (Tone::Good, "HEALTHY"),
    }
}

fn freshness(app: &App) -> Vec<Span<'static>> {
    let Some(arrived) = app.scene_arrived else { return Vec::new() };
    let age = app.now.duration_since(arrived);
    let label = |word| [plain(" "), span(format!(" {word} "), Tone::Warning.style().reversed())];
    let labels = [
        (app.mode == Mode::Saved, "SNAPSHOT"),
        (app.mode == Mode::ReadOnly, "READ-ONLY"),
        (app.held.is_some(), "PAUSED"),
    ];
    let time = match app.mode {
        Mode::Saved => {
            let taken = app.scene.observation.taken.to_zoned_datetime(app.zone.clone());
            plain(format!(" {} ", taken.strftime("%Y-%m-%d %H:%M")))
        }
        Mode::Live | Mode::ReadOnly => {
            let style = if age < OLD { FAINT } else { Tone::Warning.style().bold() };
            span(format!(" updated {} ago ", text::span(age)), style)
        }
    };
    labels.into_iter().filter(|(on, _)| *on).flat_map(|(_, it)| label(it)).chain([time]).collect()
}

fn counts(app: &App) -> Vec<Span<'static>> {
    let (scene, report) = (&app.scene, &app.scene.report);
    let live = || scene.answer.listed().iter().filter(|it| !it.client_status.is_finished());
    let jobs: std::collections::HashSet<_> = live().map(|it| (&it.namespace, &it.job)).collect();
    let runs = &report.analysis.attribution.runs;
    let number = count(report.incidents().count(), "incident");
    let incidents = match report.incidents().next() {
        Some(worst) => span(number, Tone::from(worst.headline.severity).style().bold()),
        None if report.is_complete() => plain("no incidents"),
        None => span("not fully checked", Tone::Unknown.style()),
    };
    let counts = [
        Some(count(jobs.len(), "job")),
        Some(count(live().count(), "allocation")),
        Some(count(runs.len(), "run")),
        Some(count(runs.iter().map(|run| run.members.len()).sum(), "task process")),
        (!report.tasks_of_other_drivers().is_empty()).then(|| "some tasks unchecked".to_owned()),
        (!report.ignored.is_empty()).then(|| format!("{} ignored", report.ignored.len())),
    ];
    let counts = counts.into_iter().flatten().flat_map(|it| [dot(), plain(it)]);
    std::iter::once(incidents).chain(counts).collect()
}

fn offers(app: &App) -> Vec<KeyHint> {
    let offer = |when: bool, key, word, command| when.then_some((key, word, Some(command)));
    let act = |key, verb| offer(app.intent(verb).is_ok(), key, verb.word(), Command::Act(verb));
    let is_live = app.mode != Mode::Saved;
    let has_findings = app.scene.findings.rows.iter().any(|row| row.ended.is_none());
    let in_tree = matches!(app.focus, Focus::List(List::Allocations | List::Processes));
    let other_log = if app.stderr { "stdout" } else { "stderr" };
    let other_scope = if app.view.whole_host { "agent only" } else { "host" };
    let offers = [
        offer(app.is_zoomed, "Esc", "back", Command::Back),
        offer(!app.is_zoomed && !app.view.filter.is_empty(), "Esc", "clear filter", Command::Back),
        offer(app.held.is_some(), "p", "resume", Command::Pause),
        act("r", Verb::Reap),
        act("a", Verb::Adopt),
        act("U", Verb::UndoDrain),
        offer(has_findings, "n", "next finding", Command::NextFinding(1)),
        offer(true, "Tab", "pane", Command::NextPane(1)),
        offer(!app.is_zoomed, "Enter", "details", Command::Open),
        act("R", Verb::Restart),
        act("S", Verb::Stop),
        act("D", Verb::Drain),
        offer(true, "/", "filter", Command::Filter),
        offer(true, "H", other_scope, Command::WholeHost),
        offer(true, "s", "sort", Command::Sort),
        offer(in_tree, "Space", "fold", Command::ToggleFold),
        offer(is_live && app.drawn.shows_log, "e", other_log, Command::OtherLog),
        offer(!app.is_zoomed, "z", "zoom", Command::Zoom),
        offer(is_live && app.held.is_none(), "p", "pause", Command::Pause),
        offer(is_live, "w", "snapshot", Command::Save),
    ];
    offers.into_iter().flatten().collect()
}

fn dialog_offers(dialog: &Dialog) -> Vec<KeyHint> {
    let (scroll, back) = (("↑ ↓", "scroll", None), Some(Command::Back));
    match dialog {
        Dialog::Confirm { plan, .. } if !plan.is_empty() => {
            vec![("← →", "choose", None), ("Enter", "press", None), scroll, ("Esc", "cancel", back)]
        }
        Dialog::Underway(_) => vec![("Esc", "hide; the action goes on", back)],
        _ => vec![scroll, ("Esc", "close", back)],
    }
}
