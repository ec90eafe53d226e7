//! Ending one victim after another, and checking with the kernel that each is gone.

use std::collections::{BTreeMap, BTreeSet};
use std::io;
use std::time::{Duration, Instant};

use super::Victim;
use super::container::Removal;
use super::tracker::Tracker;
use crate::attribute::{Analysis, Wanted};
use crate::diagnose::last_copy::{Need, need_for};
use crate::diagnose::unwanted;
use crate::executor::terminator::send;
use crate::model::termination::{Step, Termination};
use crate::model::text::{count, list};
use crate::model::{Engine, Pid, Problem, Process};
use crate::os::{self, Freezer};
use crate::remedy::adopt::adoption_of;
use crate::remedy::{
    Abort, Ending, Execution, Measure, OnProgress, Outcome, ProcessSummary, Progress,
};
use crate::survey::Surveyor;

/// A scan reads the whole process table, so it is not repeated sooner than this.
const POLL_INTERVAL: Duration = Duration::from_millis(40);
/// A process that outlasts SIGKILL by this much is stuck in the kernel.
const KILL_TIMEOUT: Duration = Duration::from_secs(15);

pub(in crate::remedy) async fn apply(
    victims: &[Victim],
    execution: &mut Execution<'_>,
) -> Result<(), Abort> {
    let Execution { surveyor, progress, outcome, .. } = execution;
    for victim in victims {
        progress(format!("ending {}", victim.name).into());
        let engine = victim.container.as_ref().map(Removal::engine);
        let analysis = Analysis::new(surveyor.observe_with(engine).await);
        let needs_no_agent = victim.executor.is_some() || victim.network_of.is_some();
        if !analysis.observation.is_local() && !needs_no_agent {
            // The fault may be on this side, as when opsctl has run out of descriptors.
            let message = format!("the agent cannot be seen any more{}", why_unseen(&analysis));
            let hint = "run it again once `opsctl doctor` sees the agent";
            return Err(Abort::new(Ending::Unverified, message, hint));
        }
        if let Some(why) = why_not_now(victim, &analysis)? {
            outcome.notes.push(format!("left {}: {why}", victim.name));
            continue;
        }
        let mut reaping = Reaping::new(victim, analysis);
        let ended = reaping.end(surveyor, progress).await;
        outcome.changed |= reaping.has_signalled;
        outcome.killed.extend(reaping.killed());
        ended?;
        reaping.report(outcome);
    }
    if outcome.survivors.is_empty() {
        return Ok(());
    }
    let pids = list(outcome.survivors.iter().map(|survivor| survivor.pid));
    let hint = format!(
        "run as {}; a process that waits for the kernel, as on a hung mount, ends when that wait does",
        os::PLATFORM.superuser()
    );
    Err(Abort::new(Ending::Survived, format!("pid {pids} survived"), hint))
}

/// A colon and the first thing that failed in the observation, or nothing.
fn why_unseen(analysis: &Analysis) -> String {
    let observation = &analysis.observation;
    let gap = observation.unchecked.iter().find(|it| it.in_scope).map(|it| &it.reason);
    let why = observation.error.as_ref().map(|it| &it.message).or(gap);
    why.map(|why| format!(": {why}")).unwrap_or_default()
}

/// Checks the victim again, because the plan may have waited long for its confirmation.
pub(super) fn why_not_now(
    victim: &Victim,
    analysis: &Analysis,
) -> Result<Option<&'static str>, Abort> {
    if analysis.observation.processes.is_empty() {
        let message =
            format!("this host's processes cannot be read any more{}", why_unseen(analysis));
        return Err(Abort::new(Ending::Unverified, message, "`opsctl doctor` says why"));
    }
    if let Some(Removal { container, .. }) = &victim.container {
        let observation = &analysis.observation;
        if observation.engine(container.engine).and_then(Engine::containers).is_none() {
            let message = format!("{} does not answer any more", container.engine);
            return Err(Abort::new(Ending::Unverified, message, "`opsctl doctor` says why"));
        }
        if !victim.is_same_container_in(analysis) {
            let has_ended = observation.containers_called(container.id.as_str()).is_empty();
            let message = format!(
                "{} has changed, or can no longer be proved to be this agent's",
                victim.name
            );
            let refusal = Abort::new(Ending::Refused, message, "run `opsctl doctor` again");
            let note = "it has ended by itself; `opsctl doctor` shows any helper that is left";
            return if has_ended { Ok(Some(note)) } else { Err(refusal) };
        }
    }
    let members = victim.members_in(analysis).filter(|it| it.is_alive());
    let alive: Vec<_> = members.chain(victim.helpers_in(analysis)).collect();
    let runs = || alive.iter().filter_map(|process| analysis.attribution.run_of(process.pid()));
    if alive.is_empty() {
        Ok(Some("it has ended by itself"))
    } else if let Some(alloc) = &victim.network_of {
        Ok(analysis.needs_network(alloc, |_| false).then_some("a task still needs its network"))
    } else if victim.executor.is_some() {
        let is_unwanted =
            runs().next().is_some() && runs().all(|run| unwanted::may_be_ended(analysis, run));
        let message = format!("{} can no longer be proved to be unwanted", victim.name);
        let refusal = Abort::new(Ending::Refused, message, "run `opsctl doctor` again");
        if is_unwanted { Ok(None) } else { Err(refusal) }
    } else if victim.run.is_some() && runs().any(|run| !run.is_stray()) {
        Ok(Some("it is supervised again"))
    } else if alive.iter().any(|it| adoption_of(analysis, it).is_some()) {
        Ok(Some("it has been adopted"))
    } else if victim.is_unattended && analysis.observation.unchecked.iter().any(|it| it.in_scope) {
        let message = format!("the node cannot be fully checked any more{}", why_unseen(analysis));
        Err(Abort::new(Ending::Unverified, message, "`opsctl doctor` says why"))
    } else if victim.was_unwanted && runs().any(|run| analysis.wanted(run) == Wanted::Still)
        || victim.is_unattended && runs().any(|run| need_for(analysis, run) != Need::None)
    {
        let message = format!("{} may now be the only copy that serves", victim.name);
        Err(Abort::new(Ending::Refused, message, "run the command again for a new plan"))
    } else {
        Ok(None)
    }
}

/// The work on one victim.
struct Reaping<'a> {
    victim: &'a Victim,
    tracker: Tracker<'a>,
    termination: Termination,
    /// Set from a SIGSTOP until the SIGKILL that follows it.
    freezer: Option<Freezer>,
    has_signalled: bool,
    /// The engine had to kill the container.
    was_killed: bool,
    refusals: BTreeMap<Pid, io::Error>,
    /// On Windows, the processes that can only be killed, and why.
    unasked: BTreeMap<Pid, io::Error>,
}

impl<'a> Reaping<'a> {
    fn new(victim: &'a Victim, analysis: Analysis) -> Self {
        let orderly = |stop| Termination::new(stop, victim.main(&analysis));
        Self {
            victim,
            termination: victim.stop.map_or_else(Termination::forced, orderly),
            tracker: Tracker::new(victim, analysis),
            freezer: None,
            has_signalled: false,
            was_killed: false,
            refusals: BTreeMap::new(),
            unasked: BTreeMap::new(),
        }
    }

    async fn end(
        &mut self,
        surveyor: &mut Surveyor,
        progress: OnProgress<'_>,
    ) -> Result<(), Abort> {
        let Some(container) = &self.victim.container else {
            return Ok(self.signal_members(surveyor, progress).await?);
        };
        if container.is_stuck {
            self.signal_members(surveyor, progress).await?;
        }
        // A request that gets no answer may still have its effect.
        self.has_signalled = true;
        self.was_killed = container.apply(self.victim.stop, surveyor.request_timeout()).await?;
        let start = Instant::now();
        self.tracker.scan(surveyor).await?;
        while !self.tracker.alive.is_empty() && start.elapsed() < KILL_TIMEOUT {
            tokio::time::sleep(POLL_INTERVAL).await;
            self.tracker.scan(surveyor).await?;
        }
        if self.tracker.alive.is_empty() {
            self.end_helpers(surveyor).await?;
        }
        Ok(())
    }

    async fn signal_members(
        &mut self,
        surveyor: &mut Surveyor,
        progress: OnProgress<'_>,
    ) -> Result<(), Problem> {
        let (start, mut killing_since) = (Instant::now(), None);
        loop {
            let members: Vec<_> = self.tracker.alive.iter().map(os::member).collect();
            let Some(step) = self.termination.step(&members, start.elapsed()) else { break };
            self.send(&step);
            if !self.has_signalled && !self.unasked.is_empty() {
                self.termination.force();
            }
            if !members.is_empty() && step.kill.len() == members.len() {
                let all_refuse = step.kill.iter().all(|it| self.refusals.contains_key(&it.pid));
                let killing_for = killing_since.get_or_insert_with(Instant::now).elapsed();
                if all_refuse || killing_for > KILL_TIMEOUT {
                    return Ok(());
                }
            }
            if !step.pause.is_zero() {
                let left = count(members.len(), "process");
                let measure = Some(Measure::Elapsed(start.elapsed()));
                progress(Progress { step: format!("waiting for {left} to end"), measure });
                tokio::time::sleep(step.pause.max(POLL_INTERVAL)).await;
            }
            self.tracker.scan(surveyor).await?;
        }
        self.end_helpers(surveyor).await
    }

    async fn end_helpers(&mut self, surveyor: &mut Surveyor) -> Result<(), Problem> {
        self.send(&Step { kill: self.victim.helpers.clone(), ..Step::default() });
        let start = Instant::now();
        let may_end = |it: &Process| !self.refusals.contains_key(&it.pid());
        while self.victim.helpers_in(&self.tracker.analysis).any(may_end)
            && start.elapsed() < KILL_TIMEOUT
        {
            tokio::time::sleep(POLL_INTERVAL).await;
            self.tracker.scan(surveyor).await?;
        }
        Ok(())
    }

    fn send(&mut self, step: &Step) {
        if !step.freeze.is_empty() && self.freezer.is_none() {
            // Without one, as on a host that is out of PIDs, the tree is killed unfrozen.
            self.freezer = Freezer::start().ok();
        }
        let freezer = &mut self.freezer;
        let freeze = |process: &_| {
            // A refusal is reported for the SIGKILL that follows.
            let _ = freezer.as_mut().map(|it| it.freeze(process));
            Ok(())
        };
        let refusals = send(step, &self.tracker.alive, freeze);
        self.has_signalled |= refusals.len() < step.ask.len() + step.kill.len()
            || (self.freezer.is_some() && !step.freeze.is_empty());
        if step.freeze.is_empty() {
            self.freezer = None;
        }
        for (pid, error) in refusals {
            match error.kind() {
                io::ErrorKind::Unsupported => self.unasked.insert(pid, error),
                _ => self.refusals.insert(pid, error),
            };
        }
    }

    /// The members that got SIGKILL. Helpers always do, and are not listed.
    fn killed(&self) -> Vec<ProcessSummary> {
        let killed = self.termination.killed().filter(|it| !self.refusals.contains_key(&it.pid));
        let killed = killed.filter_map(|it| self.tracker.known.get(&it.pid));
        let killed = killed.chain(self.tracker.known.values().filter(|_| self.was_killed));
        ProcessSummary::of(&self.tracker.analysis, killed)
    }

    fn report(&self, outcome: &mut Outcome) {
        let Tracker { analysis, known, alive, .. } = &self.tracker;
        let refused = |(pid, why)| format!("cannot signal pid {pid}: {why}");
        outcome.notes.extend(self.refusals.iter().map(refused));
        let unasked = |(pid, why)| format!("pid {pid} could not be asked to stop: {why}");
        outcome.notes.extend(self.unasked.iter().map(unasked));

        let survivors = alive.iter().filter_map(|it| known.get(&it.pid));
        let survivors: Vec<_> = survivors.chain(self.victim.helpers_in(analysis)).collect();
        outcome.survivors.extend(ProcessSummary::of(analysis, survivors.iter().copied()));
        let gone = |pids: &mut dyn Iterator<Item = Pid>| -> BTreeSet<Pid> {
            pids.filter(|pid| survivors.iter().all(|it| it.pid() != *pid)).collect()
        };
        let killed = gone(&mut self.killed().iter().map(|it| it.pid));
        let orderly = &gone(&mut known.keys().copied()) - &killed;
        let helpers = gone(&mut self.victim.helpers.iter().map(|it| it.pid));
        let ended = orderly.len() + killed.len() + helpers.len();
        let why = if self.victim.stop.is_some() { "had to be killed" } else { "killed by --force" };
        let groups = [(orderly, "exited"), (killed, why), (helpers, "killed as a helper")];
        let groups = groups.iter().filter(|(pids, _)| !pids.is_empty());
        let groups: Vec<_> = groups.map(|(pids, how)| format!("{} {how}", list(pids))).collect();
        if ended > 0 {
            outcome.notes.push(format!("ended {}: {}", count(ended, "process"), groups.join("; ")));
        }
        if survivors.is_empty() {
            let removed =
                self.victim.container.iter().map(|it| format!("removed {}", it.container));
            outcome.notes.extend(removed);
            outcome.notes.extend(self.tracker.freed());
        }
    }
}
