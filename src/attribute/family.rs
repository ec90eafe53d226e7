//! Families: processes that descent and sessions prove to come from one start of a task.

use std::collections::{HashMap, HashSet};

use super::evidence::{Evidence, Fingerprint, Owner, claimed_task};
use super::reading::log_is_evidence;
use super::scope::Scope;
use super::{Link, Member};
use crate::model::{Identity, Pid, Process, RunRecord, Ticks};

type Linked<'a> = (&'a Process, Link);

pub(super) struct Family<'a> {
    pub owner: Owner,
    /// The live executor that they descend from.
    pub executor: Option<&'a Process>,
    /// Oldest first.
    pub members: Vec<(&'a Process, Member)>,
    /// That of all members, the oldest member's first.
    pub evidence: Vec<Evidence>,
}

impl<'a> Family<'a> {
    pub(super) fn processes(&self) -> impl Iterator<Item = &'a Process> {
        self.members.iter().map(|(process, _)| *process)
    }

    pub(super) fn began(&self) -> Ticks {
        self.executor.or(self.processes().next()).map(Process::started).unwrap_or_default()
    }

    pub(super) fn fingerprints(&self) -> impl Iterator<Item = &Fingerprint> {
        self.evidence.iter().filter_map(|evidence| evidence.fingerprint.as_ref())
    }

    pub(super) fn listing(&self) -> impl Iterator<Item = Member> {
        self.members.iter().map(|(_, member)| member.clone())
    }
}

/// One family for each executor, then the families that have none, oldest first. `taken` are
/// accounted for already.
pub(super) fn families<'a>(scope: &Scope<'a>, taken: impl Iterator<Item = Pid>) -> Vec<Family<'a>> {
    let mut gatherer = Gatherer::new(scope);
    gatherer.taken.extend(taken);
    let executors = scope.executors.keys().filter_map(|&pid| scope.tree.get(pid));
    let mut families: Vec<_> = executors.map(|executor| gatherer.under(executor)).collect();

    // An adopted process is no orphan while its stand-in is between two starts.
    let adoptions = scope.observation.listed().iter().filter(|it| it.is_wanted());
    let adopted = gatherer.named(adoptions.flat_map(|it| it.adopted.iter().copied()));
    gatherer.gather_descendants(adopted);

    let free = scope.alive().filter(|process| gatherer.is_free(process));
    let mut seeds: Vec<_> = free.filter_map(|process| Seed::of(scope, process)).collect();
    seeds.sort_by_key(|seed| (seed.is_weak, seed.process.started(), seed.process.pid()));
    let first_detached = families.len();
    for Seed { process, link, is_weak } in seeds {
        if gatherer.is_free(process) {
            let members = match is_weak {
                true => gatherer.gather_descendants(vec![(process, link)]),
                false => gatherer.gather(vec![(process, link)]),
            };
            families.push(gatherer.family(None, members));
        }
    }
    families[first_detached..].sort_by_key(Family::began);
    families
}

/// Each executor with those that descent and sessions tie to it. The process table shows them.
pub(super) fn under_executors<'a>(scope: &Scope<'a>) -> Vec<(&'a Process, Vec<&'a Process>)> {
    let mut gatherer = Gatherer::new(scope);
    let executors = scope.executors.keys().filter_map(|&pid| scope.tree.get(pid));
    let family = |executor| {
        let members = gatherer.relatives(executor).into_iter().map(|(process, _)| process);
        (executor, members.collect())
    };
    executors.map(family).collect()
}

/// A process whose own evidence starts a family.
struct Seed<'a> {
    process: &'a Process,
    link: Link,
    /// It only writes to a task's log, as an operator's command can. So it says nothing about the
    /// other processes of its session.
    is_weak: bool,
}

impl<'a> Seed<'a> {
    fn of(scope: &Scope<'a>, process: &'a Process) -> Option<Self> {
        let Evidence { link, task, fingerprint, .. } =
            scope.evidence(process).into_iter().next()?;
        let own_run = match &fingerprint {
            Some(Fingerprint::Run(id)) => Some(id),
            _ => None,
        };
        let is_log = matches!(link, Link::Log(_));
        let counts = if is_log {
            let record = own_run.and_then(|id| scope.records.by_id(id));
            let without_cgroup = record.is_some_and(RunRecord::lacks_cgroup);
            log_is_evidence(&scope.observation.host, scope.tree, process, without_cgroup)
        } else {
            // A task's session is led by its executor, by one of its own processes, or by nobody. Only
            // the embedded agent takes in processes from other sessions.
            own_run.is_some() || !scope.tree.is_led_by_another(process)
        };
        if !counts {
            return None;
        }
        let names_task = claimed_task(process).map(|(claimed, _)| claimed) == task;
        let is_weak = is_log && !names_task;
        // A process that has left its run becomes the child of init, or of a subreaper above the agent.
        let parent =
            scope.tree.parent(process.pid()).map(Process::pid).filter(|it| *it != Pid::INIT);
        let has_outside_parent = || {
            parent.zip(scope.agent).is_some_and(|(parent, agent)| {
                scope.tree.ancestors(agent.pid()).all(|it| it.pid() != parent)
            })
        };
        (!(is_weak && has_outside_parent())).then_some(Self { process, link, is_weak })
    }
}

struct Gatherer<'s, 'a> {
    scope: &'s Scope<'a>,
    /// The sessions that no family has taken yet.
    sessions: HashMap<Pid, Vec<&'a Process>>,
    taken: HashSet<Pid>,
}

impl<'s, 'a> Gatherer<'s, 'a> {
    fn new(scope: &'s Scope<'a>) -> Self {
        let mut sessions: HashMap<_, Vec<_>> = HashMap::new();
        for process in scope.alive() {
            sessions.entry(process.session).or_default().push(process);
        }
        // Session 0 stands for every session that began outside this PID namespace.
        sessions.remove(&Pid(0));
        let taken = scope.executors.keys().copied().chain([Pid::INIT]).collect();
        Self { scope, sessions, taken }
    }

    fn is_free(&self, process: &Process) -> bool {
        process.is_alive() && !self.taken.contains(&process.pid())
    }

    fn relatives(&mut self, executor: &'a Process) -> Vec<Linked<'a>> {
        let mut seeds = Vec::new();
        self.push_relatives(executor, &mut seeds);
        self.gather(seeds)
    }

    fn under(&mut self, executor: &'a Process) -> Family<'a> {
        let mut members = self.relatives(executor);
        let adopted = self.adopted(executor, &members);
        members.extend(self.gather_descendants(adopted));
        self.family(Some(executor), members)
    }

    /// The processes that the stand-in under this executor has adopted.
    fn adopted(&self, process: &Process, members: &[Linked]) -> Vec<Linked<'a>> {
        let executor = self.scope.executors.get(&process.pid());
        let Some(executor) = executor.filter(|it| it.owner == Owner::Ours) else {
            return Vec::new();
        };
        if self.scope.observation.allocations.is_none() {
            // While the API does not answer, the stand-in's own arguments have to do.
            let children = members.iter().filter(|(member, _)| member.parent == process.pid());
            let stand_ins = children.filter(|(child, _)| child.subcommand() == Some("stand-in"));
            let arguments = stand_ins.flat_map(|(stand_in, _)| &stand_in.command);
            return self.named(arguments.filter_map(|argument| argument.parse().ok()));
        }
        let allocation = self.scope.allocation(&executor.claim.task.alloc);
        self.named(allocation.into_iter().flat_map(|it| it.adopted.iter().copied()))
    }

    fn named(&self, identities: impl Iterator<Item = Identity>) -> Vec<Linked<'a>> {
        let find =
            |named: Identity| self.scope.tree.get(named.pid).filter(|it| it.identity.is(&named));
        identities.filter_map(find).map(|process| (process, Link::Named)).collect()
    }

    /// By descent alone, for processes that may be in a login session that has other jobs.
    fn gather_descendants(&mut self, named: Vec<Linked<'a>>) -> Vec<Linked<'a>> {
        let tree = self.scope.tree;
        let below = named.iter().flat_map(|(root, _)| tree.descendants(root.pid()));
        let below: Vec<_> = below.map(|(child, _)| (child, Link::ChildOf(child.parent))).collect();
        let mut members = [named, below].concat();
        members.retain(|(process, _)| process.is_alive() && self.taken.insert(process.pid()));
        members
    }

    fn gather(&mut self, mut waiting: Vec<Linked<'a>>) -> Vec<Linked<'a>> {
        let mut members = Vec::new();
        while let Some((process, link)) = waiting.pop() {
            if self.is_free(process) {
                self.taken.insert(process.pid());
                self.push_relatives(process, &mut waiting);
                members.push((process, link));
            }
        }
        members
    }

    /// Children are pushed last, and so taken first: descent is the clearer reason to report.
    fn push_relatives(&mut self, process: &'a Process, waiting: &mut Vec<Linked<'a>>) {
        if !self.scope.tree.is_led_by_another(process) {
            let session = self.sessions.remove(&process.session).unwrap_or_default();
            waiting.extend(session.into_iter().map(|it| (it, Link::Session(process.session))));
        }
        let children = self.scope.tree.children(process.pid());
        waiting.extend(children.map(|child| (child, Link::ChildOf(process.pid()))));
    }

    fn family(&self, executor: Option<&'a Process>, mut linked: Vec<Linked<'a>>) -> Family<'a> {
        linked.sort_by_key(|(process, _)| (process.started(), process.pid()));
        let mut evidence = executor.map(|it| self.scope.evidence(it)).unwrap_or_default();
        let mut members = Vec::new();
        for (process, link) in linked {
            let its = self.scope.evidence(process);
            let cgroup = its.iter().find_map(|it| match &it.link {
                Link::Cgroup(path) => Some(path.clone()),
                _ => None,
            });
            members.push((process, Member { pid: process.pid(), link, cgroup }));
            evidence.extend(its);
        }
        let owner = match executor {
            Some(executor) => self.scope.executors.get(&executor.pid()).map(|it| it.owner),
            None => evidence.iter().map(|it| it.owner).max(),
        };
        Family { owner: owner.unwrap_or(Owner::Other), executor, members, evidence }
    }
}
