//! Turns one look after another into starts, exits, restarts of the agent, drains and reboots. No I/O.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use jiff::Timestamp;
use serde::{Deserialize, Serialize};

use crate::attribute::task_name;
use crate::diagnose::Report;
use crate::model::{
    Allocation, BootId, DrainStatus, Event, EventKind, Identity, Observation, OomKill, Subject,
    TaskEvent, TaskStatus, duration, redact_text,
};

/// Stored format: part of `state.json`. It is what has been recorded already.
#[derive(Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub(super) struct Activity {
    boot: Option<BootId>,
    /// Its process, and its version.
    agent: Option<(Identity, String)>,
    /// The start of the latest drain, and whether it has ended.
    drain: Option<(Timestamp, bool)>,
    /// By `allocation/task`, the time of the latest event.
    tasks: BTreeMap<String, Timestamp>,
    /// The tasks that have a process. A reboot ends them without an event.
    alive: BTreeSet<Subject>,
}

impl Activity {
    /// The events since the last look. `uptime` is the host's.
    pub(super) fn advance<'k>(
        &mut self,
        report: &Report,
        uptime: Duration,
        kills: &impl Fn() -> &'k [OomKill],
    ) -> Vec<Event> {
        let observation = report.observation();
        let mut events = self.reboot(report, uptime);
        events.extend(self.agent_start(observation));
        events.extend(self.drain(observation));
        events.extend(self.task_events(observation, kills));
        events.sort_by_key(|event| event.time);
        events
    }

    fn reboot(&mut self, report: &Report, uptime: Duration) -> Vec<Event> {
        let (analysis, observation) = (&report.analysis, report.observation());
        if observation.processes.is_empty() {
            return Vec::new();
        }
        let runs = analysis.attribution.runs.iter().filter(|run| run.main.is_some());
        let before =
            std::mem::replace(&mut self.alive, runs.map(|run| analysis.subject(run)).collect());
        if self.boot.replace(observation.host.boot).is_none_or(|boot| boot == observation.host.boot)
        {
            return Vec::new();
        }
        let time = duration::before(observation.taken, uptime);
        let exit = |subject: Subject| {
            let summary =
                format!("{} has ended, at the latest when the host started", name_of(&subject));
            Event::new(time, EventKind::Exit, summary)
                .about(subject)
                .caused_by(Some("a reboot".into()))
        };
        let reboot = Event::new(time, EventKind::Reboot, "the host has been rebooted");
        before.into_iter().map(exit).chain([reboot]).collect()
    }

    fn agent_start(&mut self, observation: &Observation) -> Option<Event> {
        let (agent, process) = observation.agent.as_ref().zip(observation.agent_process())?;
        let earlier = self.agent.replace((process, agent.version.clone()));
        let (_, version) = earlier.filter(|(earlier, _)| !earlier.is(&process))?;
        let mut summary = format!(
            "the agent has restarted: {} {} is pid {}",
            agent.kind, agent.version, process.pid
        );
        if version != agent.version {
            summary += &format!(", in place of {version}");
        }
        let time = duration::before(observation.taken, observation.host.since(process.started));
        Some(Event::new(time, EventKind::AgentStarted, summary))
    }

    fn drain(&mut self, observation: &Observation) -> Vec<Event> {
        let Some(drain) = observation.node.as_ref().and_then(|it| it.last_drain.as_ref()) else {
            return Vec::new();
        };
        let ending = match drain.status {
            DrainStatus::Draining => None,
            DrainStatus::Complete => Some("the drain is complete"),
            DrainStatus::Canceled => Some("the drain has been cancelled"),
        };
        let known = self
            .drain
            .replace((drain.started, ending.is_some()))
            .filter(|it| it.0 == drain.started);
        let message =
            drain.message.as_deref().map(|it| format!(": {}", redact_text(it))).unwrap_or_default();
        let start = Event::new(
            drain.started,
            EventKind::DrainStarted,
            format!("a drain has begun{message}"),
        );
        let end = ending.filter(|_| known.is_none_or(|(_, had_ended)| !had_ended));
        let end = end.map(|it| Event::new(drain.updated, EventKind::DrainEnded, it));
        known.is_none().then_some(start).into_iter().chain(end).collect()
    }

    fn task_events<'k>(
        &mut self,
        observation: &Observation,
        kills: &impl Fn() -> &'k [OomKill],
    ) -> Vec<Event> {
        let Some(allocations) = &observation.allocations else { return Vec::new() };
        let (earlier, mut events) = (std::mem::take(&mut self.tasks), Vec::new());
        for (allocation, task) in
            allocations.iter().flat_map(|it| it.tasks.iter().map(move |task| (it, task)))
        {
            let Some(last) = task.events.last() else { continue };
            let key = format!("{}/{}", allocation.id, task.name);
            // The clock can be set back, so the place in the list counts before the time does.
            let new = match earlier.get(&key) {
                Some(&seen) => match task.events.iter().rposition(|it| it.time == seen) {
                    Some(at) => at + 1,
                    None => task.events.partition_point(|it| it.time < seen),
                },
                None => 0,
            };
            events.extend(
                task.events
                    .iter()
                    .skip(new)
                    .filter_map(|it| task_event(allocation, task, it, kills)),
            );
            self.tasks.insert(key, last.time);
        }
        events
    }
}

fn task_event<'k>(
    allocation: &Allocation,
    task: &TaskStatus,
    event: &TaskEvent,
    kills: &impl Fn() -> &'k [OomKill],
) -> Option<Event> {
    let name = task_name(&allocation.job, &task.name);
    let said = &event.message;
    let (kind, summary, cause) = match &*event.kind {
        "Started" => (EventKind::Start, format!("{name} has started"), None),
        "Adopted" => (EventKind::Start, format!("{name} has a new executor"), None),
        "Terminated" => match event.cause_with((&allocation.id, &task.name), kills).describe() {
            None => (EventKind::Exit, format!("the agent takes {name} for ended ({said})"), None),
            cause => (EventKind::Exit, format!("{name} has ended"), cause),
        },
        _ if event.is_failed_start() => {
            (EventKind::Exit, format!("{name} could not be started"), Some(said.clone()))
        }
        "Not Restarting" if task.failed => {
            (EventKind::Exit, format!("the agent has given {name} up"), Some(said.clone()))
        }
        _ => return None,
    };
    Some(
        Event::new(event.time, kind, summary)
            .about(Subject::of(allocation, Some(&task.name)))
            .caused_by(cause),
    )
}

pub(super) fn name_of(subject: &Subject) -> String {
    match (&subject.job, &subject.task) {
        (Some(job), Some(task)) => task_name(job, task),
        (job, task) => job.as_ref().or(task.as_ref()).cloned().unwrap_or("an unknown task".into()),
    }
}
