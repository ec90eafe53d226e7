//! What a turn is given from outside, and the effects that it asks for.

use std::collections::BTreeSet;

use jiff::Timestamp;

use crate::agent::facts::Facts;
use crate::agent::state::{RunKey, State, Uptime};
use crate::model::{AllocId, RunId};
use crate::supervise::Order;

#[derive(Clone, Copy, Debug)]
pub(crate) struct Now {
    /// Only the launches of periodic jobs depend on it.
    pub wall: Timestamp,
    pub uptime: Uptime,
}

/// The earliest of the deadlines that were checked and had not passed.
#[derive(Clone, Copy, Debug, Default)]
pub(super) struct Earliest(pub Option<Uptime>);

impl Earliest {
    pub(super) fn is_due(&mut self, at: Uptime, now: Uptime) -> bool {
        if at > now {
            self.0 = Some(self.0.map_or(at, |other| other.min(at)));
        }
        at <= now
    }
}

#[derive(Clone, Debug, PartialEq)]
pub(crate) enum Effect {
    Order(RunKey, Order),
    /// The run has ended and is no longer in the state: remove its folder.
    Discard(RunKey),
    /// The allocation is no longer in the state: remove its folder.
    Remove(AllocId),
}

/// The inputs that every decision of a turn can use.
pub(crate) struct Context<'a> {
    pub(super) facts: &'a Facts,
    pub(super) now: Now,
    random: u64,
    /// Why the state cannot be saved. Nothing may start then.
    pub(super) unsaved: Option<&'a str>,
    pub(super) effects: Vec<Effect>,
    /// The ids of all live runs, gathered when the first new one is needed.
    run_ids: Option<BTreeSet<RunId>>,
}

impl<'a> Context<'a> {
    pub(crate) fn new(facts: &'a Facts, now: Now, seed: u64, unsaved: Option<&'a str>) -> Self {
        Self { facts, now, random: seed, unsaved, effects: Vec::new(), run_ids: None }
    }

    /// SplitMix64.
    pub(super) fn random(&mut self) -> u64 {
        self.random = self.random.wrapping_add(0x9e37_79b9_7f4a_7c15);
        let mixed = (self.random ^ self.random >> 30).wrapping_mul(0xbf58_476d_1ce4_e5b9);
        let mixed = (mixed ^ mixed >> 27).wrapping_mul(0x94d0_49bb_1331_11eb);
        mixed ^ mixed >> 31
    }

    pub(super) fn new_alloc_id(&mut self) -> AllocId {
        let bits = u128::from(self.random()) << 64 | u128::from(self.random());
        AllocId(uuid::Builder::from_random_bytes(bits.to_be_bytes()).into_uuid().to_string())
    }

    pub(super) fn new_run_id(&mut self, state: &State) -> RunId {
        loop {
            let id = RunId(format!("{:08x}", self.random() as u32));
            let live = || state.runs().map(|(key, _)| key.id).collect();
            if self.run_ids.get_or_insert_with(live).insert(id.clone()) {
                return id;
            }
        }
    }
}
