//! Asks the kernel's log and the agent's why an executor or a task has died.
//!
//! These only ever add a cause to a finding. So a log that cannot be read leaves the cause unknown,
//! and the report complete.

use std::cell::OnceCell;
use std::io;
use std::path::Path;
use std::time::Duration;

use jiff::Timestamp;

use super::processes::READ_TIMEOUT;
use crate::attribute::{Analysis, Run, Supervision};
use crate::model::{
    AgentKind, Cause, Death, ExitStatus, Observation, OomKill, Pid, Process, TaskRef, duration,
};
use crate::os;
use crate::wire::agent_log::{self, ExecutorEvent, ExecutorLine};

const LOG_BYTES: u64 = 4 << 20;
/// Go prints every goroutine's stack before it exits.
const LONGEST_PANIC: Duration = Duration::from_secs(10);
const SEARCH_WITHIN: Duration = Duration::from_secs(5);

/// The kernel's log, which is read when it is first needed.
#[derive(Default)]
pub(crate) struct KernelLog(OnceCell<Vec<OomKill>>);

impl KernelLog {
    pub(crate) fn kills(&self) -> &[OomKill] {
        self.0.get_or_init(|| os::oom_kills().unwrap_or_default())
    }
}

/// A process that has ended, with as much as is known already.
pub(crate) struct Ended<'a> {
    pub pid: Pid,
    /// Its name in the kernel.
    pub name: &'a str,
    pub began: Timestamp,
    pub time: Option<Timestamp>,
    pub status: Option<ExitStatus>,
}

impl Ended<'_> {
    /// Its time and cause. `lines` are those of its task, if it was an executor.
    pub(crate) fn explain<'l>(
        &self,
        mut lines: impl Iterator<Item = &'l ExecutorLine> + Clone,
        kernel: &KernelLog,
    ) -> (Option<Timestamp>, Cause) {
        // `began` is late by as long as the observation took. That matters little where the PID must match too.
        let earliest = duration::before(self.began, READ_TIMEOUT);
        let logged = lines.clone().find_map(|line| match line.event {
            ExecutorEvent::Exited(pid, status) if pid == self.pid && line.time >= earliest => {
                Some((line.time, status))
            }
            _ => None,
        });
        let time = self.time.or(logged.map(|it| it.0));
        let status = self.status.or(logged.and_then(|it| it.1));
        let panic = lines.find_map(|line| match (&line.event, time?) {
            (ExecutorEvent::Panicked(text), end) if line.time >= self.began => {
                (line.time.duration_since(end).unsigned_abs() < LONGEST_PANIC).then(|| text.clone())
            }
            _ => None,
        });
        let is_its_kill = |kill: &&OomKill| match kill.pid {
            Some(pid) => pid == self.pid && kill.time >= earliest,
            None => kill.name == self.name && time.is_some_and(|time| kill.is_near(time)),
        };
        let may_be_killed = status.is_none_or(|it| it == ExitStatus::KILLED);
        let kill = may_be_killed.then(|| kernel.kills().iter().find(is_its_kill)).flatten();
        let status = status.or(kill.map(|_| ExitStatus::KILLED));
        (time.or(kill.map(|it| it.time)), Cause { status, is_oom_kill: kill.is_some(), panic })
    }
}

/// Returns `known`, less those that no longer bear on the node, and with what the logs add. A dead
/// executor gets an entry even if nothing is found, so that it is searched for only once.
pub(crate) async fn find(analysis: &Analysis, mut known: Vec<Death>) -> Vec<Death> {
    known.retain(|death| match &death.executor_of {
        _ if analysis.observation.allocations.is_none() => true,
        Some(run) => analysis.attribution.run(run).is_some_and(Run::is_stray),
        None => analysis.allocation(&death.alloc_id).is_some(),
    });
    let (analysis, before) = (analysis.clone(), known.clone());
    let search = os::blocking(move || search(&analysis, before));
    tokio::time::timeout(SEARCH_WITHIN, search).await.ok().flatten().unwrap_or(known)
}

fn search(analysis: &Analysis, mut deaths: Vec<Death>) -> Vec<Death> {
    let (observation, kernel, lines) =
        (&*analysis.observation, KernelLog::default(), OnceCell::new());
    for run in analysis.attribution.runs.iter().filter(|it| it.supervision == Supervision::Orphaned)
    {
        if deaths.iter().all(|it| it.executor_of.as_ref() != Some(&run.id)) {
            let lines = lines.get_or_init(|| executor_lines(observation));
            deaths.extend(of_executor(observation, run, lines, &kernel));
        }
    }
    for (allocation, task) in
        observation.listed().iter().flat_map(|it| it.tasks.iter().map(move |task| (it, task)))
    {
        let Some(exit) = task.events.iter().rfind(|it| it.cause.is_some()) else { continue };
        let is_of_task = |it: &Death| {
            it.executor_of.is_none() && it.alloc_id == allocation.id && it.task == task.name
        };
        if deaths.iter().any(|it| is_of_task(it) && it.time == Some(exit.time)) {
            continue;
        }
        deaths.retain(|it| !is_of_task(it));
        let cause = exit.cause_with((&allocation.id, &task.name), || kernel.kills());
        // Any other cause is in the task's events already.
        if cause.status.is_some_and(ExitStatus::suggests_kill) {
            let (alloc_id, task) = (allocation.id.clone(), task.name.clone());
            deaths.push(Death { alloc_id, task, executor_of: None, time: Some(exit.time), cause });
        }
    }
    deaths
}

fn of_executor(
    observation: &Observation,
    run: &Run,
    lines: &[ExecutorLine],
    kernel: &KernelLog,
) -> Option<Death> {
    let (TaskRef { alloc, name: task }, pid) = (run.task.clone()?, run.lost_executor?);
    let name = agent_of(observation).map_or("", |it| &it.name);
    let began = duration::before(observation.taken, observation.host.since(run.began));
    let lines = lines.iter().filter(|it| it.alloc == alloc && it.task == task);
    let (time, cause) = Ended { pid, name, began, time: None, status: None }.explain(lines, kernel);
    Some(Death { alloc_id: alloc, task, executor_of: Some(run.id.clone()), time, cause })
}

fn executor_lines(observation: &Observation) -> Vec<ExecutorLine> {
    let is_nomad = observation.kind() == Some(AgentKind::Nomad);
    let log =
        is_nomad.then(|| agent_log(observation, LOG_BYTES).ok()).flatten().unwrap_or_default();
    String::from_utf8_lossy(&log).lines().filter_map(agent_log::parse).collect()
}

/// The last `limit` bytes of the agent's own log.
pub(super) fn agent_log(observation: &Observation, limit: u64) -> io::Result<Vec<u8>> {
    let process = agent_of(observation).ok_or(io::Error::other("its process is not known"))?;
    let file = observation.agent.as_ref().and_then(|it| it.log_file.as_deref()).map(Path::new);
    match file.filter(|it| it.is_absolute()) {
        Some(folder) if folder.is_dir() => {
            os::read_end(os::open_without_waiting(&folder.join("nomad.log"))?, limit)
        }
        Some(file) => os::read_end(os::open_without_waiting(file)?, limit),
        None => os::output_of(process, limit),
    }
}

fn agent_of(observation: &Observation) -> Option<&Process> {
    let agent = observation.agent_process()?;
    observation.processes.iter().find(|it| it.identity.is(&agent))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_slow_observation_does_not_lose_the_cause_of_an_early_death() {
        let began = Timestamp::now();
        let status_if_logged = |seconds_before| {
            let line = ExecutorLine {
                time: duration::before(began, Duration::from_secs(seconds_before)),
                alloc: "a".into(),
                task: "t".into(),
                event: ExecutorEvent::Exited(Pid(7), Some(ExitStatus::Signal(15))),
            };
            let ended = Ended { pid: Pid(7), name: "nomad", began, time: None, status: None };
            ended.explain([line].iter(), &KernelLog(OnceCell::from(Vec::new()))).1.status
        };
        assert_eq!([3, 3600].map(status_if_logged), [Some(ExitStatus::Signal(15)), None]);
    }
}
