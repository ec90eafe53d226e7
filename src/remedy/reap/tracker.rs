//! Following a victim's processes from one scan to the next, while they fork and exit.

use std::collections::{BTreeSet, HashMap, HashSet};

use super::Victim;
use crate::attribute::{Analysis, Run, Supervision};
use crate::model::{Identity, Lock, LockState, Pid, Problem, Process};
use crate::os::{self, Pinned};
use crate::survey::Surveyor;

pub(super) struct Tracker<'a> {
    victim: &'a Victim,
    pub analysis: Analysis,
    /// Every member there has been, with what it was when last seen.
    pub known: HashMap<Pid, Process>,
    /// Their sessions, which catch a child whose parent ends between two scans.
    sessions: HashSet<Pid>,
    /// These do the same on Windows: a child keeps its dead parent's PID, and while that parent is
    /// pinned, no other process gets the number.
    parents: HashMap<Pid, Pinned>,
    pub alive: Vec<Identity>,
}

impl<'a> Tracker<'a> {
    pub(super) fn new(victim: &'a Victim, analysis: Analysis) -> Self {
        let known = victim.members_in(&analysis).map(|it| (it.pid(), it.clone())).collect();
        let (sessions, parents) = (victim.sessions.clone(), HashMap::new());
        let mut tracker = Self { victim, analysis, known, sessions, parents, alive: Vec::new() };
        tracker.follow();
        tracker
    }

    pub(super) async fn scan(&mut self, surveyor: &mut Surveyor) -> Result<(), Problem> {
        self.analysis =
            Analysis::new(surveyor.observe_processes(&self.analysis.observation).await?);
        self.follow();
        Ok(())
    }

    /// Brings `alive` up to date: the known members, what they have started, and the rest of their
    /// run for as long as that run is a stray.
    fn follow(&mut self) {
        let (analysis, attribution) = (&self.analysis, &self.analysis.attribution);
        let tree = analysis.tree();
        let is_known = |it: &Process| {
            self.known.get(&it.pid()).is_some_and(|known| known.identity.is(&it.identity))
        };
        // A session with a leader that is not a member is somebody else's.
        let last_seen = self.alive.iter().filter_map(|member| self.known.get(&member.pid));
        self.sessions.extend(last_seen.filter(|it| it.leads_session()).map(Process::pid));
        let is_helper =
            |it: &Process| self.victim.helpers.iter().any(|helper| helper.is(&it.identity));
        let is_ours =
            |leader: &Process| is_known(leader) || is_helper(leader) || !leader.is_alive();
        self.sessions.retain(|&session| session != Pid(0) && tree.get(session).is_none_or(is_ours));

        let has_joined = |it: &Process| {
            let parent = self.parents.get(&it.parent).map(Pinned::identity);
            self.sessions.contains(&it.session)
                || parent.is_some_and(|parent| parent.started <= it.started())
        };
        let is_seed = |it: &&Process| is_known(it) || has_joined(it);
        let mut waiting: Vec<_> = analysis.observation.processes.iter().filter(is_seed).collect();
        let (mut members, mut runs) = (HashMap::new(), HashSet::new());
        while let Some(process) = waiting.pop() {
            let run = attribution.run_of(process.pid());
            let is_executor = run.is_some_and(|run| run.executor == Some(process.pid()));
            let may_be_ended = process.is_alive()
                && !is_executor
                && self.victim.protection(analysis, process).is_none();
            if may_be_ended && members.insert(process.pid(), process.clone()).is_none() {
                waiting.extend(tree.children(process.pid()));
                let is_whole_run = self.victim.run.is_some();
                let is_meant = |run: &Run| run.is_stray() || self.victim.executor.is_some();
                let stray = run.filter(|run| is_whole_run && is_meant(run) && runs.insert(&run.id));
                let same = stray.filter(|run| {
                    run.supervision == Supervision::LeftOver
                        || Some(&run.id) == self.victim.run.as_ref()
                });
                waiting.extend(same.into_iter().flat_map(|run| analysis.processes(run)));
            }
        }
        self.alive = members.values().map(|member| member.identity).collect();
        self.alive.sort_by_key(|it| (it.started, it.pid));
        for (pid, mut member) in members {
            // An exiting process has closed its files, so keep what it held for the report.
            if let Some(before) = self.known.get(&pid).filter(|it| it.identity.is(&member.identity))
            {
                member.holdings = before.holdings.clone().or(member.holdings);
            }
            if !analysis.observation.host.platform.is_linux() && !self.parents.contains_key(&pid) {
                let pinned = Pinned::open(&member.identity).ok().flatten();
                self.parents.extend(pinned.map(|it| (pid, it)));
            }
            self.known.insert(pid, member);
        }
    }

    /// What has become of the ports and locks that the victim held.
    pub(super) fn freed(&self) -> BTreeSet<String> {
        let status = |thing: String, holder: Option<Pid>, is_taken: bool| match holder {
            Some(pid) => format!("{thing} is now held by pid {pid}"),
            None if is_taken => {
                format!("{thing} is still taken; `opsctl explain` names its holder")
            }
            None => format!("{thing} is free"),
        };
        let holder = |holds: &dyn Fn(&Process) -> bool| {
            self.analysis.observation.processes.iter().find(|it| holds(it)).map(Process::pid)
        };
        let published = self.victim.container.iter().flat_map(|it| it.container.ports());
        let ports =
            self.known.values().flat_map(Process::host_ports).chain(published).map(|port| {
                let holder = holder(&|it| it.host_ports().contains(port));
                status(format!("port {port}"), holder, os::is_port_taken(port.number()))
            });
        let held = |lock: &&Lock| lock.state != LockState::Waiting;
        let locks = self.known.values().flat_map(Process::locks).filter(held).map(|lock| {
            let holder =
                holder(&|it| it.locks().iter().filter(held).any(|it| it.is_on_same_file(lock)));
            let is_taken = os::is_locked(lock.path.as_ref()) != Some(false);
            status(format!("the lock on {}", lock.path), holder, is_taken)
        });
        ports.chain(locks).collect()
    }
}
