//! The dialogs of an action: plan, confirm, progress, result.

use std::time::Instant;

use jiff::Timestamp;
use opsctl::remedy::{Action, Outcome, Progress};

use super::intent::Intent;
use super::{App, Dialog, Effect, Verb, choices};
use crate::ui::scene::TimelineEntry;
use crate::ui::theme::Tone;

pub(crate) type ActionId = u32;

pub(crate) struct Underway {
    pub id: ActionId,
    pub title: String,
    pub started: Instant,
    /// Oldest first, each with its latest report.
    pub steps: Vec<Progress>,
}

impl App {
    pub(super) fn open(&mut self, dialog: Dialog) {
        (self.dialog, self.dialog_scroll) = (Some(dialog), 0);
        (self.typing, self.notice, self.drawn.shows_plan) = (None, None, false);
    }

    pub(super) fn propose(&mut self, verb: Verb) -> Option<Effect> {
        match self.intent(verb) {
            Ok(Intent::Plan(action)) => self.show_plan(verb, *action),
            Ok(Intent::Prepare(preparation)) => {
                self.notify(Tone::Busy, "asking the agent what that would affect");
                return Some(Effect::Prepare(verb, preparation));
            }
            Ok(Intent::Shell(task)) => return Some(Effect::Shell(task)),
            Ok(Intent::Elsewhere(command)) => self.open(Dialog::Elsewhere(verb, command)),
            Err(why_not) => self.notify(Tone::Warning, why_not),
        }
        None
    }

    /// Plans from the newest observation, even while the screen is paused on an older one.
    pub(super) fn show_plan(&mut self, verb: Verb, action: Action) {
        let newest = self.held.as_ref().map_or(&self.scene, |(newest, _)| newest);
        self.open(match action.plan(&newest.report) {
            Ok(plan) => {
                Dialog::Confirm { verb, action: action.into(), plan: plan.into(), accept: false }
            }
            Err(refusal) => Dialog::Refused(verb, refusal.problem),
        });
    }

    /// The changed plan is a new one, which must be seen and accepted afresh.
    pub(super) fn pick(&mut self, choice: usize) {
        if let Some(Dialog::Confirm { verb, action, .. }) = &self.dialog
            && let Some(picked) = choices(action).into_iter().nth(choice)
        {
            self.show_plan(*verb, picked.action);
        }
    }

    pub(super) fn close_dialog(&mut self, accept: bool) -> Option<Effect> {
        if accept && !self.drawn.shows_plan {
            return None;
        }
        let Some(Dialog::Confirm { plan, .. }) = self.dialog.take() else { return None };
        if !accept || plan.is_empty() {
            return None;
        }
        self.actions_started += 1;
        let (id, title) = (self.actions_started, plan.title.clone());
        self.note(Tone::Busy, format!("{title}: started"));
        self.underway.push(Underway { id, title, started: self.now, steps: Vec::new() });
        self.open(Dialog::Underway(id));
        if self.held.is_some() {
            self.toggle_pause();
        }
        Some(Effect::Apply(id, plan))
    }

    pub(super) fn progress(&mut self, id: ActionId, progress: Progress) {
        let Some(action) = self.underway.iter_mut().find(|it| it.id == id) else { return };
        action.steps.pop_if(|last| last.step == progress.step);
        action.steps.push(progress);
    }

    pub(super) fn applied(&mut self, id: ActionId, outcome: Outcome) {
        let Some(at) = self.underway.iter().position(|it| it.id == id) else { return };
        let Underway { title, .. } = self.underway.remove(at);
        let (tone, text) = match &outcome.problem {
            None => (Tone::Good, format!("{title}: done")),
            Some(problem) => (Tone::Critical, format!("{title}: {problem}")),
        };
        self.note(tone, text.clone());
        match self.dialog {
            Some(Dialog::Underway(shown)) if shown == id => {
                self.open(Dialog::Ended(title, outcome))
            }
            // A failure opens a dialog, so that it is seen. A success only gets a notice.
            None if tone == Tone::Critical => self.open(Dialog::Ended(title, outcome)),
            _ => self.notify(tone, text),
        }
    }

    fn note(&mut self, tone: Tone, text: String) {
        self.record(TimelineEntry { time: Timestamp::now(), tone, text });
    }
}
