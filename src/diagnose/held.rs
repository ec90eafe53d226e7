//! A stray process that holds a port or a file lock which a task needs.

use std::cell::LazyCell;
use std::collections::{BTreeMap, BTreeSet, HashMap};

use super::draft::pids;
use super::events::failures_in_a_row;
use crate::attribute::{Analysis, Run, Wanted, task_name};
use crate::model::{
    Allocation, Code, Finding, LockState, NetworkMode, Pid, Port, Process, Protocol, Severity,
    Slot, TaskRef, TaskState, TaskStatus,
};

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash)]
enum Held<'a> {
    Port(u16),
    Lock(&'a str),
}

/// A task that the agent wants, and what can be seen of its needs.
struct Claimant<'a> {
    analysis: &'a Analysis,
    allocation: &'a Allocation,
    task: &'a TaskStatus,
    current: Option<&'a Run>,
    is_failing: bool,
}

/// The strays by their slots and by what they hold, so that no task is compared with all of them.
#[derive(Default)]
struct Strays<'a> {
    runs: Vec<&'a Run>,
    by_slot: HashMap<Slot, Vec<usize>>,
    by_held: HashMap<Held<'a>, Vec<usize>>,
}

impl<'a> Strays<'a> {
    fn of(analysis: &'a Analysis) -> Self {
        let mut all = Self { runs: strays(analysis).collect(), ..Self::default() };
        for (at, &run) in all.runs.iter().enumerate() {
            if let Some(slot) = analysis.slot(run) {
                all.by_slot.entry(slot).or_default().push(at);
            }
            let held = holdings(analysis.processes(run), |_, _| true).into_keys();
            for held in held.chain(published(run).map(Held::Port)) {
                all.by_held.entry(held).or_default().push(at);
            }
        }
        all
    }

    /// The task's earlier runs, and the holders of its ports and of the locks that it waits for.
    fn around(&self, claimant: &Claimant<'a>) -> impl Iterator<Item = &'a Run> {
        let ports = claimant.declared_ports().map(Held::Port);
        let awaited =
            claimant.own().flat_map(Process::locks).filter(|it| it.state == LockState::Waiting);
        let needs = ports.chain(awaited.map(|lock| Held::Lock(&lock.path)));
        let earlier = self.by_slot.get(&Slot::of(claimant.allocation, &claimant.task.name));
        let lists = needs.filter_map(|held| self.by_held.get(&held)).chain(earlier);
        let found: BTreeSet<_> = lists.flatten().copied().collect();
        found.into_iter().map(|at| self.runs[at])
    }
}

pub(super) fn check(analysis: &Analysis) -> Vec<Finding> {
    let strays = Strays::of(analysis);
    let is_stranger = |it: &&Process| analysis.attribution.run_of(it.pid()).is_none();
    let strangers = LazyCell::new(|| {
        let listeners = analysis.tree().processes().iter().filter(|it| !it.ports().is_empty());
        listeners.filter(is_stranger).collect::<Vec<_>>()
    });
    let mut findings = Vec::new();
    for (allocation, task) in analysis.wanted_tasks() {
        let claimant = Claimant::new(analysis, allocation, task);
        for run in strays.around(&claimant) {
            let held = claimant.blocked_by(run);
            findings.extend(
                held.into_iter().map(|(held, holders)| claimant.finding(held, holders, Some(run))),
            );
        }
        if claimant.is_failing {
            let held = holdings(strangers.iter().copied(), |it, port| claimant.lacks(it, port));
            let ports = held.into_iter().filter(|(held, _)| matches!(held, Held::Port(_)));
            findings.extend(ports.map(|(held, holders)| claimant.finding(held, holders, None)));
        }
    }
    // The tasks of an allocation share its ports.
    findings.sort_by(|one, other| one.id.cmp(&other.id));
    findings.dedup_by(|one, other| one.id == other.id);
    findings
}

pub(super) fn in_the_way_of<'a>(
    analysis: &'a Analysis,
    allocation: &'a Allocation,
    task: &'a TaskStatus,
) -> Option<&'a Run> {
    let claimant = Claimant::new(analysis, allocation, task);
    strays(analysis).find(|run| !claimant.blocked_by(run).is_empty())
}

/// The task in the stray's own slot, if that needs a port or a lock of the stray's.
pub(super) fn blocked_successor<'a>(
    analysis: &'a Analysis,
    stray: &'a Run,
) -> Option<&'a TaskStatus> {
    let slot = analysis.slot(stray)?;
    let mut successors =
        analysis.wanted_tasks().filter(|(it, task)| Slot::of(it, &task.name) == slot);
    let blocked = successors
        .find(|(it, task)| !Claimant::new(analysis, it, task).blocked_by(stray).is_empty());
    blocked.map(|(_, task)| task)
}

/// Leaves out the runs that the agent still relies on, since their ports are theirs.
fn strays(analysis: &Analysis) -> impl Iterator<Item = &Run> {
    analysis
        .attribution
        .runs
        .iter()
        .filter(|run| run.is_stray() && analysis.wanted(run) != Wanted::Still)
}

/// The ports that a container's engine holds for it on the host.
fn published(run: &Run) -> impl Iterator<Item = u16> {
    run.container.iter().flat_map(|container| container.ports()).map(Port::number)
}

fn holdings<'a>(
    processes: impl Iterator<Item = &'a Process>,
    counts: impl Fn(&Process, &Port) -> bool,
) -> BTreeMap<Held<'a>, Vec<Pid>> {
    let mut holders: BTreeMap<_, Vec<_>> = BTreeMap::new();
    for process in processes {
        let ports = process.ports().iter().filter(|port| counts(process, port));
        let ports = ports.map(|port| Held::Port(port.number()));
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

impl<'a> Claimant<'a> {
    fn new(analysis: &'a Analysis, allocation: &'a Allocation, task: &'a TaskStatus) -> Self {
        let current = analysis.attribution.current(&TaskRef::of(allocation, task));
        let is_failing = !failures_in_a_row(analysis, allocation, task).is_empty();
        Self { analysis, allocation, task, current, is_failing }
    }

    fn own(&self) -> impl Iterator<Item = &'a Process> {
        self.current.into_iter().flat_map(|run| self.analysis.processes(run))
    }

    /// The ports that the task may listen on: each one that is reserved, and each that one maps to.
    fn declared_ports(&self) -> impl Iterator<Item = u16> {
        let targets = self.allocation.port_mappings.iter().filter_map(|it| it.to);
        self.allocation.ports.iter().copied().chain(targets)
    }

    /// Whether some supervised process of the allocation has the port after all.
    fn is_served(&self, port: &Port) -> bool {
        let tasks = self.allocation.tasks.iter().map(|task| TaskRef::of(self.allocation, task));
        let runs = tasks
            .filter_map(|task| self.analysis.attribution.current(&task))
            .filter(|run| !run.is_stray());
        let ports = |run: &'a Run| {
            let own = if run.container.is_some() { Process::host_ports } else { Process::ports };
            let published = run.container.iter().flat_map(|container| container.ports());
            self.analysis.processes(run).flat_map(own).chain(published)
        };
        runs.flat_map(ports).any(|it| (it.protocol, it.number()) == (port.protocol, port.number()))
    }

    /// Whether a process from outside the allocation keeps the task from a declared port. A job
    /// does not say which protocol a port is for, and nearly all are for TCP.
    fn lacks(&self, holder: &Process, port: &Port) -> bool {
        let mappings = &self.allocation.port_mappings;
        let is_declared = match mappings.is_empty() {
            true => self.allocation.ports.contains(&port.number()),
            false => mappings.iter().any(|it| {
                // A container's engine listens on the host's port, whatever it is mapped to.
                it.to.filter(|_| self.task.engine().is_none()).unwrap_or(it.host) == port.number()
                    && it.host_ip.is_none_or(|ip| port.takes_address(ip))
            }),
        };
        let shares_network = self.is_on_host_network(holder);
        is_declared && shares_network && port.protocol == Protocol::Tcp && !self.is_served(port)
    }

    /// Whether both the task and this process use the host's network.
    fn is_on_host_network(&self, holder: &Process) -> bool {
        self.allocation.network == NetworkMode::Host && !holder.host_ports().is_empty()
    }

    fn blocked_by(&self, stray: &'a Run) -> BTreeMap<Held<'a>, Vec<Pid>> {
        let is_successor =
            self.analysis.slot(stray) == Some(Slot::of(self.allocation, &self.task.name));
        let is_down =
            self.is_failing || (self.task.state == TaskState::Pending && self.task.hook.is_none());
        // A task need not declare its ports and locks, but it needs those of its earlier run.
        let wants_the_same = is_successor && is_down;
        // A replacement that waits for its port does not fail, but has no listening socket.
        let listens_on_nothing =
            is_successor && self.own().all(|process| process.ports().is_empty());
        // Only the tasks of one allocation share a network namespace other than the host's.
        let is_beside = stray.task.as_ref().is_some_and(|task| task.alloc == self.allocation.id);
        let is_needed = |holder: &Process, port: &Port| {
            let shares_network = is_beside || self.is_on_host_network(holder);
            match self.declared_ports().any(|it| it == port.number()) {
                _ if !shares_network || self.is_served(port) => false,
                true => is_successor || (is_down && (is_beside || self.lacks(holder, port))),
                false => (wants_the_same || listens_on_nothing) && self.allocation.ports.is_empty(),
            }
        };
        let mut held = holdings(self.analysis.processes(stray), is_needed);
        let is_taken = |port: &u16| is_down && self.allocation.ports.contains(port);
        held.extend(
            published(stray).filter(is_taken).map(|it| (Held::Port(it), stray.pids().collect())),
        );
        held.retain(|held, _| match *held {
            Held::Port(_) => true,
            Held::Lock(path) => {
                let theirs = || {
                    self.analysis
                        .processes(stray)
                        .flat_map(Process::locks)
                        .filter(|it| it.path == path)
                };
                let mut own = self.own().flat_map(Process::locks);
                match own.find(|own| theirs().any(|it| it.is_on_same_file(own))) {
                    Some(own) => own.state == LockState::Waiting,
                    None => wants_the_same,
                }
            }
        });
        held
    }

    fn finding(&self, held: Held, holders: Vec<Pid>, stray: Option<&'a Run>) -> Finding {
        let analysis = self.analysis;
        let (code, thing) = match held {
            Held::Port(port) => (Code::PortHeld, format!("port {port}")),
            Held::Lock(path) => (Code::LockHeld, format!("the lock on {path}")),
        };
        let name = task_name(&self.allocation.job, &self.task.name);
        let whose = match stray {
            Some(run) if analysis.name(run) == name => "left by its earlier run".to_owned(),
            Some(run) => format!("left by {}", analysis.name(run)),
            None => "which is not the agent's".to_owned(),
        };
        let trouble = if self.is_failing { "restarts" } else { "is held up" };
        let summary = format!(
            "{name} {trouble} because {}, {whose}, holds {thing}",
            pids(holders.first().copied())
        );
        let holder = holders
            .first()
            .and_then(|&pid| analysis.process(pid))
            .map(|it| it.identity)
            .unwrap_or_default();
        let subject =
            format!("{}/{thing}", stray.map_or(holder.to_string(), |run| run.id.to_string()));
        let finding = Finding::new(code, Severity::Critical, &subject, summary).seen(
            holders.iter().take(3).map(|&pid| format!("{} holds {thing}", analysis.describe(pid))),
        );
        let finding = match (stray, held) {
            (Some(run), _) => finding.about_run(analysis, run).reaped(),
            (None, Held::Port(port)) => finding.aged(analysis.age(holder.pid)).then(&[
                "explain",
                "--port",
                &port.to_string(),
            ]),
            (None, Held::Lock(path)) => finding.then(&["explain", "--file", path]),
        };
        finding.about(self.allocation, Some(self.task)).with_pids(holders)
    }
}
