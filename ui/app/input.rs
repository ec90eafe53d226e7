//! Keys and the mouse.

use std::sync::Arc;

use crossterm::event::{
    Event as Input, KeyCode, KeyEvent, KeyEventKind, KeyModifiers, MouseButton, MouseEvent,
    MouseEventKind,
};

use super::{App, Dialog, Effect, Focus, List, Mode, Spot, Tab};
use crate::ui::keys::{self, Command};
use crate::ui::pane::Fold;
use crate::ui::theme::Tone;

const LONGEST_FILTER: usize = 200;
const LINES_PER_NOTCH: isize = 3;
const PANES: [Focus; 4] = [
    Focus::List(List::Findings),
    Focus::List(List::Allocations),
    Focus::List(List::Processes),
    Focus::Detail,
];

impl App {
    pub(super) fn input(&mut self, input: Input) -> Option<Effect> {
        match input {
            Input::Key(key) if key.kind != KeyEventKind::Release => self.key(key),
            Input::Mouse(mouse) => self.mouse(mouse),
            Input::Paste(text) if self.is_typing => {
                self.type_in(&text);
                None
            }
            _ => None,
        }
    }

    fn key(&mut self, key: KeyEvent) -> Option<Effect> {
        let is_control = key.modifiers.contains(KeyModifiers::CONTROL);
        match (key.code, &mut self.dialog) {
            (KeyCode::Char('u'), _) if self.is_typing && is_control => {
                self.view.filter.clear();
                self.refilter();
            }
            (KeyCode::Char('c'), Some(_)) if is_control => {
                self.dialog = None;
                return self.command(Command::Quit);
            }
            _ if is_control => return self.command(keys::command(key)?),
            (KeyCode::Char(letter), _) if self.is_typing => self.type_in(&letter.to_string()),
            (KeyCode::Backspace, _) if self.is_typing => {
                self.view.filter.pop();
                self.refilter();
            }
            // No letter selects the confirm button, so stray typing cannot confirm a plan.
            (KeyCode::Left, Some(Dialog::Confirm { accept, .. })) => *accept = false,
            (KeyCode::Right, Some(Dialog::Confirm { accept, .. })) => *accept = true,
            (KeyCode::Tab | KeyCode::BackTab, Some(Dialog::Confirm { accept, .. })) => {
                *accept ^= true;
            }
            _ => return self.command(keys::command(key)?),
        }
        None
    }

    fn type_in(&mut self, text: &str) {
        let room = LONGEST_FILTER.saturating_sub(self.view.filter.chars().count());
        self.view.filter.extend(text.chars().filter(|it| !it.is_control()).take(room));
        self.refilter();
    }

    fn mouse(&mut self, mouse: MouseEvent) -> Option<Effect> {
        let position = (mouse.column, mouse.row).into();
        let spot = self.drawn.spots.iter().rfind(|(area, _)| area.contains(position));
        let spot = spot.map(|(_, spot)| *spot);
        let command = match (mouse.kind, spot) {
            (MouseEventKind::ScrollUp, _) => Some(Command::Lines(-LINES_PER_NOTCH)),
            (MouseEventKind::ScrollDown, _) => Some(Command::Lines(LINES_PER_NOTCH)),
            (MouseEventKind::Down(MouseButton::Left), Some(spot)) => match spot {
                Spot::Button { accept } => return self.close_dialog(accept),
                Spot::Key(command) => Some(command),
                Spot::Pane(_) => None,
                Spot::Line(list, line) | Spot::FoldMarker(list, line) => {
                    self.lead = list;
                    self.steer(|pane, outline| pane.select(outline, line));
                    matches!(spot, Spot::FoldMarker(..)).then_some(Command::ToggleFold)
                }
            },
            _ => return None,
        };
        match spot {
            Some(Spot::Pane(focus)) => self.focus_on(focus),
            Some(Spot::Line(list, _) | Spot::FoldMarker(list, _)) => {
                self.focus_on(Focus::List(list))
            }
            _ => {}
        }
        (self.is_untouched, self.is_typing, self.notice) = (false, false, None);
        self.command(command?)
    }

    fn command(&mut self, command: Command) -> Option<Effect> {
        (self.is_untouched, self.notice) = (false, None);
        let has_asked_to_quit = std::mem::take(&mut self.wants_to_quit);
        let page = self.drawn.page.saturating_sub(1).max(1).cast_signed();
        match command {
            Command::Repaint => return Some(Effect::Repaint),
            Command::Suspend => return Some(Effect::Suspend),
            Command::Lines(lines) => self.scroll(lines),
            Command::Pages(pages) => self.scroll(pages * page),
            _ if self.dialog.is_some() => return self.command_in_dialog(command),

            Command::Fold | Command::Unfold | Command::ToggleFold => self.fold(command),
            Command::FoldAll(folded) => self.steer(|pane, outline| pane.fold_all(outline, folded)),
            Command::NextPane(by) => {
                let at = PANES.iter().position(|&it| it == self.focus).unwrap_or(0);
                self.focus_on(PANES[(at + PANES.len()).saturating_add_signed(by) % PANES.len()]);
            }
            Command::NextFinding(by) => self.next_finding(by),
            Command::Open if self.is_typing => self.is_typing = false,
            Command::Open if !(self.is_zoomed && self.focus == Focus::Detail) => {
                (self.focus, self.is_zoomed) = (Focus::Detail, true);
            }
            Command::Open | Command::Back => self.back(),
            Command::Zoom => self.is_zoomed ^= true,
            Command::Show(tab) => self.show_tab(tab),
            Command::OtherLog => {
                self.stderr ^= true;
                self.show_tab(Tab::Logs);
            }
            Command::Filter => self.is_typing = true,
            Command::Sort => {
                self.view.sort = self.view.sort.next();
                self.settle();
            }
            Command::WholeHost => {
                self.view.whole_host ^= true;
                self.settle();
            }
            Command::Pause | Command::Save if self.mode == Mode::Saved => {
                self.notify(Tone::Plain, "this is a saved snapshot");
            }
            Command::Pause => self.toggle_pause(),
            Command::Save => {
                return self.scene_arrived.map(|_| Effect::Save(Arc::clone(&self.scene)));
            }
            Command::Act(verb) => return self.propose(verb),
            Command::Help => self.open(Dialog::Help),
            Command::Quit if self.underway.is_empty() || has_asked_to_quit => {
                return Some(Effect::Quit);
            }
            Command::Quit => {
                self.wants_to_quit = true;
                self.notify(Tone::Warning, "an action is under way; q again leaves it unfinished");
            }
        }
        None
    }

    fn command_in_dialog(&mut self, command: Command) -> Option<Effect> {
        match command {
            Command::Open => {
                self.close_dialog(matches!(self.dialog, Some(Dialog::Confirm { accept: true, .. })))
            }
            Command::Back | Command::Quit | Command::Help => self.close_dialog(false),
            _ => None,
        }
    }

    fn scroll(&mut self, lines: isize) {
        match self.focus {
            _ if self.dialog.is_some() => {
                self.dialog_scroll = self.dialog_scroll.saturating_add_signed(lines);
            }
            Focus::Detail => {
                let lines = if self.tab.follows() { -lines } else { lines };
                self.detail_scroll = self.detail_scroll.saturating_add_signed(lines);
            }
            Focus::List(_) => self.steer(|pane, outline| pane.step(outline, lines)),
        }
    }

    fn fold(&mut self, command: Command) {
        if self.focus == Focus::Detail {
            let by = if command == Command::Fold { Tab::ALL.len() - 1 } else { 1 };
            return self.show_tab(Tab::ALL[(self.tab as usize + by) % Tab::ALL.len()]);
        }
        self.steer(|pane, outline| match (command, pane.fold()) {
            (Command::Fold | Command::ToggleFold, Some(Fold::Open)) => pane.set_folded(true),
            (Command::Unfold | Command::ToggleFold, Some(Fold::Closed)) => pane.set_folded(false),
            (Command::Unfold, Some(Fold::Open)) => pane.step(outline, 1),
            (Command::Fold, _) => pane.select_parent(outline),
            _ => {}
        });
    }

    fn show_tab(&mut self, tab: Tab) {
        (self.tab, self.detail_scroll) = (tab, 0);
        if self.is_zoomed {
            self.focus = Focus::Detail;
        }
    }

    /// Leaves the zoom or the detail pane. If there is neither, or while typing, clears the filter.
    fn back(&mut self) {
        if !self.is_typing && (self.is_zoomed || self.focus == Focus::Detail) {
            (self.is_zoomed, self.focus) = (false, Focus::List(self.lead));
        } else {
            self.is_typing = false;
            self.view.filter.clear();
            self.settle();
        }
    }
}
