//! One thing to end: a stray run, a leaked helper or an ambiguous family.

use std::collections::{BTreeSet, HashSet};

use crate::attribute::{Ambiguous, Analysis, Attribution, Run, Supervision, TaskRef, Wanted};
use crate::diagnose::Report;
use crate::model::text::list;
use crate::model::{
    Code, FindingId, Identity, Pid, Process, RunId, Scheduler, StopPolicy, TaskState,
};

#[derive(Clone, Debug, Default)]
pub(crate) struct Victim {
    pub(crate) name: String,
    pub(crate) run: Option<RunId>,
    pub(crate) task: Option<TaskRef>,
    pub(crate) members: Vec<Identity>,
    /// Those of the members' sessions that hold nobody else. A child stays in its session when its
    /// parent ends between two scans.
    pub(crate) sessions: HashSet<Pid>,
    /// Ended last, so that the agent starts no replacement beside the members.
    pub(crate) helpers: Vec<Identity>,
    /// `None`: straight to SIGKILL.
    pub(crate) stop: Option<StopPolicy>,
    /// Whether the agent had replaced it or no longer wanted it when it was chosen.
    pub(crate) was_unwanted: bool,
    pub(crate) spared: Option<String>,
    pub(crate) follows: Option<String>,
}

impl Victim {
    pub(crate) fn of_run<'a>(analysis: &'a Analysis, run: &'a Run) -> Self {
        let is_its_logmon = |it: &&crate::attribute::Logmon| {
            let is_alone = it
                .task
                .as_ref()
                .is_some_and(|task| analysis.attribution.runs_of(task).count() == 1);
            it.task == run.task && it.connected == Some(false) && is_alone
        };
        let logmons = analysis.attribution.logmons.iter().filter(is_its_logmon).map(|it| it.pid);
        let status = run.task.as_ref().and_then(|task| analysis.status(task));
        let wanted = analysis.wanted(run);
        Self {
            name: format!(
                "the {} run {} of {}{}",
                run.supervision,
                run.id,
                analysis.name(run),
                serving(analysis, run)
            ),
            run: Some(run.id.clone()),
            task: run.task.clone(),
            members: identities(analysis, run.pids()),
            sessions: own_sessions(analysis, &run.executor.into_iter().chain(run.pids()).collect()),
            helpers: identities(analysis, run.executor.into_iter().chain(logmons)),
            stop: Some(status.map(|it| analysis.observation.stop_policy(it)).unwrap_or_default()),
            was_unwanted: wanted != Wanted::Still,
            spared: analysis.replacement(run).map(|other| {
                format!(
                    "the supervised run {} of {}{}: {}",
                    other.id,
                    analysis.name(other),
                    serving(analysis, other),
                    list(other.pids())
                )
            }),
            follows: follows(analysis, run, wanted),
        }
    }

    pub(crate) fn of_helper(analysis: &Analysis, pid: Pid) -> Self {
        Self {
            name: format!("the leaked helper {pid}"),
            helpers: identities(analysis, [pid]),
            ..Self::default()
        }
    }

    pub(crate) fn of_ambiguous(analysis: &Analysis, family: &Ambiguous) -> Self {
        Self {
            name: "a detached process of either run".to_owned(),
            members: identities(analysis, family.members.iter().map(|member| member.pid)),
            stop: Some(StopPolicy::default()),
            follows: Some(format!(
                "if it is the healthy run's ({}), that run loses it",
                family.healthy
            )),
            ..Self::default()
        }
    }

    pub(crate) fn identities(&self) -> impl Iterator<Item = &Identity> {
        self.members.iter().chain(&self.helpers)
    }

    /// Whether this process of a later observation is a member, or has started in the same stray's
    /// session since.
    pub(crate) fn holds(&self, process: &Process, attribution: &Attribution) -> bool {
        let is_heir = self.sessions.contains(&process.session)
            && attribution
                .run_of(process.pid())
                .is_some_and(|run| run.is_orphan() && run.task == self.task);
        is_heir || self.members.iter().any(|member| member.is(&process.identity))
    }

    /// The findings that go with it.
    pub(crate) fn findings<'a>(&'a self, report: &'a Report) -> impl Iterator<Item = FindingId> {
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

/// Tells which of two copies has the ports.
fn serving<'a>(analysis: &'a Analysis, run: &'a Run) -> String {
    let ports: BTreeSet<_> =
        analysis.processes(run).flat_map(Process::ports).map(ToString::to_string).collect();
    if ports.is_empty() { String::new() } else { format!(", which serves {}", list(ports)) }
}

fn follows<'a>(analysis: &'a Analysis, run: &'a Run, wanted: Wanted) -> Option<String> {
    let name = analysis.name(run);
    let will_not_notice = analysis.observation.kind().is_some_and(|it| !it.has_our_executors())
        && run.supervision != Supervision::Frozen;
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
