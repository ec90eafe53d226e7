//! Ending one victim after another, and checking with the kernel that each is gone.
//!
//! A tree may fork while it is being ended, so the table is read again between the steps. Before
//! SIGKILL the tree is stopped, until a look finds nobody new: a stopped process cannot fork.

use std::collections::{BTreeMap, BTreeSet, HashMap, HashSet};
use std::io;
use std::time::{Duration, Instant};

use super::Victim;
use super::choose::protection;
use crate::attribute::{Analysis, Supervision, Wanted};
use crate::model::text::{count, list, span};
use crate::model::{
    Identity, Lock, LockState, Pid, Problem, Process, ProcessState, ProcessTree, Signal, StopPolicy,
};
use crate::os::{self, Pinned};
use crate::remedy::{Acting, Ending, Outcome, Progress, Stop, Touched};
use crate::survey::Surveyor;

const POLL_INTERVAL: Duration = Duration::from_millis(40);
/// What outlasts SIGKILL by this much is stuck in the kernel.
const KILL_PATIENCE: Duration = Duration::from_secs(15);

pub async fn apply(victims: &[Victim], acting: &mut Acting<'_>) -> Result<(), Stop> {
    let Acting { surveyor, progress, outcome, .. } = acting;
    for victim in victims {
        progress(&format!("ending {}", victim.name));
        let analysis = Analysis::new(surveyor.observe().await);
        if !analysis.observation.is_local() {
            let hint = "run it again once the agent is back";
            return Err(Stop(Ending::Unverified, Problem::new("the agent has gone away", hint)));
        }
        if let Some(why) = why_not_now(victim, &analysis)? {
            outcome.notes.push(format!("left {}: {why}", victim.name));
            continue;
        }
        let mut hunt = Hunt::new(victim, analysis);
        let ended = hunt.run(surveyor, progress).await;
        outcome.changed |= hunt.has_signalled;
        ended?;
        hunt.report(outcome);
    }
    if outcome.survivors.is_empty() {
        return Ok(());
    }
    let pids = list(outcome.survivors.iter().map(|survivor| survivor.pid));
    let hint = format!(
        "run as {}; a process that waits for the kernel, as on a hung mount, ends when that wait does",
        os::PLATFORM.superuser()
    );
    Err(Stop(Ending::Survived, Problem::new(format!("pid {pids} survived"), hint)))
}

/// The plan may have waited long for its confirmation.
fn why_not_now(victim: &Victim, analysis: &Analysis) -> Result<Option<&'static str>, Stop> {
    let (Analysis { observation, attribution, .. }, tree) = (analysis, analysis.tree());
    let members =
        observation.processes.iter().filter(|it| it.is_alive() && victim.holds(it, attribution));
    let alive: Vec<_> =
        members.chain(victim.helpers.iter().filter_map(|it| find(&tree, it))).collect();
    let runs = || alive.iter().filter_map(|process| attribution.run_of(process.pid()));
    if alive.is_empty() {
        Ok(Some("it has ended by itself"))
    } else if victim.run.is_some() && runs().any(|run| !run.is_stray()) {
        Ok(Some("it is supervised again"))
    } else if alive.iter().any(|it| {
        observation.listed().iter().any(|job| job.is_wanted() && job.has_adopted(&it.identity))
    }) {
        Ok(Some("it has been adopted"))
    } else if victim.was_spare && runs().any(|run| analysis.wanted(run) == Wanted::Still) {
        let message = format!("{} may now be the only copy that serves", victim.name);
        Err(Stop(Ending::Refused, Problem::new(message, "run the command again for a new plan")))
    } else {
        Ok(None)
    }
}

fn find<'a>(tree: &ProcessTree<'a>, identity: &Identity) -> Option<&'a Process> {
    tree.get(identity.pid).filter(|process| process.identity.is(identity) && process.is_alive())
}

struct Hunt<'a> {
    victim: &'a Victim,
    analysis: Analysis,
    /// Every member there has been, with what it was when last seen.
    known: HashMap<Pid, Process>,
    /// Their sessions, which catch a child whose parent ends between two looks.
    sessions: HashSet<Pid>,
    /// What does the same on Windows: a child keeps its dead parent's PID, and while that parent is
    /// pinned, no other process gets the number.
    parents: HashMap<Pid, Pinned>,
    alive: Vec<Identity>,
    has_signalled: bool,
    refusals: BTreeSet<String>,
    /// Those that can only be killed, and why.
    unasked: BTreeMap<Pid, String>,
}

impl<'a> Hunt<'a> {
    fn new(victim: &'a Victim, analysis: Analysis) -> Self {
        let Analysis { observation, attribution, .. } = &analysis;
        let members =
            observation.processes.iter().filter(|process| victim.holds(process, attribution));
        let known = members.map(|member| (member.pid(), member.clone())).collect();
        let mut hunt = Self {
            victim,
            analysis,
            known,
            sessions: victim.sessions.clone(),
            parents: HashMap::new(),
            alive: Vec::new(),
            has_signalled: false,
            refusals: BTreeSet::new(),
            unasked: BTreeMap::new(),
        };
        hunt.follow();
        hunt
    }

    async fn run(
        &mut self,
        surveyor: &mut Surveyor,
        progress: Progress<'_>,
    ) -> Result<(), Problem> {
        if let Some(stop) = self.victim.stop {
            self.ask(stop, surveyor, progress).await?;
        }
        let start = Instant::now();
        let mut stopped = HashSet::new();
        // One empty look can have missed a process that forked and ended while it was read.
        let mut empty_looks = 0;
        while empty_looks < 2 && start.elapsed() < KILL_PATIENCE {
            let new: Vec<_> = self.alive.iter().copied().filter(|it| stopped.insert(*it)).collect();
            if new.is_empty() || start.elapsed() > KILL_PATIENCE / 3 {
                self.send(&self.alive.clone(), Signal::Kill);
                tokio::time::sleep(POLL_INTERVAL).await;
            } else {
                self.send(&new, Signal::Stop);
            }
            if let Err(problem) = self.look_again(surveyor).await {
                // Nothing may be left stopped.
                self.send(&self.alive.clone(), Signal::Kill);
                return Err(problem);
            }
            empty_looks = if self.alive.is_empty() { empty_looks + 1 } else { 0 };
            if !self.refusals.is_empty() && new.is_empty() {
                break;
            }
        }
        if self.alive.is_empty() {
            self.end_helpers(surveyor).await?;
        }
        Ok(())
    }

    /// Signals only the top of each tree, which may want to stop its workers in its own order.
    async fn ask(
        &mut self,
        stop: StopPolicy,
        surveyor: &mut Surveyor,
        progress: Progress<'_>,
    ) -> Result<(), Problem> {
        let start = Instant::now();
        let mut asked = HashSet::new();
        while !self.alive.is_empty() && self.refusals.is_empty() {
            let alive: HashSet<_> = self.alive.iter().map(|it| it.pid).collect();
            let members = || self.alive.iter().filter_map(|it| self.known.get(&it.pid));
            let tops = members().filter(|it| !alive.contains(&it.parent)).map(|it| it.identity);
            let tops: Vec<_> = tops.filter(|it| asked.insert(*it)).collect();
            let stopped: Vec<_> = members()
                .filter(|it| it.state == ProcessState::Stopped)
                .map(|it| it.identity)
                .collect();
            let refusals = os::ask_to_stop(&tops, stop.signal, || self.alive.clone());
            self.has_signalled |= refusals.len() < tops.len();
            for (pid, error) in refusals {
                match error.kind() {
                    io::ErrorKind::Unsupported => _ = self.unasked.insert(pid, error.to_string()),
                    _ => self.note_refusal(pid, &error),
                }
            }
            if self.unasked.len() == asked.len() {
                break;
            }
            self.send(&stopped, Signal::Cont);
            let Some(left) = stop.timeout.checked_sub(start.elapsed()) else { break };
            progress(&format!(
                "waiting for {} to end; SIGKILL in {}",
                count(alive.len(), "process"),
                span(left)
            ));
            tokio::time::sleep(POLL_INTERVAL.max(start.elapsed() / 20).min(left)).await;
            self.look_again(surveyor).await?;
        }
        Ok(())
    }

    async fn end_helpers(&mut self, surveyor: &mut Surveyor) -> Result<(), Problem> {
        self.send(&self.victim.helpers, Signal::Kill);
        let start = Instant::now();
        while self.helpers_alive().next().is_some()
            && self.refusals.is_empty()
            && start.elapsed() < KILL_PATIENCE
        {
            tokio::time::sleep(POLL_INTERVAL).await;
            self.look_again(surveyor).await?;
        }
        Ok(())
    }

    fn helpers_alive(&self) -> impl Iterator<Item = &Process> {
        let is_helper =
            |process: &&Process| self.victim.helpers.iter().any(|it| process.identity.is(it));
        self.analysis
            .observation
            .processes
            .iter()
            .filter(is_helper)
            .filter(|process| process.is_alive())
    }

    fn send(&mut self, targets: &[Identity], signal: Signal) {
        for target in targets.iter().filter(|_| os::can_send(signal)) {
            match Pinned::open(target)
                .and_then(|pinned| pinned.map(|it| it.signal(signal)).transpose())
            {
                Ok(sent) => self.has_signalled |= sent.is_some(),
                Err(error) => self.note_refusal(target.pid, &error),
            }
        }
    }

    fn note_refusal(&mut self, pid: Pid, error: &io::Error) {
        self.refusals.insert(format!("cannot signal pid {pid}: {error}"));
    }

    async fn look_again(&mut self, surveyor: &mut Surveyor) -> Result<(), Problem> {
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

        let is_heir = |it: &Process| {
            let parent = self.parents.get(&it.parent).map(Pinned::identity);
            self.sessions.contains(&it.session)
                || parent.is_some_and(|parent| parent.started <= it.started())
        };
        let is_seed = |it: &&Process| is_known(it) || is_heir(it);
        let mut waiting: Vec<_> =
            self.analysis.observation.processes.iter().filter(is_seed).collect();
        let (mut members, mut runs) = (HashMap::new(), HashSet::new());
        while let Some(process) = waiting.pop() {
            let run = attribution.run_of(process.pid());
            let is_executor = run.is_some_and(|run| run.executor == Some(process.pid()));
            let is_fair =
                process.is_alive() && !is_executor && protection(analysis, process).is_none();
            if is_fair && members.insert(process.pid(), process.clone()).is_none() {
                waiting.extend(tree.children(process.pid()));
                let is_whole_run = self.victim.run.is_some();
                let stray =
                    run.filter(|run| is_whole_run && run.is_stray() && runs.insert(&run.id));
                let same = stray.filter(|run| {
                    run.supervision == Supervision::Over
                        || Some(&run.id) == self.victim.run.as_ref()
                });
                waiting.extend(
                    same.into_iter().flat_map(|run| run.pids()).filter_map(|pid| tree.get(pid)),
                );
            }
        }
        self.alive = members.values().map(|member| member.identity).collect();
        self.alive.sort_by_key(|it| (it.started, it.pid));
        for (pid, mut member) in members {
            // An ending process has closed its files; what it held is still to be checked.
            if let Some(before) = self.known.get(&pid).filter(|it| it.identity.is(&member.identity))
            {
                member.holdings = before.holdings.clone().or(member.holdings);
            }
            if !self.analysis.observation.host.platform.is_linux()
                && !self.parents.contains_key(&pid)
            {
                self.parents
                    .extend(Pinned::open(&member.identity).ok().flatten().map(|it| (pid, it)));
            }
            self.known.insert(pid, member);
        }
    }

    fn report(&self, outcome: &mut Outcome) {
        let survivors =
            self.alive.iter().filter_map(|it| self.known.get(&it.pid)).chain(self.helpers_alive());
        let survivors: Vec<_> =
            survivors.map(|process| Touched::of(&self.analysis.observation, process)).collect();
        outcome.notes.extend(self.refusals.iter().cloned());
        let unasked = |(pid, why)| format!("pid {pid} could not be asked to stop: {why}");
        outcome.notes.extend(self.unasked.iter().map(unasked));
        if survivors.is_empty() {
            let ended: BTreeSet<_> = self
                .known
                .keys()
                .copied()
                .chain(self.victim.helpers.iter().map(|it| it.pid))
                .collect();
            outcome.notes.push(format!("ended {}: {}", count(ended.len(), "process"), list(ended)));
            outcome.notes.extend(self.freed());
        }
        outcome.survivors.extend(survivors);
    }

    /// What has become of the ports and locks that the victim held.
    fn freed(&self) -> BTreeSet<String> {
        let fate = |thing: String, holder: Option<Pid>, is_taken: bool| match holder {
            Some(pid) => format!("{thing} is now held by pid {pid}"),
            None if is_taken => {
                format!("{thing} is still taken; `opsctl explain` names its holder")
            }
            None => format!("{thing} is free"),
        };
        let holder = |holds: &dyn Fn(&Process) -> bool| {
            self.analysis.observation.processes.iter().find(|it| holds(it)).map(Process::pid)
        };
        let ports = self.known.values().flat_map(Process::ports).map(|port| {
            fate(
                format!("port {port}"),
                holder(&|it| it.ports().contains(port)),
                os::is_port_taken(port.number()),
            )
        });
        let held = |lock: &&Lock| lock.state != LockState::Waiting;
        let locks = self.known.values().flat_map(Process::locks).filter(held).map(|lock| {
            let holder =
                holder(&|it| it.locks().iter().filter(held).any(|it| it.path == lock.path));
            fate(
                format!("the lock on {}", lock.path),
                holder,
                os::is_locked(lock.path.as_ref()) != Some(false),
            )
        });
        ports.chain(locks).collect()
    }
}
