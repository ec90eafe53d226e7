//! The gate before an upgrade: can the agent restart as the target version while its tasks run?

use std::time::Duration;

use serde::Serialize;

use super::profile::{Precondition, Profile};
use super::releases::{BugStatus, KnownBug, Step};
use super::table::Table;
use super::{FailOn, Version};
use crate::attribute::{Analysis, Run, Supervision};
use crate::diagnose::{Report, Verdict};
use crate::model::text::{count, list, size, span};
use crate::model::{Agent, AgentKind, Code, RestartFacts, Servers, Unchecked, Unit};

/// Room for the agent to rewrite its state, and for a restarted task to get its folder.
const LEAST_BYTES: u64 = 256 << 20;
const LEAST_INODES: u64 = 1000;
const SIGINT: u8 = 2;
const SIGTERM: u8 = 15;
const BUILT_IN_DRIVERS: [&str; 5] = ["docker", "exec", "java", "qemu", "raw_exec"];

/// A later variant overrides an earlier one.
///
/// Public format: each `verdict` under `upgrade` in `doctor --json`.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize)]
#[serde(rename_all = "kebab-case")]
pub enum Advice {
    RestartInPlace,
    DrainFirst,
    Unknown,
    FixFirst,
}

impl Advice {
    pub fn as_str(self) -> &'static str {
        match self {
            Self::RestartInPlace => "restart in place",
            Self::DrainFirst => "drain first",
            Self::Unknown => "unknown",
            Self::FixFirst => "fix first",
        }
    }
}

impl From<Advice> for Verdict {
    fn from(advice: Advice) -> Self {
        match advice {
            Advice::RestartInPlace => Self::Healthy,
            Advice::DrainFirst => Self::Warnings,
            Advice::Unknown => Self::Incomplete,
            Advice::FixFirst => Self::Critical,
        }
    }
}

/// What one check found. The names of the checks must not change.
///
/// Public format: `upgrade.reasons[]` in `doctor --json`.
#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
pub struct Reason {
    pub check: &'static str,
    pub verdict: Advice,
    pub summary: String,
    /// The check passed, but a person should read this before the restart.
    pub caution: bool,
}

impl Reason {
    pub(super) fn new(check: &'static str, verdict: Advice, summary: String) -> Self {
        Self { check, verdict, summary, caution: false }
    }

    pub(super) fn caution(check: &'static str, summary: String) -> Self {
        Self { check, verdict: Advice::RestartInPlace, summary, caution: true }
    }
}

/// Public format: `upgrade` in `doctor --json`.
#[derive(Clone, Debug, Serialize)]
pub struct Assessment {
    pub verdict: Advice,
    pub target_version: Version,
    /// The most serious first. Checks that passed are included.
    pub reasons: Vec<Reason>,
    pub known_bugs: Vec<KnownBug>,
}

impl Assessment {
    /// The checks that could not be made.
    pub fn unchecked(&self) -> impl Iterator<Item = Unchecked> {
        let unknown = self.reasons.iter().filter(|it| it.verdict == Advice::Unknown);
        unknown.map(|it| Unchecked::gap(format!("the upgrade's {} check", it.check), &it.summary))
    }
}

pub fn assess(report: &Report, target: &Version, fail_on: FailOn) -> Assessment {
    let (analysis, observation) = (&report.analysis, report.observation());
    let mut checks = vec![("faults", Ok(faults(report, fail_on)))];
    let (mut known_bugs, mut reasons) = (Vec::new(), Vec::new());
    if let (Some(agent), Some(facts)) = (&observation.agent, &observation.restart) {
        let current = agent.version.parse().ok();
        let node = Node { analysis, agent, facts, current, target };
        if let Some(step) = node.step() {
            (known_bugs, reasons) = (step.known_bugs(), step.reasons());
        }
        checks.extend([
            ("executors", node.executors()),
            ("unit", node.unit()),
            ("shutdown", Ok(node.shutdown(&known_bugs))),
            ("servers", node.servers()),
            ("version", node.version()),
            ("changes", node.features_are_known()),
            ("disk", node.disks()),
            ("memory", Ok(node.memory())),
        ]);
    } else if observation.is_local() {
        let why = "the snapshot lacks these facts: it was saved without --target-version";
        checks.push(("unit", Err(why.to_owned())));
    }
    for (check, checked) in checks {
        let found = checked.unwrap_or_else(|why| vec![(Advice::Unknown, why)]);
        reasons.extend(
            found.into_iter().map(|(verdict, summary)| Reason::new(check, verdict, summary)),
        );
    }
    let is_empty = report.analysis.attribution.runs.is_empty()
        && observation.listed().iter().all(|allocation| allocation.client_status.is_finished());
    for reason in reasons.iter_mut().filter(|it| is_empty && it.verdict == Advice::DrainFirst) {
        reason.verdict = Advice::RestartInPlace;
        reason.summary.insert_str(0, "the node is empty, so no task is affected: ");
    }
    reasons.sort_by_key(|reason| std::cmp::Reverse((reason.verdict, reason.caution)));
    let verdict = reasons.first().map_or(Advice::Unknown, |reason| reason.verdict);
    Assessment { verdict, target_version: target.clone(), reasons, known_bugs }
}

type Found = Vec<(Advice, String)>;

/// The error says why the check could not be made.
type Checked = Result<Found, String>;

fn only(advice: Advice, summary: impl Into<String>) -> Checked {
    Ok(vec![(advice, summary.into())])
}

fn or_passed(found: Found, passed: String) -> Found {
    if found.is_empty() { vec![(Advice::RestartInPlace, passed)] } else { found }
}

fn faults(report: &Report, fail_on: FailOn) -> Found {
    let advice = match fail_on {
        FailOn::Any => Advice::FixFirst,
        FailOn::New => Advice::RestartInPlace,
    };
    // The check of the servers names that one, whatever `fail_on` is.
    let incidents = report.incidents().filter(|it| it.headline.code != Code::NodeNotReady);

    let mut found: Found = incidents.map(|it| (advice, it.headline.summary.clone())).collect();
    if !report.is_complete() {
        found.push((Advice::Unknown, "not all of the node could be checked".to_owned()));
    }
    or_passed(found, "the agent and the kernel agree".to_owned())
}

fn oldest(servers: &Servers) -> Option<Version> {
    // `None` is the least, so one version that cannot be parsed makes the oldest unknown.
    servers.versions.values().map(|it| it.parse().ok()).min().flatten()
}

struct Node<'a> {
    analysis: &'a Analysis,
    agent: &'a Agent,
    facts: &'a RestartFacts,
    current: Option<Version>,
    target: &'a Version,
}

impl Node<'_> {
    fn service(&self) -> Option<&Unit> {
        self.facts.unit.as_ref().ok()?.as_ref()
    }

    fn is_nomad(&self) -> bool {
        self.agent.kind == AgentKind::Nomad
    }

    /// `--ignore` does not apply to these faults, because a restart makes each of them worse.
    fn executors(&self) -> Checked {
        let unreachable = self.facts.unreachable.as_ref();
        let unreachable =
            unreachable.map_err(|why| format!("cannot check their sockets: {why}"))?;
        let runs = &self.analysis.attribution.runs;
        let troubles = runs.iter().filter_map(|run| {
            let name = self.analysis.name(run);
            let (advice, trouble) = match (run.supervision, unreachable.get(&run.executor?)) {
                (Supervision::Frozen, _) => (Advice::FixFirst, "is frozen".to_owned()),
                (Supervision::Supervised, Some(path)) => {
                    (Advice::DrainFirst, format!("has lost its socket, {path}"))
                }
                _ => return None,
            };
            Some((advice, format!("the executor of {name} {trouble}; no agent can reattach to it")))
        });
        let held = runs.iter().filter(|run| run.supervision == Supervision::Supervised);
        let held: Vec<_> = held.filter(|run| run.executor.is_some()).collect();
        let mut passed = format!("{} can be reattached", count(held.len(), "executor"));
        if let ours @ 1.. = held.iter().filter(|run| run.driver.is_some()).count() {
            passed += &format!(
                "; opsctl's driver keeps {} even if an executor dies",
                count(ours, "task")
            );
        }
        Ok(or_passed(troubles.collect(), passed))
    }

    fn unit(&self) -> Checked {
        let Some(unit) = self.facts.unit.as_ref()? else {
            let note = if self.facts.platform == "windows" {
                "a service's settings are not read; a wrapper such as NSSM may end the agent's \
                 whole tree with it"
            } else {
                "no systemd unit runs the agent; send the stop signal to its process only"
            };
            return only(Advice::RestartInPlace, note);
        };
        let Unit { name, kill_mode, .. } = unit;
        let mut found = Found::new();
        if !matches!(&**kill_mode, "process" | "none") {
            let harm = "which kills the tasks' helpers with the agent; set KillMode=process";
            found.push((Advice::DrainFirst, format!("{name} has KillMode={kill_mode}, {harm}")));
        }
        if unit.private_tmp && self.has_sockets_in_tmp() {
            let harm = "which deletes the executors' sockets when it stops";
            found.push((Advice::DrainFirst, format!("{name} has PrivateTmp, {harm}")));
        }
        if unit.is_stale {
            let cure = "run `systemctl daemon-reload`, and check again";
            found.push((Advice::FixFirst, format!("{name} has changed on disk; {cure}")));
        }
        Ok(or_passed(found, format!("{name} has KillMode={kill_mode}, and leaves tasks alone")))
    }

    fn has_sockets_in_tmp(&self) -> bool {
        let runs = self.analysis.attribution.runs.iter();
        let holdings =
            runs.filter_map(|run| self.analysis.process(run.executor?)?.holdings.as_ref());
        let mut sockets = holdings.flat_map(|it| &it.sockets).filter(|socket| socket.listening);
        sockets.any(|socket| ["/tmp/", "/var/tmp/"].iter().any(|it| socket.path.starts_with(it)))
    }

    /// The deadline of the drain that a restart would start. Without a unit, the agent may get
    /// either SIGINT or SIGTERM.
    fn drains_for(&self) -> Option<Duration> {
        let [on_int, on_term] = self.agent.leaves_on;
        let leaves = match self.service().map(|unit| unit.kill_signal) {
            Some(SIGINT) => on_int,
            Some(SIGTERM) => on_term,
            Some(_) => false,
            None => on_int || on_term,
        };
        self.agent.drain_on_shutdown.filter(|_| leaves)
    }

    fn shutdown(&self, bugs: &[KnownBug]) -> Found {
        let mut found = Vec::new();
        if let Some(unit) = self.service().filter(|unit| unit.drains_on_stop) {
            found.push(format!("{} drains the node in its ExecStop", unit.name));
        }
        if let Some(deadline) = self.drains_for() {
            found.push("the agent drains its node when it is stopped".to_owned());
            // The embedded agent asks for more time for as long as it drains.
            let with_timeout = self.service().filter(|unit| self.is_nomad() || !unit.notifies);
            if let Some(Unit { name, stop_timeout: Some(limit), .. }) = with_timeout
                && *limit < deadline
            {
                let (limit, deadline) = (span(*limit), span(deadline));
                found.push(format!("{name} kills the agent {limit} into a drain of {deadline}"));
            }
            let present = bugs.iter().filter(|bug| bug.status != BugStatus::Introduced);
            let breaking = present.filter(|bug| bug.breaks_shutdown);
            found.extend(breaking.map(|bug| format!("in {}, {}", self.agent.version, bug.effect)));
        }
        let found = found.into_iter().map(|summary| (Advice::DrainFirst, summary));
        or_passed(found.collect(), "stopping the agent starts no drain".to_owned())
    }

    fn servers(&self) -> Checked {
        let fix = |summary| only(Advice::FixFirst, summary);
        if let Some(silence) = self.agent.out_of_touch {
            return fix(format!("the agent has not reached its servers for {}", span(silence)));
        }
        let node = self.analysis.observation.node.as_ref();
        if let Some(node) = node.filter(|node| node.status != "ready") {
            return fix(format!("the servers report the node as {}", node.status));
        }
        let Some(servers) = self.facts.servers.as_ref()? else { return Ok(Found::new()) };
        if servers.include_agent {
            let note = "the agent is a server itself: restart one server at a time";
            return only(Advice::RestartInPlace, note);
        }
        let unparsed =
            || format!("cannot parse the servers' versions: {}", list(servers.versions.values()));
        let oldest = oldest(servers).ok_or_else(unparsed)?;
        if oldest.series() < self.target.series() {
            return fix(format!("a server runs {oldest}; upgrade the servers before the clients"));
        }
        let number = count(servers.versions.len(), "server");
        only(Advice::RestartInPlace, format!("connected to {number}, on {oldest} or later"))
    }

    fn version(&self) -> Checked {
        let unparsed = || format!("cannot parse the version {}", self.agent.version);
        let (current, target) = (self.current.as_ref().ok_or_else(unparsed)?, self.target);
        if target < current {
            let why = "an older agent may need an empty data folder";
            return only(Advice::DrainFirst, format!("{target} is a downgrade, and {why}"));
        }
        Ok(Found::new())
    }

    fn features_are_known(&self) -> Checked {
        match &self.facts.features {
            Some(Err(why)) => Err(format!("cannot read which features the jobs use: {why}")),
            _ => Ok(Found::new()),
        }
    }

    fn disks(&self) -> Checked {
        let disks = self.facts.disks.as_ref()?;
        let mut found = Found::new();
        for disk in disks {
            let inodes = disk.free_inodes.filter(|free| *free < LEAST_INODES);
            let bytes = (disk.free_bytes < LEAST_BYTES).then(|| size(disk.free_bytes));
            let scarce = bytes.into_iter().chain(inodes.map(|it| count(it as usize, "inode")));
            let fix = |free| (Advice::FixFirst, format!("{} has only {free} free", disk.path));
            found.extend(scarce.map(fix));
        }
        let Some(least) = disks.iter().map(|disk| disk.free_bytes).min() else { return Ok(found) };
        Ok(or_passed(found, format!("{} is free", size(least))))
    }

    /// A drain does not help here, because the next upgraded node enforces the same limit.
    fn memory(&self) -> Found {
        let enforces = |version: &Version| version.series() >= (1, 7);
        let begins = self.current.as_ref().is_some_and(|it| !enforces(it) && enforces(self.target));
        if !(begins && self.is_nomad() && self.facts.platform == "linux") {
            return Found::new();
        }
        let above = |run: &Run| {
            let task = run.task.as_ref()?;
            let status = self
                .analysis
                .status(task)
                .filter(|status| matches!(&*status.driver, "raw_exec" | "opsctl"))?;
            let used: u64 = self.analysis.processes(run).map(|process| process.memory_bytes).sum();
            let declared = status.memory_mb.saturating_mul(1 << 20);
            let summary = format!(
                "{} uses {} and declares {}; from 1.7, Nomad kills a task that uses more than it declares",
                self.analysis.name(run),
                size(used),
                size(declared),
            );
            (used > declared).then_some((Advice::FixFirst, summary))
        };
        let runs = self.analysis.attribution.runs.iter().filter(|run| !run.is_stray());
        let passed = "raw_exec tasks are within their declared memory, which 1.7 enforces";
        or_passed(runs.filter_map(above).collect(), passed.to_owned())
    }

    /// `None` for the embedded agent, and if the agent's version is unknown.
    fn step(&self) -> Option<Step<'_>> {
        let from = self.current.as_ref().filter(|_| self.is_nomad())?;
        let observation = &self.analysis.observation;
        let tasks = observation.listed().iter().flat_map(|allocation| &allocation.tasks);
        // No row is about our driver. It uses no executor or logmon of Nomad's, and has a `plugin` block.
        let (ours, others): (Vec<_>, Vec<_>) = tasks.partition(|it| observation.has_our_driver(it));
        let drivers =
            || others.iter().map(|task| &*task.driver).filter(|driver| !driver.is_empty());
        let uses = |driver| drivers().any(|it| it == driver);
        let servers = self.facts.servers.as_ref().ok().and_then(Option::as_ref);
        let preconditions = [
            (Precondition::Linux, self.facts.platform == "linux"),
            (Precondition::Windows, self.facts.platform == "windows"),
            (Precondition::Systemd, self.service().is_some()),
            (Precondition::Server, servers.is_some_and(|it| it.include_agent)),
            (Precondition::Acls, self.agent.acls),
            (Precondition::DrainOnShutdown, self.drains_for().is_some()),
            (Precondition::RawExec, uses("raw_exec")),
            (Precondition::NomadHelpers, ours.is_empty() || !others.is_empty()),
            (Precondition::Exec, uses("exec")),
            (Precondition::Exec2, uses("exec2")),
            (Precondition::Docker, uses("docker")),
            (Precondition::Qemu, uses("qemu")),
            (Precondition::ExternalDriver, drivers().any(|it| !BUILT_IN_DRIVERS.contains(&it))),
            (Precondition::Isolation, drivers().any(|it| !matches!(it, "raw_exec" | "qemu"))),
        ];
        let holds = preconditions.into_iter().filter_map(|(it, holds)| holds.then_some(it));
        let features = self.facts.features.as_ref().and_then(|it| it.as_ref().ok());
        Some(Step {
            table: Table::load(),
            from,
            to: self.target,
            servers: servers.filter(|it| !it.include_agent).and_then(oldest),
            node: Profile { holds: holds.collect(), features },
        })
    }
}
