//! Repeating every rule until the state no longer changes.

use super::context::Effect;
use super::turn::{Agenda, Turn};
use crate::agent::state::State;
use crate::model::AllocId;

impl Turn<'_> {
    /// Applies the consequences of this turn's requests and events.
    pub(crate) fn finish(mut self) -> (State, Agenda, Vec<Effect>) {
        self.settle();
        self.collect();
        (self.state, self.agenda, self.context.effects)
    }

    pub(super) fn settle(&mut self) {
        loop {
            let before = self.state.index;
            self.agenda.other.0 = None;
            self.settle_drain();
            self.settle_jobs();
            self.settle_allocations();
            if self.state.index == before {
                break;
            }
        }
    }

    fn settle_allocations(&mut self) {
        let now = self.context.now.uptime;
        let mut due = std::mem::take(&mut self.agenda.dirty);
        due.extend(self.agenda.timers.extract_if(.., |_, at| *at <= now).map(|(id, _)| id));
        let mut due: Vec<_> = due.iter().filter_map(|id| self.state.allocations.get(id)).collect();
        // The oldest allocation is admitted first.
        due.sort_by_key(|allocation| allocation.create_index);
        let due: Vec<AllocId> = due.into_iter().map(|allocation| allocation.id.clone()).collect();

        let mut claims = None;
        for id in due {
            let Some(wake) = self.edit(&id, |tasks| tasks.settle(&mut claims)) else { continue };
            if wake.on_any_change {
                self.agenda.dirty.insert(id.clone());
            }
            match wake.at.0 {
                Some(at) => self.agenda.timers.insert(id, at),
                None => self.agenda.timers.remove(&id),
            };
        }
    }
}
