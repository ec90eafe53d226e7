//! Parent links that can be trusted.
//!
//! A process table is read while it changes, and PIDs are reused, so raw links can point at an
//! unrelated process or form a cycle. This forest has neither, and nothing here recurses.

use std::collections::HashMap;
use std::sync::Arc;

use super::{Pid, Process};

/// The processes of one observation, as a forest.
#[derive(Debug)]
pub struct ProcessTree<'a> {
    processes: &'a [Process],
    links: Arc<Links>,
}

/// The shape of a tree without its borrow, so that it can be kept beside its processes.
#[derive(Debug, Default)]
pub struct Links {
    index: HashMap<Pid, usize>,
    parents: Vec<Option<usize>>,
    children: Vec<Vec<usize>>,
}

impl<'a> ProcessTree<'a> {
    pub fn new(processes: &'a [Process]) -> Self {
        let index: HashMap<_, _> =
            processes.iter().enumerate().map(|(at, process)| (process.pid(), at)).collect();
        let mut parents: Vec<_> = processes
            .iter()
            .map(|child| {
                // A parent younger than its child is another process that has the real parent's PID.
                let older = |&at: &usize| processes[at].started() <= child.started();
                index.get(&child.parent).copied().filter(older)
            })
            .collect();
        cut_cycles(&mut parents);
        let mut children = vec![Vec::new(); processes.len()];
        for (child, parent) in parents.iter().enumerate() {
            if let Some(parent) = *parent {
                children[parent].push(child);
            }
        }
        Self { processes, links: Arc::new(Links { index, parents, children }) }
    }

    pub fn links(&self) -> Arc<Links> {
        Arc::clone(&self.links)
    }

    /// `links` must come from a tree of these very processes.
    pub(crate) fn with_links(processes: &'a [Process], links: &Arc<Links>) -> Self {
        Self { processes, links: Arc::clone(links) }
    }

    pub fn processes(&self) -> &'a [Process] {
        self.processes
    }

    pub fn get(&self, pid: Pid) -> Option<&'a Process> {
        self.links.index.get(&pid).map(|&at| &self.processes[at])
    }

    pub fn parent(&self, pid: Pid) -> Option<&'a Process> {
        self.links.parents[*self.links.index.get(&pid)?].map(|at| &self.processes[at])
    }

    pub fn children(&self, pid: Pid) -> impl DoubleEndedIterator<Item = &'a Process> {
        let children = self.links.index.get(&pid).map_or(&[][..], |&at| &self.links.children[at]);
        children.iter().map(|&at| &self.processes[at])
    }

    /// The live leader of its session. A session's number is not reused while it has members.
    pub(crate) fn session_leader(&self, process: &Process) -> Option<&'a Process> {
        self.get(process.session).filter(|leader| leader.is_alive())
    }

    /// Whether its session has a live leader other than itself.
    pub(crate) fn is_led_by_another(&self, process: &Process) -> bool {
        !process.leads_session() && self.session_leader(process).is_some()
    }

    pub fn roots(&self) -> impl Iterator<Item = &'a Process> {
        let pairs = self.processes.iter().zip(&self.links.parents);
        pairs.filter(|(_, parent)| parent.is_none()).map(|(process, _)| process)
    }

    /// The parent, its parent, and so on.
    pub fn ancestors(&self, pid: Pid) -> impl Iterator<Item = &'a Process> {
        std::iter::successors(self.parent(pid), |process| self.parent(process.pid()))
    }

    /// Everything below `pid`, parents before their children, with its depth: a child's is 1.
    pub fn descendants(&self, pid: Pid) -> impl Iterator<Item = (&'a Process, usize)> {
        let mut stack: Vec<_> = self.children(pid).rev().map(|child| (child, 1)).collect();
        std::iter::from_fn(move || {
            let (process, depth) = stack.pop()?;
            stack.extend(self.children(process.pid()).rev().map(|child| (child, depth + 1)));
            Some((process, depth))
        })
    }
}

/// Only processes that started in the same tick can still form a cycle. Any one of its links may
/// be the false one, so all of them go.
fn cut_cycles(parents: &mut [Option<usize>]) {
    let mut reached_from = vec![None; parents.len()];
    for start in 0..parents.len() {
        let mut next = Some(start);
        while let Some(at) = next.filter(|&at| reached_from[at].is_none()) {
            reached_from[at] = Some(start);
            next = parents[at];
        }
        next = next.filter(|&at| reached_from[at] == Some(start));
        while let Some(at) = next {
            next = parents[at].take();
        }
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use proptest::test_runner::RngSeed;

    use super::*;
    use crate::model::{Identity, Ticks};

    fn process(pid: u32, parent: u32, started: u64) -> Process {
        let identity = Identity { pid: Pid(pid), started: Ticks(started), ..Identity::default() };
        Process { identity, parent: Pid(parent), ..Process::default() }
    }

    /// Follows the raw links the slow way: does `start` lie on a cycle of plausible ones?
    fn on_cycle(table: &[Process], start: &Process) -> bool {
        let up = |child: &&Process| {
            table.iter().find(|p| p.pid() == child.parent && p.started() <= child.started())
        };
        std::iter::successors(up(&start), up).take(table.len()).any(|p| p.pid() == start.pid())
    }

    proptest! {
        #![proptest_config(ProptestConfig {
            rng_seed: RngSeed::Fixed(23984),
            failure_persistence: None,
            ..ProptestConfig::default()
        })]

        #[test]
        fn every_process_appears_once_and_keeps_exactly_its_plausible_parent(
            links in prop::collection::vec((0..14u32, 0..3u64), 0..12),
        ) {
            let table: Vec<_> =
                (1..).zip(links).map(|(pid, (parent, at))| process(pid, parent, at)).collect();
            let tree = ProcessTree::new(&table);

            let mut seen: Vec<_> = tree.roots().map(Process::pid).collect();
            for root in tree.roots() {
                seen.extend(tree.descendants(root.pid()).map(|(process, _)| process.pid()));
            }
            seen.sort();
            prop_assert_eq!(seen, table.iter().map(Process::pid).collect::<Vec<_>>());

            for child in &table {
                let expected = table.iter().find(|p| {
                    p.pid() == child.parent
                        && p.started() <= child.started()
                        && !on_cycle(&table, child)
                });
                prop_assert_eq!(tree.parent(child.pid()), expected);
            }
        }
    }

    #[test]
    fn a_chain_a_hundred_thousand_deep_is_walked_both_ways() {
        let table: Vec<_> = (1..=100_000).map(|pid| process(pid, pid - 1, 5)).collect();
        let tree = ProcessTree::new(&table);
        let (last, depth) = tree.descendants(Pid(1)).last().unwrap();
        assert_eq!((last.pid(), depth), (Pid(100_000), 99_999));
        assert_eq!(tree.ancestors(Pid(100_000)).count(), 99_999);
    }
}
