//! Every decision that the agent makes. No I/O, no clock and no randomness of its own.
//!
//! A [`Turn`] takes the state, some requests and observations, and the time. It gives the next
//! state, and the effects to perform once that state is on disk.

mod admission;
mod collect;
mod drain;
mod lifecycle;
mod observe;
mod placement;
mod request;
mod retry;
#[cfg(test)]
mod tests;

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use jiff::Timestamp;

pub use observe::RunEvent;
pub use request::{Accepted, Refusal, Request};

use self::lifecycle::Tasks;
use super::facts::Facts;
use super::state::{Allocation, JobKey, JobState, Node, RunKey, State, StopReason, Uptime};
use crate::model::{AllocId, RunId, Signal};

#[derive(Clone, Copy, Debug)]
pub struct Now {
    /// For people to read. Nothing is decided by it.
    pub wall: Timestamp,
    pub uptime: Uptime,
}

#[derive(Clone, Debug, PartialEq)]
pub enum Effect {
    Order(RunKey, Order),
    /// The run is over and off the record: remove its folder.
    Discard(RunKey),
    /// The allocation is off the record: remove its folder.
    Remove(AllocId),
}

/// What is to be done about a run. Each but `Signal` stands until the next.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Order {
    /// Start it, unless that has happened. Report the loss of its executor.
    Run,
    /// As `Run`, and first give it an executor if it has none.
    Adopt,
    /// End it, whatever happens to its executors.
    Stop,
    /// Leave it without an executor. Report when it has no process left.
    Leave,
    Signal(Signal),
}

/// When each allocation needs another look, so that a turn costs nothing for those at rest.
/// It follows from the state, and is not stored.
#[derive(Clone, Debug, Default)]
pub struct Agenda {
    /// Changed since the last look, or waiting for a change elsewhere.
    restless: BTreeSet<AllocId>,
    timers: BTreeMap<AllocId, Uptime>,
    /// The earliest deadline of a job or of the node.
    other: Option<Uptime>,
}

impl Agenda {
    /// When the next turn is due if nothing happens before.
    pub fn next(&self) -> Option<Uptime> {
        self.timers.values().copied().chain(self.other).min()
    }
}

/// What every decision of a turn draws on.
pub struct Context<'a> {
    facts: &'a Facts,
    now: Now,
    random: u64,
    /// Why the state cannot be saved. Nothing may start then.
    unsaved: Option<&'a str>,
    effects: Vec<Effect>,
    /// The ids of all live runs, gathered when the first new one is needed.
    run_ids: Option<BTreeSet<RunId>>,
}

impl<'a> Context<'a> {
    pub fn new(facts: &'a Facts, now: Now, seed: u64, unsaved: Option<&'a str>) -> Self {
        Self { facts, now, random: seed, unsaved, effects: Vec::new(), run_ids: None }
    }

    /// SplitMix64.
    fn random(&mut self) -> u64 {
        self.random = self.random.wrapping_add(0x9e37_79b9_7f4a_7c15);
        let mixed = (self.random ^ self.random >> 30).wrapping_mul(0xbf58_476d_1ce4_e5b9);
        let mixed = (mixed ^ mixed >> 27).wrapping_mul(0x94d0_49bb_1331_11eb);
        mixed ^ mixed >> 31
    }

    fn new_alloc_id(&mut self) -> AllocId {
        let bits = u128::from(self.random()) << 64 | u128::from(self.random());
        AllocId(uuid::Builder::from_random_bytes(bits.to_be_bytes()).into_uuid().to_string())
    }

    fn new_run_id(&mut self, state: &State) -> RunId {
        loop {
            let id = RunId(format!("{:08x}", self.random() as u32));
            let live = || state.runs().map(|(key, _)| key.id).collect();
            if self.run_ids.get_or_insert_with(live).insert(id.clone()) {
                return id;
            }
        }
    }
}

pub struct Turn<'a> {
    state: State,
    agenda: Agenda,
    context: Context<'a>,
}

impl<'a> Turn<'a> {
    pub fn begin(state: State, agenda: Agenda, context: Context<'a>) -> Self {
        Self { state, agenda, context }
    }

    /// Does all that follows from what this turn was told.
    pub fn finish(mut self) -> (State, Agenda, Vec<Effect>) {
        self.settle();
        self.collect();
        (self.state, self.agenda, self.context.effects)
    }

    fn settle(&mut self) {
        loop {
            let before = self.state.index;
            self.agenda.other = None;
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
        let mut due = std::mem::take(&mut self.agenda.restless);
        due.extend(self.agenda.timers.extract_if(.., |_, at| *at <= now).map(|(id, _)| id));
        let mut due: Vec<_> = due.iter().filter_map(|id| self.state.allocations.get(id)).collect();
        // First come, first admitted.
        due.sort_by_key(|allocation| allocation.create_index);
        let due: Vec<AllocId> = due.into_iter().map(|allocation| allocation.id.clone()).collect();

        let mut claims = None;
        for id in due {
            let Some(wake) = self.edit(&id, |tasks| tasks.settle(&mut claims)) else { continue };
            if wake.on_any_change {
                self.agenda.restless.insert(id.clone());
            }
            match wake.at {
                Some(at) => self.agenda.timers.insert(id, at),
                None => self.agenda.timers.remove(&id),
            };
        }
    }

    /// Lets `change` work on a copy of an allocation, and keeps the copy if it differs.
    fn edit<T>(&mut self, id: &AllocId, change: impl FnOnce(&mut Tasks) -> T) -> Option<T> {
        let before = self.state.allocations.get(id)?;
        let mut tasks = Tasks {
            allocation: Allocation::clone(before),
            group: self.state.group_of(before)?,
            state: &self.state,
            context: &mut self.context,
        };
        let result = change(&mut tasks);
        let allocation = tasks.allocation;
        if allocation != **before {
            self.put(allocation);
        }
        Some(result)
    }

    fn put(&mut self, mut allocation: Allocation) {
        self.state.index += 1;
        allocation.modify_index = self.state.index;
        allocation.modified = self.context.now.wall;
        self.agenda.restless.insert(allocation.id.clone());
        self.state.allocations.insert(allocation.id.clone(), Arc::new(allocation));
    }

    fn stop(&mut self, id: &AllocId, reason: StopReason) {
        self.edit(id, |tasks| *tasks.allocation.stop.get_or_insert(reason));
    }

    fn edit_job(&mut self, key: &JobKey, change: impl FnOnce(&mut JobState)) {
        let Some(job) = self.state.jobs.get_mut(key) else { return };
        let mut changed = JobState::clone(job);
        change(&mut changed);
        if changed != **job {
            self.state.index += 1;
            *job = Arc::new(JobState { modify_index: self.state.index, ..changed });
        }
    }

    fn edit_node(&mut self, change: impl FnOnce(&mut Node)) {
        let before = self.state.node.clone();
        change(&mut self.state.node);
        if self.state.node != before {
            self.state.index += 1;
            self.state.node.modify_index = self.state.index;
        }
    }

    /// Whether the time has come. If not, the agenda notes it.
    fn is_due(&mut self, at: Uptime) -> bool {
        let due = at <= self.context.now.uptime;
        if !due {
            self.agenda.other = Some(self.agenda.other.map_or(at, |other| other.min(at)));
        }
        due
    }
}
