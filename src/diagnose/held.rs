//! A stray process that holds a port or a file lock which a task needs.

use std::collections::BTreeMap;

use super::case::{Slot, task_name};
use super::draft::pids;
use super::restart_loop::failures_in_a_row;
use super::{Case, Wanted};
use crate::attribute::{Run, TaskRef};
use crate::model::{
    Allocation, Code, Finding, LockState, Pid, Process, Severity, TaskState, TaskStatus,
};

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Held<'a> {
    Port(u16),
    Lock(&'a str),
}

/// A task that the agent wants, and what can be seen of its needs.
struct Claimant<'c, 'a> {
    case: &'c Case<'a>,
    allocation: &'a Allocation,
    task: &'a TaskStatus,
    current: Option<&'a Run>,
    is_failing: bool,
}

pub fn check(case: &Case) -> Vec<Finding> {
    let strays: Vec<_> = strays(case).collect();
    let mut findings = Vec::new();
    for (allocation, task) in case.wanted_tasks() {
        let claimant = Claimant::new(case, allocation, task);
        for &run in &strays {
            let held = claimant.blocked_by(run);
            findings.extend(
                held.into_iter().map(|(held, holders)| claimant.finding(held, holders, Some(run))),
            );
        }
        findings.extend(
            claimant
                .blocked_by_strangers()
                .map(|(held, holders)| claimant.finding(held, holders, None)),
        );
    }
    // The tasks of an allocation share its ports.
    findings.sort_by(|one, other| one.id.cmp(&other.id));
    findings.dedup_by(|one, other| one.id == other.id);
    findings
}

pub(super) fn in_the_way_of<'a>(
    case: &Case<'a>,
    allocation: &'a Allocation,
    task: &'a TaskStatus,
) -> Option<&'a Run> {
    let claimant = Claimant::new(case, allocation, task);
    strays(case).find(|run| !claimant.blocked_by(run).is_empty())
}

/// A run that the agent still counts on holds its ports by right.
fn strays<'a>(case: &Case<'a>) -> impl Iterator<Item = &'a Run> {
    case.attribution.runs.iter().filter(|run| run.is_stray() && case.wanted(run) != Wanted::Still)
}

fn holdings<'a>(processes: impl Iterator<Item = &'a Process>) -> BTreeMap<Held<'a>, Vec<Pid>> {
    let mut holders: BTreeMap<_, Vec<_>> = BTreeMap::new();
    for process in processes {
        let ports = process.ports().iter().map(|port| Held::Port(port.number()));
        let locks = process.locks().iter().filter(|lock| lock.state != LockState::Waiting);
        for held in ports.chain(locks.map(|lock| Held::Lock(&lock.path))) {
            let pids = holders.entry(held).or_default();
            if pids.last() != Some(&process.pid()) {
                pids.push(process.pid());
            }
        }
    }
    holders
}

impl<'c, 'a> Claimant<'c, 'a> {
    fn new(case: &'c Case<'a>, allocation: &'a Allocation, task: &'a TaskStatus) -> Self {
        let current = case.attribution.current(&TaskRef::of(allocation, task));
        let is_failing = !failures_in_a_row(case, allocation, task).is_empty();
        Self { case, allocation, task, current, is_failing }
    }

    fn own(&self) -> impl Iterator<Item = &'a Process> {
        self.current.into_iter().flat_map(|run| self.case.processes(run))
    }

    /// Whether some supervised process of the allocation has the port after all.
    fn is_served(&self, port: u16) -> bool {
        let tasks = self.allocation.tasks.iter().map(|task| TaskRef::of(self.allocation, task));
        let runs = tasks
            .filter_map(|task| self.case.attribution.current(&task))
            .filter(|run| !run.is_stray());
        runs.flat_map(|run| self.case.processes(run))
            .flat_map(Process::ports)
            .any(|it| it.number() == port)
    }

    fn blocked_by(&self, stray: &'a Run) -> BTreeMap<Held<'a>, Vec<Pid>> {
        let is_successor =
            self.case.slot(stray) == Some(Slot::of(self.allocation, &self.task.name));
        let is_down =
            self.is_failing || (self.task.state == TaskState::Pending && self.task.hook.is_none());
        // A task need not declare what it uses, but it will want what its earlier run took.
        let wants_the_same = is_successor && is_down;
        // One that waits or retries for its port is not failing, but listens on nothing.
        let is_deaf = is_successor && self.own().all(|process| process.ports().is_empty());
        let mut held = holdings(self.case.processes(stray));
        held.retain(|held, _| match *held {
            Held::Port(port) if self.is_served(port) => false,
            Held::Port(port) if self.allocation.ports.contains(&port) => is_successor || is_down,
            Held::Port(_) => (wants_the_same || is_deaf) && self.allocation.ports.is_empty(),
            Held::Lock(path) => {
                match self.own().flat_map(Process::locks).find(|lock| lock.path == path) {
                    Some(own) => own.state == LockState::Waiting,
                    None => wants_the_same,
                }
            }
        });
        held
    }

    /// Declared ports in the hands of processes that are none of the agent's.
    fn blocked_by_strangers(&self) -> impl Iterator<Item = (Held<'a>, Vec<Pid>)> {
        let suspects = if self.is_failing { self.case.tree.processes() } else { &[] };
        let strangers =
            suspects.iter().filter(|it| self.case.attribution.run_of(it.pid()).is_none());
        holdings(strangers).into_iter().filter(|(held, _)| {
            matches!(*held, Held::Port(port) if self.allocation.ports.contains(&port) && !self.is_served(port))
        })
    }

    fn finding(&self, held: Held, holders: Vec<Pid>, stray: Option<&'a Run>) -> Finding {
        let case = self.case;
        let (code, thing) = match held {
            Held::Port(port) => (Code::PortHeld, format!("port {port}")),
            Held::Lock(path) => (Code::LockHeld, format!("the lock on {path}")),
        };
        let name = task_name(&self.allocation.job, &self.task.name);
        let whose = match stray {
            Some(run) if case.name(run) == name => "left by its earlier run".to_owned(),
            Some(run) => format!("left by {}", case.name(run)),
            None => "which is not the agent's".to_owned(),
        };
        let trouble = if self.is_failing { "restarts" } else { "is held up" };
        let summary = format!(
            "{name} {trouble} because {}, {whose}, holds {thing}",
            pids(holders.first().copied())
        );
        let holder = holders
            .first()
            .and_then(|&pid| case.tree.get(pid))
            .map(|it| it.identity)
            .unwrap_or_default();
        let subject =
            format!("{}/{thing}", stray.map_or(holder.to_string(), |run| run.id.to_string()));
        let finding = Finding::new(code, Severity::Critical, &subject, summary).seen(
            holders.iter().take(3).map(|&pid| format!("{} holds {thing}", case.describe(pid))),
        );
        let finding = match (stray, held) {
            (Some(run), _) => finding.about_run(case, run).reaped(),
            (None, Held::Port(port)) => {
                finding.aged(case.age(holder.pid)).then(&["explain", "--port", &port.to_string()])
            }
            (None, Held::Lock(path)) => finding.then(&["explain", "--file", path]),
        };
        finding.about(self.allocation, Some(self.task)).with_pids(holders)
    }
}
