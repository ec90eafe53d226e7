//! Families: processes that descent and sessions prove to come from one start of a task.

use std::collections::{HashMap, HashSet};

use super::helper;
use super::scope::Scope;
use super::sign::{Bond, Sign};
use super::{Link, Member};
use crate::model::{Identity, Pid, Process, Ticks};

pub struct Family<'a> {
    /// The live executor that they hang from.
    pub executor: Option<&'a Process>,
    /// Oldest first.
    pub members: Vec<(&'a Process, Link)>,
    /// Those of all members, the oldest member's first.
    pub signs: Vec<Sign>,
}

impl Family<'_> {
    pub fn began(&self) -> Ticks {
        let oldest = self.executor.or(self.members.first().map(|(process, _)| *process));
        oldest.map(Process::started).unwrap_or_default()
    }

    pub fn bonds(&self) -> impl Iterator<Item = &Bond> {
        self.signs.iter().filter_map(|sign| sign.bond.as_ref())
    }

    pub fn listing(&self) -> impl Iterator<Item = Member> {
        self.members.iter().map(|(process, link)| Member { pid: process.pid(), link: link.clone() })
    }
}

/// One family for each executor, then the families that have none, oldest first.
pub fn families<'a>(scope: &Scope<'a>) -> Vec<Family<'a>> {
    let mut gatherer = Gatherer::new(scope);
    let executors = scope.executors.keys().filter_map(|&pid| scope.tree.get(pid));
    let mut families: Vec<_> = executors.map(|executor| gatherer.under(executor)).collect();

    // An adoption stands while its stand-in is between two starts.
    let adoptions = scope.observation.listed().iter().filter(|it| it.is_wanted());
    let adopted = gatherer.named(adoptions.flat_map(|it| it.adopted.iter().copied()));
    gatherer.gather_adopted(adopted);

    let mut signed: Vec<_> = scope
        .alive()
        .filter(|process| gatherer.is_free(process))
        .filter_map(|process| Some((process, scope.signs(process).into_iter().next()?)))
        .collect();
    signed.sort_by_key(|(process, _)| (process.started(), process.pid()));
    for (process, sign) in signed {
        // A task's session is led by its executor, by one of its own, or by nobody. So a process
        // in a stranger's session was not started by a task, whatever it has opened or been moved
        // into, and is one's only if the embedded agent has taken it in.
        let is_strangers = scope.leader(process).is_some_and(|it| it.pid() != process.pid())
            && !matches!(sign.bond, Some(Bond::Run(_)));
        if gatherer.is_free(process) && !is_strangers {
            let members = gatherer.gather(vec![(process, sign.link)]);
            families.push(gatherer.family(None, members));
        }
    }
    families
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

    fn under(&mut self, executor: &'a Process) -> Family<'a> {
        let mut seeds = Vec::new();
        self.push_kin(executor, &mut seeds);
        let mut members = self.gather(seeds);
        let adopted = self.adopted(executor, &members);
        members.extend(self.gather_adopted(adopted));
        self.family(Some(executor), members)
    }

    /// What the stand-in under this executor keeps.
    fn adopted(
        &self,
        executor: &Process,
        members: &[(&Process, Link)],
    ) -> Vec<(&'a Process, Link)> {
        if self.scope.observation.allocations.is_none() {
            // While the API is away the stand-in's own word has to do.
            let children = members.iter().filter(|(member, _)| member.parent == executor.pid());
            return self.named(children.flat_map(|(stand_in, _)| helper::adopted_by(stand_in)));
        }
        let task = self.scope.executors.get(&executor.pid()).map(|executor| &executor.task);
        let allocation = task.and_then(|task| self.scope.allocation(&task.alloc));
        self.named(allocation.into_iter().flat_map(|it| it.adopted.iter().copied()))
    }

    fn named(&self, identities: impl Iterator<Item = Identity>) -> Vec<(&'a Process, Link)> {
        let find =
            |named: Identity| self.scope.tree.get(named.pid).filter(|it| it.identity.is(&named));
        identities.filter_map(find).map(|process| (process, Link::Named)).collect()
    }

    /// An adopted process may come from a login session, whose other jobs are not its.
    fn gather_adopted(&mut self, named: Vec<(&'a Process, Link)>) -> Vec<(&'a Process, Link)> {
        let tree = self.scope.tree;
        let below = named.iter().flat_map(|(root, _)| tree.descendants(root.pid()));
        let below: Vec<_> = below.map(|(child, _)| (child, Link::ChildOf(child.parent))).collect();
        let mut members = [named, below].concat();
        members.retain(|(process, _)| process.is_alive() && self.taken.insert(process.pid()));
        members
    }

    fn gather(&mut self, mut waiting: Vec<(&'a Process, Link)>) -> Vec<(&'a Process, Link)> {
        let mut members = Vec::new();
        while let Some((process, link)) = waiting.pop() {
            if self.is_free(process) {
                self.taken.insert(process.pid());
                self.push_kin(process, &mut waiting);
                members.push((process, link));
            }
        }
        members
    }

    /// Children go on last, and so come off first: descent is the better reason to give.
    fn push_kin(&mut self, process: &'a Process, waiting: &mut Vec<(&'a Process, Link)>) {
        if self.scope.leader(process).is_none_or(|leader| leader.pid() == process.pid()) {
            let mates = self.sessions.remove(&process.session).unwrap_or_default();
            waiting.extend(mates.into_iter().map(|mate| (mate, Link::Session(process.session))));
        }
        let children = self.scope.tree.children(process.pid());
        waiting.extend(children.map(|child| (child, Link::ChildOf(process.pid()))));
    }

    fn family(
        &self,
        executor: Option<&'a Process>,
        mut members: Vec<(&'a Process, Link)>,
    ) -> Family<'a> {
        members.sort_by_key(|(process, _)| (process.started(), process.pid()));
        let everyone = executor.into_iter().chain(members.iter().map(|(process, _)| *process));
        let signs = everyone.flat_map(|process| self.scope.signs(process)).collect();
        Family { executor, members, signs }
    }
}
