//! One thing to end: a stray or unwanted run, a leaked helper or pause container, or an ambiguous family.

use std::collections::{BTreeSet, HashSet};

use super::choose::{protection, protection_from};
use super::container::Removal;
use crate::attribute::{
    Ambiguous, Analysis, Containerised, Logmon, PauseContainer, Run, Supervision, Wanted,
};
use crate::diagnose::Report;
use crate::model::text::list;
use crate::model::{
    AllocId, Code, ContainerId, FindingId, Identity, Pid, Process, RunId, Scheduler, StopPolicy,
    TaskRef, TaskState, UserId,
};

#[derive(Clone, Debug, Default)]
pub(in crate::remedy) struct Victim {
    pub(super) name: String,
    pub(super) run: Option<RunId>,
    pub(super) task: Option<TaskRef>,
    pub(super) members: Vec<Identity>,
    /// Those of the members' sessions that hold nobody else. A child stays in its session when its
    /// parent ends between two scans.
    pub(super) sessions: HashSet<Pid>,
    /// Ended last, so that the agent starts no replacement beside the members.
    pub(super) helpers: Vec<Identity>,
    /// Set if it is a container.
    pub(super) container: Option<Removal>,
    /// The other containers that end with it.
    pub(super) guests: BTreeSet<ContainerId>,
    /// Set if it is the pause container of this allocation.
    pub(super) network_of: Option<AllocId>,
    /// `None`: straight to SIGKILL.
    pub(in crate::remedy) stop: Option<StopPolicy>,
    /// Whether the agent had replaced it or no longer wanted it when it was chosen.
    pub(super) was_unwanted: bool,
    /// No person has confirmed it, so it must not be the only copy that serves when its turn comes.
    pub(super) is_unattended: bool,
    /// Set only for an unwanted run, which is the one kind of victim that is supervised. For a
    /// container it is the shim.
    pub(super) executor: Option<Process>,
    pub(super) spared: Option<String>,
    pub(super) follows: Option<String>,
}

impl Victim {
    pub(super) fn of_run(analysis: &Analysis, run: &Run) -> Self {
        let is_only_run =
            run.task.as_ref().is_some_and(|task| analysis.attribution.runs_of(task).count() == 1);
        let is_its_logmon =
            |it: &&Logmon| is_only_run && it.task == run.task && it.connected == Some(false);
        let logmons = analysis.attribution.logmons.iter().filter(is_its_logmon).map(|it| it.pid);
        let status = run.task.as_ref().and_then(|task| analysis.status(task));
        let wanted = analysis.wanted(run);
        let spared =
            |it: &Run| format!("{}: {}", describe_with_ports(analysis, it), list(it.pids()));
        let container = Removal::of_run(analysis, run);
        let is_stuck = container.as_ref().is_none_or(|it| it.is_stuck);
        let usual =
            if container.is_some() { StopPolicy::FOR_CONTAINERS } else { StopPolicy::default() };
        Self {
            container,
            network_of: None,
            name: describe_with_ports(analysis, run),
            run: Some(run.id.clone()),
            task: run.task.clone(),
            members: identities(analysis, run.pids()),
            sessions: own_sessions(analysis, &run.executor.into_iter().chain(run.pids()).collect()),
            helpers: identities(
                analysis,
                run.parent()
                    .filter(|_| is_stuck)
                    .into_iter()
                    .chain(run.built_in_executor)
                    .chain(logmons),
            ),
            stop: Some(status.map(|it| analysis.observation.stop_policy(it)).unwrap_or(usual)),
            was_unwanted: wanted != Wanted::Still,
            is_unattended: false,
            executor: None,
            spared: analysis.replacement(run).map(spared),
            follows: follows(analysis, run, wanted),
            guests: run.container.iter().flat_map(|it| guests(analysis, it, run.main)).collect(),
        }
    }

    pub(super) fn of_unwanted(analysis: &Analysis, run: &Run) -> Self {
        let executor = run.parent().and_then(|pid| analysis.process(pid)).cloned();
        let follows = analysis.observation.agent.is_some().then(|| {
            format!(
                "if the agent still holds the allocation, it starts {} again by its restart policy; \
                 restarting the agent makes it let go",
                analysis.name(run)
            )
        });
        Self { executor, follows, ..Self::of_run(analysis, run) }
    }

    pub(super) fn of_helper(analysis: &Analysis, pid: Pid) -> Self {
        let name = format!("the leaked helper {pid}");
        Self { name, helpers: identities(analysis, [pid]), ..Self::default() }
    }

    pub(super) fn of_pause(analysis: &Analysis, pause: &PauseContainer) -> Self {
        Self {
            name: format!("the pause {}", pause.container),
            members: identities(analysis, pause.pids.iter().copied()),
            container: Removal::of(analysis, &pause.container),
            guests: guests(analysis, &pause.container, pause.pids.first().copied()),
            network_of: Some(pause.alloc.clone()),
            stop: Some(StopPolicy::FOR_CONTAINERS),
            ..Self::default()
        }
    }

    pub(super) fn of_ambiguous(analysis: &Analysis, family: &Ambiguous) -> Self {
        let warning = format!("if it is the healthy run's ({}), that run loses it", family.healthy);
        Self {
            name: "a detached process of either run".to_owned(),
            members: identities(analysis, family.members.iter().map(|member| member.pid)),
            stop: Some(StopPolicy::default()),
            follows: Some(warning),
            ..Self::default()
        }
    }

    /// Why this victim must not take that process with it.
    pub(super) fn protection(
        &self,
        analysis: &Analysis,
        process: &Process,
    ) -> Option<&'static str> {
        // The engine runs an agent's containers as any user.
        if self.container.is_some() {
            let agent =
                analysis.observation.agent_process().and_then(|it| analysis.process(it.pid));
            return protection_from(analysis, agent, UserId::ROOT, process);
        }
        match self.executor.as_ref().filter(|_| !analysis.observation.is_local()) {
            Some(executor) => protection_from(analysis, Some(executor), executor.user, process),
            None => protection(analysis, process),
        }
    }

    pub(super) fn identities(&self) -> impl Iterator<Item = &Identity> {
        self.members.iter().chain(&self.helpers)
    }

    pub(super) fn processes<'a>(
        &self,
        analysis: &'a Analysis,
    ) -> impl Iterator<Item = &'a Process> {
        self.identities().filter_map(|it| analysis.process(it.pid))
    }

    pub(super) fn main(&self, analysis: &Analysis) -> Option<&Identity> {
        let main = analysis.attribution.run(self.run.as_ref()?)?.main?;
        self.members.iter().find(|member| member.pid == main)
    }

    /// The members in a later observation, with those that have started in their sessions since.
    pub(super) fn members_in<'a>(&self, later: &'a Analysis) -> impl Iterator<Item = &'a Process> {
        let is_same_stray = |run: &Run| {
            (run.is_orphan() || Some(&run.id) == self.run.as_ref()) && run.task == self.task
        };
        later.observation.processes.iter().filter(move |process| {
            let has_joined = self.sessions.contains(&process.session)
                && later.attribution.run_of(process.pid()).is_some_and(is_same_stray);
            has_joined || self.members.iter().any(|member| member.is(&process.identity))
        })
    }

    /// Whether a later observation proves again that its container is this agent's, with the same
    /// main process. A person may have renamed, stopped or restarted it since.
    pub(super) fn is_same_container_in(&self, later: &Analysis) -> bool {
        let Some(Removal { container, .. }) = &self.container else { return false };
        let Some(id) = &self.run else {
            let mut pauses = later.attribution.pause_containers.iter();
            return pauses.any(|it| it.container.id == container.id)
                && self.members_in(later).any(Process::is_alive);
        };
        later.attribution.run(id).is_some_and(|run| {
            let main = run.main.and_then(|pid| later.process(pid));
            run.container.as_ref().is_some_and(|it| it.listed.is_some())
                && main.is_none_or(|main| self.members.iter().any(|it| it.is(&main.identity)))
        })
    }

    /// The helpers that are still alive in a later observation.
    pub(super) fn helpers_in<'a>(&self, later: &'a Analysis) -> impl Iterator<Item = &'a Process> {
        self.helpers.iter().filter_map(|helper| {
            later.process(helper.pid).filter(|it| it.identity.is(helper) && it.is_alive())
        })
    }

    /// The findings that go with it.
    pub(super) fn findings<'a>(&'a self, report: &'a Report) -> impl Iterator<Item = FindingId> {
        let findings = report.findings.iter().filter(|finding| match &self.run {
            Some(run) => finding.run.as_ref() == Some(run) && finding.code != Code::Ambiguous,
            None => self.identities().any(|it| finding.pids.contains(&it.pid)),
        });
        findings.map(|finding| finding.id.clone())
    }
}

fn own_sessions(analysis: &Analysis, members: &HashSet<Pid>) -> HashSet<Pid> {
    let alive = analysis.tree().processes().iter().filter(|process| process.is_alive());
    let (own, others): (Vec<_>, Vec<_>) = alive.partition(|it| members.contains(&it.pid()));
    let sessions =
        |processes: Vec<&Process>| processes.iter().map(|it| it.session).collect::<HashSet<_>>();
    &sessions(own) - &sessions(others)
}

fn identities(analysis: &Analysis, pids: impl IntoIterator<Item = Pid>) -> Vec<Identity> {
    pids.into_iter().filter_map(|pid| Some(analysis.process(pid)?.identity)).collect()
}

/// `the orphaned run 4f2a9c1e of web/server`
pub(in crate::remedy) fn describe(analysis: &Analysis, run: &Run) -> String {
    format!("the {} run {} of {}", run.supervision, run.id, analysis.name(run))
}

/// The ports show which of two copies is serving.
fn describe_with_ports(analysis: &Analysis, run: &Run) -> String {
    let ports: BTreeSet<_> = match &run.container {
        Some(container) => container.ports().iter().map(ToString::to_string).collect(),
        None => analysis.processes(run).flat_map(Process::ports).map(ToString::to_string).collect(),
    };
    let name = describe(analysis, run);
    if ports.is_empty() { name } else { format!("{name}, which serves {}", list(ports)) }
}

/// The other containers in this one's PID namespace, as `docker run --pid` puts them. The
/// kernel ends a namespace with its first process.
fn guests(analysis: &Analysis, own: &Containerised, main: Option<Pid>) -> BTreeSet<ContainerId> {
    let namespace = |process: &Process| process.namespaces.map(|it| it.pid);
    let main = main.and_then(|pid| analysis.process(pid));
    let Some(main) = main.filter(|it| it.namespaces.is_some()) else { return BTreeSet::new() };
    let alive = analysis.tree().processes().iter().filter(|it| it.is_alive());
    let inside: Vec<_> = alive.filter(|it| namespace(it) == namespace(main)).collect();
    // Then the namespace is the host's, or another container's.
    if inside.iter().any(|it| it.started() < main.started()) {
        return BTreeSet::new();
    }
    let ids = inside.iter().filter_map(|it| it.containers().last());
    ids.map(|(_, id)| ContainerId::from(id)).filter(|id| *id != own.id).collect()
}

fn follows(analysis: &Analysis, run: &Run, wanted: Wanted) -> Option<String> {
    let name = analysis.name(run);
    let will_not_notice = analysis.observation.kind().is_some_and(|it| !it.has_our_executors())
        && run.supervision != Supervision::Frozen
        && !analysis.awaits_adoption(run);
    match wanted {
        Wanted::NoLonger | Wanted::Unknown => None,
        _ if run.main.is_none() || analysis.replacement(run).is_some() => None,
        Wanted::Still if will_not_notice => {
            let allocation = analysis.allocation_of(run)?;
            let cure = match allocation.scheduler {
                Scheduler::Sysbatch => "ends its allocation, which is not replaced",
                _ => "has it replaced",
            };
            let id = allocation.id.short();
            Some(format!(
                "{name} is down, and Nomad will not notice: `opsctl alloc stop {id}` {cure}"
            ))
        }
        _ if analysis.status(run.task.as_ref()?)?.state == TaskState::Dead => {
            Some(format!("{name} stays down: the agent has finished with this task"))
        }
        Wanted::Still | Wanted::Replaced => {
            Some(format!("{name} is down until the agent starts it again, by its restart policy"))
        }
    }
}
