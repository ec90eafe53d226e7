//! Looks at the node again and again, and hands each report to the other parts.

use std::collections::HashMap;
use std::fs::File;
use std::sync::Arc;
use std::time::{Duration, Instant};

use super::incidents::{Absences, Alarm, CLEARS_AFTER, Updates};
use super::{Watch, WatchError, heal, notify};
use crate::diagnose::{Report, Suspicions, Verdict};
use crate::fleet::published::Publication;
use crate::model::text::span;
use crate::model::{
    AgentKind, Event, EventKind, FindingId, Locality, Observation, Problem, Severity, Snapshot,
};
use crate::os;
use crate::survey::deaths::{self, KernelLog};
use crate::survey::{Bystanders, POLL_INTERVAL};

/// On a busy node some start or stop is always suspected, and a verdict must still come.
const LONGEST_DOUBT: Duration = Duration::from_secs(10);
/// A bystander can be moved into a task's cgroup, or begin to write to its log.
const BYSTANDERS_KEPT: Duration = Duration::from_mins(30);

#[derive(Default)]
struct Looker {
    /// Set while the node is at rest, with the time of the last look at every process.
    bystanders: Option<(Arc<Bystanders>, Instant)>,
    suspicions: Suspicions,
    /// For each suspicion, the observation that first showed it. A snapshot needs that one.
    first_seen: HashMap<FindingId, Arc<Observation>>,
    absences: Absences,
    unchecked_since: Option<Instant>,
    /// When the watch began, or the node was last not healthy. `None` once health has been passed on.
    doubted_since: Option<Instant>,
    /// The lock on the agent's allocation folder.
    agent_lock: Option<File>,
    has_begun: bool,
}

/// Returns only if this watch must not go on.
pub(super) async fn run(watch: &Watch<'_>) -> WatchError {
    let mut looker = Looker { doubted_since: Some(Instant::now()), ..Looker::default() };
    loop {
        let start = Instant::now();
        let next = match looker.look(watch).await {
            Ok(next) => next,
            Err(error) => return error,
        };
        os::return_memory();
        // A large node is looked at less often, so that opsctl does not add much to its load.
        let least = POLL_INTERVAL.max(start.elapsed().min(CLEARS_AFTER / 2));
        tokio::time::sleep(least).await;
        if tokio::time::timeout(next.saturating_sub(least), watch.wake.notified()).await.is_ok() {
            looker.bystanders = None;
        }
    }
}

impl Looker {
    /// Returns how soon to look again if there is no news.
    async fn look(&mut self, watch: &Watch<'_>) -> Result<Duration, WatchError> {
        let (config, recorder) = (watch.config, &watch.recorder);
        let report = self.diagnose(watch).await;
        self.admit(watch, report.observation())?;
        if !std::mem::replace(&mut self.has_begun, true) {
            recorder.record(Event::now(
                EventKind::WatchStarted,
                heal::introduce(config, &report.agent),
            ));
        }
        watch.exits.hold(watch, &report.analysis);
        self.record_activity(watch, &report).await;

        let now = Instant::now();
        self.unchecked_since = (!report.is_complete()).then(|| self.unchecked_since.unwrap_or(now));
        let grace_left = self.unchecked_since.map(|since| config.grace.saturating_sub(now - since));
        let unchecked =
            grace_left.filter(Duration::is_zero).map(|_| unchecked(&report, config.grace));
        let healing = heal::consider(watch, &report);
        let has_healing_stopped = healing.alarm.is_some();
        let alarms: Vec<_> = unchecked.into_iter().chain(healing.alarm).collect();
        let updates = recorder.state.borrow_mut().incidents.advance(
            &report,
            &alarms,
            &mut self.absences,
            now,
        );
        self.record_updates(watch, &report, updates).await;
        healing.events.into_iter().for_each(|event| recorder.record(event));
        watch.healer.begin(healing.plans);

        if self.is_settled(&report) {
            recorder.check("write the metrics", watch.output.report(&report, has_healing_stopped));
            if let Some(publication) = config.publishes.then(|| Publication::of(&report)).flatten()
            {
                watch.publication.send_replace(Some(publication));
            }
        }
        let soonest = [
            (!report.suspected.is_empty()).then_some(Duration::ZERO),
            (!self.absences.is_empty()).then_some(CLEARS_AFTER),
            grace_left.filter(|it| !it.is_zero()),
            healing.due,
        ];
        Ok(soonest.into_iter().flatten().fold(config.interval, Duration::min))
    }

    /// A node at rest is looked at without its bystanders. Any other report is of every process.
    async fn diagnose(&mut self, watch: &Watch<'_>) -> Report {
        let known = self.bystanders.take().filter(|(_, since)| since.elapsed() < BYSTANDERS_KEPT);
        if let Some((bystanders, since)) = known {
            let observation = observe(watch, bystanders.clone()).await;
            let report = self.suspicions.clone().observe(observation, &watch.config.options);
            if is_at_rest(&report) {
                self.keep_bystanders(Arc::unwrap_or_clone(bystanders), since, &report);
                return report;
            }
        }
        let observation = observe(watch, Arc::default()).await;
        let report = self.suspicions.observe(observation, &watch.config.options);
        if is_at_rest(&report) {
            self.keep_bystanders(Bystanders::default(), Instant::now(), &report);
        }
        report
    }

    fn keep_bystanders(&mut self, mut bystanders: Bystanders, since: Instant, report: &Report) {
        bystanders.learn(&report.analysis);
        self.bystanders = Some((Arc::new(bystanders), since));
    }

    /// Fails unless the agent is one that this watch can serve, and that no other watch does.
    fn admit(&mut self, watch: &Watch, observation: &Observation) -> Result<(), WatchError> {
        let unsuitable = |message, hint| Err(WatchError::Unsuitable(Problem::new(message, hint)));
        if observation.locality == Locality::Remote && !self.has_begun {
            return unsuitable(
                "the agent runs no tasks on this host",
                "run the watch on the node itself, with its own agent's address",
            );
        }
        if watch.config.publishes && observation.kind() == Some(AgentKind::Embedded) {
            return unsuitable(
                "the embedded agent has no cluster to publish to",
                "leave out --publish",
            );
        }
        let Some(folder) = observation.alloc_dirs.first() else { return Ok(()) };
        // Who may not open the folder cannot see enough to heal either.
        let Ok((lock, path)) = os::open_folder_lock(folder.as_ref()) else { return Ok(()) };
        // The folder can have been made anew since the last look.
        if self.agent_lock.as_ref().is_some_and(|held| os::is_at(held, &path)) {
            return Ok(());
        }
        if os::try_lock(&lock).is_ok_and(|is_ours| !is_ours) {
            let message = format!("another watch is running for the agent that uses {folder}");
            return Err(WatchError::Taken(Problem::new(message, "stop that one first")));
        }
        self.agent_lock = Some(lock);
        Ok(())
    }

    async fn record_activity(&self, watch: &Watch<'_>, report: &Report) {
        let (recorder, kernel) = (&watch.recorder, KernelLog::default());
        let events =
            recorder.state.borrow_mut().activity.advance(report, os::uptime(), &|| kernel.kills());
        events.into_iter().for_each(|event| recorder.record(event));

        let known = report.observation().deaths.clone();
        let mut found = deaths::find(&report.analysis, known.clone()).await;
        for death in found.iter().filter(|it| !known.contains(it)) {
            watch.exits.found_dead(watch, &report.analysis, death);
        }
        // A handle may have reported a death during the look, and it knows best.
        let deaths = &mut recorder.state.borrow_mut().deaths;
        found.extend(deaths.drain(..).filter(|it| !known.contains(it)));
        *deaths = found;
    }

    async fn record_updates(
        &mut self,
        watch: &Watch<'_>,
        report: &Report,
        Updates { mut events, notices }: Updates,
    ) {
        let earlier = self.first_seen.values().min_by_key(|it| it.host.now).cloned();
        let latest = &report.analysis.observation;
        self.first_seen.retain(|id, _| report.suspected.contains(id));
        for id in &report.suspected {
            self.first_seen.entry(id.clone()).or_insert_with(|| latest.clone());
        }
        let is_fault =
            |it: &Event| it.kind == EventKind::Finding && it.severity > Some(Severity::Info);
        if let Some(first) = events.iter().find(|it| is_fault(it)).and_then(|it| it.finding.clone())
        {
            let snapshot = Snapshot {
                earlier: earlier.as_deref().cloned(),
                latest: Observation::clone(latest),
            };
            let name = watch.recorder.keep_snapshot(first.as_str(), snapshot).await;
            events
                .iter_mut()
                .filter(|it| is_fault(it))
                .for_each(|it| it.snapshot.clone_from(&name));
        }
        events.into_iter().for_each(|event| watch.recorder.record(event));
        notify::post(watch, notices);
    }

    /// Whether the verdict may be passed on. One that turns healthy waits for its suspicions to go.
    fn is_settled(&mut self, report: &Report) -> bool {
        if report.verdict() != Verdict::Healthy {
            self.doubted_since = Some(Instant::now());
            return true;
        }
        self.doubted_since
            .take_if(|since| report.suspected.is_empty() || since.elapsed() > LONGEST_DOUBT);
        self.doubted_since.is_none()
    }
}

async fn observe(watch: &Watch<'_>, skipped: Arc<Bystanders>) -> Observation {
    let (deaths, mut surveyor) = (watch.recorder.state.borrow().deaths.clone(), watch.surveyor());
    surveyor.skipped = skipped;
    let mut observation = surveyor.observe().await;
    // Findings quote the events, and go to webhooks and to the cluster.
    observation.redact_events();
    Observation { deaths, ..observation }
}

fn is_at_rest(report: &Report) -> bool {
    report.verdict() == Verdict::Healthy && report.suspected.is_empty() && report.ignored.is_empty()
}

fn unchecked(report: &Report, grace: Duration) -> Alarm {
    let gap = report
        .unchecked
        .iter()
        .find(|it| it.in_scope)
        .map(|it| format!("{}: {}", it.what, it.reason));
    let why = report.error.as_ref().map(|it| it.message.clone()).or(gap).unwrap_or_default();
    let (code, what) = match report.observation().agent {
        None => ("agent-down", "the agent has not answered"),
        Some(_) => ("unchecked", "the node could not be fully checked"),
    };
    Alarm { code, summary: format!("{what} for {}: {why}", span(grace)) }
}
