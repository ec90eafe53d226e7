//! Keys and the mouse.

use std::sync::Arc;

use crossterm::event::{
    Event as Input, KeyCode, KeyEvent, KeyEventKind, KeyModifiers, MouseButton, MouseEvent,
    MouseEventKind,
};

use super::{App, Dialog, Effect, Field, Focus, List, Mode, Spot, Tab};
use crate::ui::keys::{self, Command};
use crate::ui::outline::Key;
use crate::ui::pane::Fold;
use crate::ui::scene::Scope;
use crate::ui::theme::Tone;

const LONGEST_FIELD: usize = 200;
const LINES_PER_NOTCH: isize = 3;

impl App {
    pub(super) fn input(&mut self, input: Input) -> Option<Effect> {
        match input {
            Input::Key(key) if key.kind != KeyEventKind::Release => self.key(key),
            Input::Mouse(mouse) => self.mouse(mouse),
            Input::Paste(text) => {
                self.type_in(&text);
                None
            }
            _ => None,
        }
    }

    fn key(&mut self, key: KeyEvent) -> Option<Effect> {
        let is_control = key.modifiers.contains(KeyModifiers::CONTROL);
        let is_typing = self.typing.is_some();
        match (key.code, &mut self.dialog) {
            (KeyCode::Char('u'), _) if is_typing && is_control => self.edit(String::clear),
            (KeyCode::Char('c'), Some(_)) if is_control => {
                self.dialog = None;
                return self.command(Command::Quit);
            }
            _ if is_control => return self.command(keys::command(key)?),
            (KeyCode::Char(letter), _) if is_typing => self.type_in(&letter.to_string()),
            (KeyCode::Backspace, _) if is_typing => self.edit(|text| _ = text.pop()),
            (KeyCode::Char(digit @ '1'..='9'), Some(_)) => self.pick(digit as usize - '1' as usize),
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
        self.edit(|field| {
            let room = LONGEST_FIELD.saturating_sub(field.chars().count());
            field.extend(text.chars().filter(|it| !it.is_control()).take(room));
        });
    }

    fn edit(&mut self, change: impl FnOnce(&mut String)) {
        match self.typing {
            Some(Field::Filter) => {
                change(&mut self.view.filter);
                self.refilter();
            }
            Some(Field::LogSearch) => {
                change(&mut self.log.search);
                self.log.restart_search();
            }
            None => {}
        }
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
                Spot::Choice(choice) => {
                    self.pick(choice);
                    None
                }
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
        (self.is_untouched, self.typing, self.notice) = (false, None, None);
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
            Command::CopyCommandLine => return self.copy_command(),
            _ if self.dialog.is_some() => return self.command_in_dialog(command),

            Command::Fold | Command::Unfold | Command::ToggleFold => self.fold(command),
            Command::FoldAll(folded) => self.steer(|pane, outline| pane.fold_all(outline, folded)),
            Command::NextPane(by) => {
                let lists = self.lists().iter().copied().map(Focus::List);
                let panes: Vec<_> = lists.chain([Focus::Detail]).collect();
                let at = panes.iter().position(|&it| it == self.focus).unwrap_or(0);
                self.focus_on(panes[(at + panes.len()).saturating_add_signed(by) % panes.len()]);
            }
            Command::Next(by) if self.is_searching() => self.log.step(by),
            Command::Next(by) => self.next_finding(by),
            Command::Open => self.open_selection(),
            Command::Back => self.back(),
            Command::Zoom => self.is_zoomed ^= true,
            Command::Show(tab) => self.show_tab(tab),
            Command::OtherStreams => {
                self.log.streams = self.log.streams.next();
                self.log.restart_search();
                self.show_tab(Tab::Logs);
            }
            Command::Wrap => {
                self.log.is_unwrapped ^= true;
                self.log.must_reveal = true;
                self.show_tab(Tab::Logs);
            }
            Command::Search if self.is_in_log() => self.typing = Some(Field::LogSearch),
            Command::Search => self.typing = Some(Field::Filter),
            Command::Cluster => self.toggle_cluster(),
            Command::CopyId => return self.copy_id(),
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
            Command::Save if self.scope != Scope::Agent => {
                self.notify(
                    Tone::Warning,
                    "a snapshot needs the node: run `opsctl doctor --save` there",
                );
            }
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

    /// Enter: keeps what was typed, opens a node, or gives the detail pane the whole screen.
    fn open_selection(&mut self) {
        let node = self.selected().filter(|_| self.focus == Focus::List(List::Nodes));
        match node.map(|row| row.key.clone()) {
            _ if self.typing.is_some() => self.typing = None,
            Some(Key::ClusterNode(id)) => self.open_node(id),
            _ if self.is_zoomed && self.focus == Focus::Detail => self.back(),
            _ => (self.focus, self.is_zoomed) = (Focus::Detail, true),
        }
    }

    /// Undoes the innermost thing: a search, the zoom or the detail pane, the filter, the scope.
    fn back(&mut self) {
        match self.typing.take() {
            Some(Field::LogSearch) => self.log.search.clear(),
            None if self.is_searching() => {
                (self.log.search, self.detail_scroll) = Default::default()
            }
            None if self.is_zoomed || self.focus == Focus::Detail => {
                (self.is_zoomed, self.focus) = (false, Focus::List(self.lead));
            }
            None if self.view.filter.is_empty() && self.scope != Scope::Agent => {
                self.toggle_cluster()
            }
            Some(Field::Filter) | None => {
                self.view.filter.clear();
                self.settle();
            }
        }
    }
}
