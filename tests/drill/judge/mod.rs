//! Says whether a node is sound, from /proc, the cgroup files and the API.
//!
//! Nothing here may use the `opsctl` crate: a judge that shared its code would share its mistakes.
//! The judge has two advantages instead. The drill's tasks say in their arguments whose they are,
//! and the judge watches all the time, so it knows how long something has been wrong.

mod api;
mod host;
mod rules;

use std::collections::{BTreeMap, BTreeSet};
use std::time::{Duration, Instant};

pub use host::{Hierarchy, Host, Pid, Process, Role, Run};
pub use rules::PENDING_AFTER;
use rules::{Complaint, Limit};

use super::node::Node;

#[derive(Clone, Debug, PartialEq)]
pub enum Verdict {
    Sound,
    Unsound(BTreeSet<String>),
    /// Something is amiss, but the agent may be about to put it right.
    Changing,
}

impl Verdict {
    /// What was true at both times.
    pub fn and(self, later: Self) -> Self {
        match (self, later) {
            (Self::Sound, Self::Sound) => Self::Sound,
            (Self::Unsound(first), Self::Unsound(second)) if !first.is_disjoint(&second) => {
                Self::Unsound(&first & &second)
            }
            _ => Self::Changing,
        }
    }
}

#[derive(Default)]
pub struct Judge {
    /// The complaints of the last sample, by their reason.
    open: BTreeMap<String, Open>,
    /// Whether the last sample saw the API, so that what is new now has only just begun.
    was_watching: bool,
    calm_since: Option<Instant>,
    faultless: Vec<Faultless>,
    live_allocations: BTreeSet<String>,
}

/// A run that the last sample found no fault with.
#[derive(Clone)]
pub struct Faultless {
    pub run: Run,
    /// Whether another task of its allocation is at fault.
    pub has_ailing_sibling: bool,
}

struct Open {
    since: Instant,
    failures_then: u64,
    saw_it_begin: bool,
}

impl Judge {
    /// Takes a sample. Call it often: a complaint counts as unbroken between two samples.
    pub fn verdict(&mut self, node: &Node) -> Verdict {
        let host = Host::read();
        let cluster = api::Cluster::read(node, &host);
        let complaints = rules::complaints(node, &host, &cluster);
        let mut earlier = std::mem::take(&mut self.open);
        let (mut overdue, mut is_excused) = (BTreeSet::new(), true);
        for complaint in &complaints {
            let open = self.open.entry(complaint.reason.clone()).or_insert_with(|| {
                earlier.remove(&complaint.reason).unwrap_or(Open {
                    since: Instant::now(),
                    failures_then: complaint.failures(),
                    saw_it_begin: self.was_watching,
                })
            });
            is_excused &= open.saw_it_begin && open.since.elapsed() < complaint.excused_for;
            overdue.extend(open.is_overdue(complaint).then(|| complaint.reason.clone()));
        }

        self.was_watching = cluster.is_ok();
        self.calm_since = complaints.is_empty().then(|| self.calm_since.unwrap_or(Instant::now()));
        self.live_allocations = cluster.iter().flat_map(|it| it.live_allocations()).collect();
        let is_blamed = |run: &Run| complaints.iter().any(|it| it.run == Some(run.id));
        let with_siblings = |run: Run| {
            let mut ailing = complaints.iter().filter_map(|it| it.task.as_ref());
            let has_ailing_sibling =
                ailing.any(|(id, task)| *id == run.allocation && *task != run.task);
            Faultless { run, has_ailing_sibling }
        };
        self.faultless =
            host.runs.into_iter().filter(|run| !is_blamed(run)).map(with_siblings).collect();
        match (overdue.is_empty(), is_excused) {
            (false, _) => Verdict::Unsound(overdue),
            (true, true) => Verdict::Sound,
            (true, false) => Verdict::Changing,
        }
    }

    /// Starts every clock again, after something has been done that the agent needs time to digest.
    pub fn forget(&mut self) {
        *self = Self::default();
    }

    /// For how long there has been no complaint, not even an excused one.
    pub fn calm_for(&self) -> Duration {
        self.calm_since.map_or(Duration::ZERO, |since| since.elapsed())
    }

    pub fn faultless_runs(&self) -> &[Faultless] {
        &self.faultless
    }

    pub fn is_live(&self, allocation: &str) -> bool {
        self.live_allocations.contains(allocation)
    }

    /// The reasons of all complaints, overdue or not.
    pub fn doubts(&self) -> Vec<&String> {
        self.open.keys().collect()
    }
}

impl Open {
    fn is_overdue(&self, complaint: &Complaint) -> bool {
        match complaint.limit {
            Limit::Time(limit) => self.since.elapsed() >= limit,
            Limit::Failures { so_far } => {
                so_far >= self.failures_then + rules::FAILURES_IN_A_LOOP
                    && self.since.elapsed() >= PENDING_AFTER + rules::LAG
            }
            Limit::Never => false,
        }
    }
}

#[test]
fn the_judge_shares_no_code_with_opsctl() {
    let sources = [include_str!("api.rs"), include_str!("host.rs"), include_str!("rules.rs")];
    for source in sources.into_iter().chain([include_str!("mod.rs"), include_str!("../http.rs")]) {
        // In pieces, or this test would find itself.
        assert!(
            ![["opsctl", "::"], ["crate", "::"]].iter().any(|it| source.contains(&it.concat()))
        );
    }
}
