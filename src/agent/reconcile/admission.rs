//! Whether an allocation may have its slot, its memory and its ports.

use std::collections::{BTreeMap, BTreeSet};
use std::ops::Range;

use super::tasks::Tasks;
use crate::agent::facts::Facts;
use crate::agent::state::{Allocation, JobKey, Slot, State};
use crate::model::AllocId;
use crate::model::job::{Group, Job};

pub(crate) const STATE_LOST: &str =
    "the agent's state was damaged; run or stop the job to say what you want";

/// Nomad's default range.
const DYNAMIC_PORTS: Range<u16> = 20_000..32_000;

/// The slots, ports and memory that the admitted allocations hold.
#[derive(Default)]
pub(super) struct Claims {
    slots: BTreeMap<Slot, AllocId>,
    ports: BTreeMap<u16, AllocId>,
    memory_mb: u64,
}

impl Claims {
    pub(super) fn of(state: &State) -> Self {
        Self::among(state, |_| true)
    }

    /// The groups of a job that would not fit beside the other jobs, each with the reason.
    pub(super) fn misfits(facts: &Facts, state: &State, job: &Job) -> BTreeMap<String, String> {
        let key = JobKey::of(job);
        let (mut claims, mut own_ports) =
            (Self::among(state, |it| it.slot.job != key), BTreeSet::new());
        let mut add = |group: &Group| {
            let mut fixed = group.ports.iter().filter_map(|port| port.fixed);
            let twice = fixed.find(|&port| !own_ports.insert(port));
            let why = (violation(facts, state, job, group).or(claims.shortage(facts, group, None)))
                .or(twice.map(|port| format!("two of its allocations need port {port}")));
            claims.memory_mb += if why.is_none() { group.memory_mb() } else { 0 };
            why
        };
        let misfit = |group: &Group| {
            Some((group.name.clone(), (0..job.slots(group)).find_map(|_| add(group))?))
        };
        job.groups.iter().filter_map(misfit).collect()
    }

    fn among(state: &State, counts: impl Fn(&Allocation) -> bool) -> Self {
        let mut claims = Self::default();
        for allocation in state.allocations.values().filter(|it| it.admitted && counts(it)) {
            claims.add(allocation, state.group_of(allocation).map_or(0, Group::memory_mb));
        }
        claims
    }

    fn add(&mut self, allocation: &Allocation, memory_mb: u64) {
        self.slots.insert(allocation.slot.clone(), allocation.id.clone());
        self.ports.extend(allocation.ports.values().map(|&port| (port, allocation.id.clone())));
        self.memory_mb += memory_mb;
    }

    /// Says why `group` would not fit, even if `leaving` gave up what it holds.
    pub(crate) fn shortage(
        &self,
        facts: &Facts,
        group: &Group,
        leaving: Option<(&AllocId, &Group)>,
    ) -> Option<String> {
        let freed = leaving.map_or(0, |(_, group)| group.memory_mb());
        let free = facts.memory_mb.saturating_sub(self.memory_mb.saturating_sub(freed));
        if group.memory_mb() > free {
            let (needed, total) = (group.memory_mb(), facts.memory_mb);
            return Some(format!("it needs {needed} MB of memory, and {free} of {total} are free"));
        }
        group.ports.iter().filter_map(|port| port.fixed).find_map(|port| {
            let holder = self.ports.get(&port).filter(|id| leaving.is_none_or(|it| it.0 != *id))?;
            Some(format!("port {port} belongs to allocation {}", holder.short()))
        })
    }
}

/// Says which constraint of a group the node does not meet, if any.
pub(crate) fn violation(facts: &Facts, state: &State, job: &Job, group: &Group) -> Option<String> {
    job.constraints_of(group).find_map(|constraint| facts.violation(&state.node.id, constraint))
}

impl Tasks<'_, '_> {
    /// Takes what the allocation needs, or says what it has to wait for.
    pub(super) fn admit(&mut self, claims: &mut Claims) -> Result<(), String> {
        if let Some(holder) = claims.slots.get(&self.allocation.slot) {
            return Err(format!("the processes of allocation {} are not gone yet", holder.short()));
        }
        let facts = self.context.facts;
        // A stopped allocation has only poststop tasks left, and others wait for it to finish.
        if self.allocation.stop.is_none() {
            violation(facts, self.state, self.job(), self.group).map_or(Ok(()), Err)?;
            claims.shortage(facts, self.group, None).map_or(Ok(()), Err)?;
        }

        let mut ports = BTreeMap::new();
        for port in &self.group.ports {
            let is_free = |number: &u16| {
                !claims.ports.contains_key(number)
                    && !ports.values().any(|chosen| chosen == number)
                    && !self.group.ports.iter().any(|port| port.fixed == Some(*number))
            };
            let skip = self.context.random() as usize % DYNAMIC_PORTS.len();
            let mut shuffled = DYNAMIC_PORTS.cycle().skip(skip).take(DYNAMIC_PORTS.len());
            let number = (port.fixed)
                .or_else(|| self.allocation.ports.get(&port.label).copied().filter(is_free))
                .or_else(|| shuffled.find(|n| is_free(n) && !(facts.is_port_taken)(*n)))
                .ok_or("every dynamic port is taken")?;
            ports.insert(port.label.clone(), number);
        }
        self.allocation.ports = ports;
        self.allocation.admitted = true;
        claims.add(&self.allocation, self.group.memory_mb());
        Ok(())
    }
}
