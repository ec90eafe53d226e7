//! The gate after an upgrade: what has changed on the node since the baseline, and does it matter?

use jiff::Timestamp;
use serde::Serialize;

use super::Version;
use super::task::{BeforeAndAfter, TaskComparison, TaskResult};
use crate::attribute::Analysis;
use crate::diagnose::{Options, Report, Verdict, diagnose};
use crate::model::text::count;
use crate::model::{
    Code, Finding, FindingId, NodeId, Observation, Pid, Problem, Severity, Snapshot, Unchecked,
};

/// Which findings count against a gate.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum FailOn {
    #[default]
    Any,
    /// Only findings that the baseline lacks. The gate before an upgrade then counts none.
    New,
}

/// A snapshot that is complete enough to compare with.
pub struct Baseline {
    report: Report,
    node: NodeId,
}

/// The result of the gate after an upgrade.
///
/// Public format: `baseline` in `doctor --json`.
#[derive(Clone, Debug, Serialize)]
pub struct Comparison {
    pub taken: Timestamp,
    pub version_before: String,
    pub rebooted: bool,
    pub agent_restarted: bool,
    /// The worst first.
    pub tasks: Vec<TaskComparison>,
    pub changes: Vec<NodeChange>,
    pub old_executors: Vec<OldExecutor>,
    /// Current findings that the baseline has too.
    pub old_findings: Vec<FindingId>,
    #[serde(skip)]
    pub verdict: Verdict,
}

/// A change that affects the whole node.
///
/// Public format: `baseline.changes[]` in `doctor --json`.
#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
pub struct NodeChange {
    pub severity: Severity,
    pub summary: String,
}

/// An executor that still runs the binary from before the upgrade. It does no harm, and is replaced
/// when its task restarts.
///
/// Public format: `baseline.old_executors[]` in `doctor --json`.
#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
pub struct OldExecutor {
    pub pid: Pid,
    pub task: String,
    pub program: String,
}

impl Baseline {
    pub fn new(snapshot: Snapshot, options: &Options) -> Result<Self, Problem> {
        let report = diagnose(snapshot, options);
        let observation = report.observation();
        let is_whole = observation.is_local() && observation.allocations.is_some();
        let node = report.agent.node_id.clone().filter(|_| is_whole).ok_or_else(|| {
            Problem::new(
                "the baseline lists no tasks: the agent or its processes could not be read",
                "save it on the node while the agent is up: opsctl doctor --save before.json",
            )
        })?;
        Ok(Self { report, node })
    }

    pub fn observation(&self) -> &Observation {
        self.report.observation()
    }

    /// With a `target`, the agent must be running that version.
    pub fn compare(
        &self,
        report: &Report,
        target: Option<&Version>,
        fail_on: FailOn,
    ) -> Result<Comparison, Problem> {
        self.check_node(report)?;
        let observation = report.observation();
        let is_seen = !observation.processes.is_empty();
        let pair = BeforeAndAfter {
            before: &self.report.analysis,
            now: &report.analysis,
            findings: report.findings.iter().chain(&report.ignored).collect(),
            rebooted: is_seen && observation.host.boot != self.observation().host.boot,
            drained: self.was_drained(observation),
        };
        let tasks = self.observation().listed().iter().flat_map(|allocation| {
            allocation.tasks.iter().filter_map(|task| pair.compare_task(allocation, task))
        });
        let mut tasks: Vec<_> = tasks.collect();
        for task in tasks.iter_mut().filter(|task| self.excuses(task, fail_on)) {
            task.severity = Severity::Info;
        }
        tasks.sort_by_cached_key(|it| {
            (std::cmp::Reverse(it.severity), it.result, it.alloc_name.clone(), it.task.clone())
        });
        let agents = self.observation().agent_process().zip(observation.agent_process());
        let agent_restarted = agents.is_some_and(|(before, now)| !before.is(&now));
        let changes = self.changes(observation, target);

        let counted = report.findings.iter().filter(|it| fail_on == FailOn::Any || !self.has(it));
        let is_complete =
            report.is_complete() && tasks.iter().all(|it| it.result != TaskResult::Unknown);
        let severities =
            tasks.iter().map(|it| it.severity).chain(changes.iter().map(|it| it.severity));
        let verdict =
            severities.map(Verdict::from).fold(Verdict::of(is_complete, counted), Ord::max);
        let old_findings = report.findings.iter().filter(|it| self.has(it));
        Ok(Comparison {
            taken: self.observation().taken,
            version_before: self.report.agent.version.clone().unwrap_or_default(),
            rebooted: pair.rebooted,
            agent_restarted,
            tasks,
            changes,
            old_executors: old_executors(pair.now),
            old_findings: old_findings.map(|finding| finding.id.clone()).collect(),
            verdict,
        })
    }

    /// Refuses a baseline of another node. While the agent is down, only host names can be
    /// compared.
    fn check_node(&self, report: &Report) -> Result<(), Problem> {
        let (before, now) = (&self.report.agent, &report.agent);
        let other = match &now.node_id {
            Some(node) if *node != self.node => format!("{} ({})", now.place(), node.short()),
            None if !now.host.is_empty() && now.host != before.host => now.host.clone(),
            _ => return Ok(()),
        };
        let (name, id) = (before.place(), self.node.short());
        Err(Problem::new(
            format!("the baseline is of node {name} ({id}), and this is {other}"),
            "use a baseline of this node. If it is one, the agent has lost its state: run `opsctl doctor`",
        ))
    }

    fn has(&self, finding: &Finding) -> bool {
        let mut old = self.report.findings.iter();
        old.any(|old| old.id == finding.id && old.severity >= finding.severity)
    }

    /// Whether the task had the same fault at the baseline, and the operator has accepted it.
    fn excuses(&self, task: &TaskComparison, fail_on: FailOn) -> bool {
        let codes: &[Code] = match task.result {
            TaskResult::Duplicated => &[Code::Duplicate],
            TaskResult::Missing | TaskResult::Restarted => {
                &[Code::MissingProcess, Code::RestartLoop, Code::StuckPending]
            }
            _ => &[],
        };
        let counted = self.report.findings.iter().filter(|_| fail_on == FailOn::New);
        counted.chain(&self.report.ignored).any(|old| {
            codes.contains(&old.code)
                && old.severity > Severity::Info
                && old.alloc_id.as_ref() == Some(&task.alloc_id)
                && old.task.as_ref() == Some(&task.task)
        })
    }

    /// Compares the drain records and not their times, which come from the servers' clock.
    fn was_drained(&self, observation: &Observation) -> bool {
        let nodes = self.observation().node.as_ref().zip(observation.node.as_ref());
        nodes.is_some_and(|(before, now)| {
            before.drain.is_some() || now.last_drain != before.last_drain
        })
    }

    fn changes(&self, observation: &Observation, target: Option<&Version>) -> Vec<NodeChange> {
        let mut changes = Vec::new();
        let mut add = |severity, summary| changes.push(NodeChange { severity, summary });
        if let Some((agent, target)) = observation.agent.as_ref().zip(target)
            && agent.version.parse().as_ref() != Ok(target)
        {
            add(Severity::Critical, format!("the agent runs {}, not {target}", agent.version));
        }
        if let Some((before, now)) = self.observation().node.as_ref().zip(observation.node.as_ref())
        {
            if now.status != "ready" {
                add(Severity::Critical, format!("the servers report the node as {}", now.status));
            }
            if before.eligible && !now.eligible {
                let summary =
                    "the node is no longer eligible; `opsctl drain --undo` makes it eligible";
                add(Severity::Warning, summary.to_owned());
            }
        }
        changes
    }
}

impl Comparison {
    pub fn unchecked(&self) -> Option<Unchecked> {
        let unknown: Vec<_> =
            self.tasks.iter().filter(|it| it.result == TaskResult::Unknown).collect();
        let what = format!("what became of {}", count(unknown.len(), "task"));
        Some(Unchecked::gap(what, &unknown.first()?.detail))
    }
}

fn old_executors(analysis: &Analysis) -> Vec<OldExecutor> {
    let program_of = |pid| analysis.process(pid)?.holdings.as_ref()?.program.as_ref();
    let current = analysis.observation.agent_process().and_then(|agent| program_of(agent.pid));
    let old = analysis.attribution.runs.iter().filter_map(|run| {
        let (pid, current) = (run.executor?, current?);
        let program = program_of(pid).filter(|program| *program != current)?.clone();
        Some(OldExecutor { pid, task: analysis.name(run), program })
    });
    old.collect()
}
