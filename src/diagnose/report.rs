//! What diagnosis concludes.

use std::cmp::Reverse;
use std::collections::{HashMap, HashSet};
use std::str::FromStr;
use std::sync::Arc;

use serde::{Deserialize, Serialize};

use crate::attribute::Analysis;
use crate::model::{
    AgentKind, Code, Finding, FindingId, NodeId, Observation, Problem, RunId, Severity, Snapshot,
    Unchecked,
};

#[derive(Clone, Debug, Default)]
pub struct Report {
    pub agent: AgentSummary,
    pub unchecked: Vec<Unchecked>,
    pub error: Option<Problem>,
    /// By incident, the worst first.
    pub findings: Vec<Finding>,
    /// Findings that `--ignore` covers.
    pub ignored: Vec<Finding>,
    /// Possible faults that have not lasted long enough to be findings.
    pub suspected: Vec<FindingId>,
    /// The analysis of the latest observation.
    pub analysis: Analysis,
    /// The first observation, if a second was needed to confirm it.
    pub earlier: Option<Arc<Observation>>,
}

/// Which agent a report is about.
///
/// Public format: `agent` in every JSON document, and in the audit log.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct AgentSummary {
    pub kind: Option<AgentKind>,
    pub address: Option<String>,
    pub node_id: Option<NodeId>,
    pub version: Option<String>,
    pub node_name: Option<String>,
    /// The host on which opsctl ran.
    pub host: String,
    /// Whether the agent is proved to run on that host.
    pub local: bool,
}

impl AgentSummary {
    pub fn of(observation: &Observation) -> Self {
        let agent = observation.agent.as_ref();
        Self {
            kind: observation.kind(),
            address: observation.address.clone(),
            node_id: agent.and_then(|agent| agent.node_id.clone()),
            version: agent.map(|agent| agent.version.clone()),
            node_name: observation.node.as_ref().map(|node| node.name.clone()),
            host: observation.host.name.clone(),
            local: observation.is_local(),
        }
    }

    /// Where an action on this agent takes effect.
    pub fn place(&self) -> &str {
        self.node_name.as_deref().or(self.address.as_deref()).unwrap_or(&self.host)
    }
}

/// `Nomad 1.11.3 at http://127.0.0.1:4646, node web-3 (6f1c2a9e)`
impl std::fmt::Display for AgentSummary {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        match (self.kind, &self.version) {
            (Some(kind), Some(version)) if version.is_empty() => write!(f, "{kind}")?,
            (Some(kind), Some(version)) => write!(f, "{kind} {version}")?,
            _ => f.write_str("no agent")?,
        }
        if let Some(address) = &self.address {
            write!(f, " at {address}")?;
        }
        match (&self.node_name, &self.node_id) {
            (Some(name), Some(id)) => write!(f, ", node {name} ({})", id.short()),
            (None, Some(id)) => write!(f, ", node {}", id.short()),
            (_, None) => Ok(()),
        }
    }
}

/// In the order in which one overrides another.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Verdict {
    Healthy,
    Warnings,
    Incomplete,
    Critical,
}

impl Verdict {
    pub fn of<'a>(complete: bool, findings: impl IntoIterator<Item = &'a Finding>) -> Self {
        let of_findings = findings.into_iter().map(|finding| finding.severity.into());
        of_findings.fold(if complete { Self::Healthy } else { Self::Incomplete }, Ord::max)
    }
}

impl From<Severity> for Verdict {
    fn from(severity: Severity) -> Self {
        match severity {
            Severity::Critical => Self::Critical,
            Severity::Warning => Self::Warnings,
            Severity::Info => Self::Healthy,
        }
    }
}

/// The findings that share a run, the most important first. Never empty.
#[derive(Clone, Copy, Debug)]
pub struct Incident<'a> {
    pub headline: &'a Finding,
    pub findings: &'a [Finding],
}

impl<'a> Incident<'a> {
    pub fn cause(self) -> Option<&'a str> {
        self.findings.iter().find_map(|it| it.cause.as_deref())
    }

    /// Each line once, since the findings of a run share most of theirs.
    pub fn evidence(self) -> impl Iterator<Item = &'a str> {
        let mut seen = HashSet::new();
        let lines = self.findings.iter().flat_map(|it| &it.evidence);
        lines.map(String::as_str).filter(move |line| seen.insert(*line))
    }

    /// The first command, and an adoption, which is a real alternative. The other commands would do
    /// the same as the first.
    pub fn next(self) -> impl Iterator<Item = &'a [String]> {
        let mut commands = self.findings.iter().map(|it| &it.next[..]).filter(|it| !it.is_empty());
        let first = commands.next();
        let is_adoption = |words: &&[String]| words.get(1).is_some_and(|verb| verb == "adopt");
        first.into_iter().chain(commands.find(is_adoption).filter(|it| Some(*it) != first))
    }
}

impl Report {
    pub(super) fn new(
        analysis: Analysis,
        unchecked: Vec<Unchecked>,
        mut findings: Vec<Finding>,
    ) -> Self {
        let rank = |it: &Finding| (Reverse(it.severity), it.code, it.job.clone(), it.id.clone());
        findings.sort_by_cached_key(rank);
        // Keep each run's findings together, at the place of its worst one.
        let mut first_of = HashMap::new();
        let mut placed: Vec<_> = (findings.into_iter().enumerate())
            .map(|(at, it)| {
                (it.run.clone().map_or(at, |run| *first_of.entry(run).or_insert(at)), it)
            })
            .collect();
        placed.sort_by_key(|(at, _)| *at);
        Self {
            agent: AgentSummary::of(&analysis.observation),
            unchecked,
            error: analysis.observation.error.clone(),
            findings: placed.into_iter().map(|(_, finding)| finding).collect(),
            analysis,
            ..Self::default()
        }
    }

    pub fn observation(&self) -> &Observation {
        &self.analysis.observation
    }

    /// A snapshot that gives this report when it is replayed.
    pub fn snapshot(&self) -> Snapshot {
        Snapshot { earlier: self.earlier.as_deref().cloned(), latest: self.observation().clone() }
    }

    pub fn is_complete(&self) -> bool {
        self.error.is_none() && !self.unchecked.iter().any(|entry| entry.in_scope)
    }

    /// The tasks that only the API vouches for, in words. They leave the report complete.
    pub fn tasks_of_other_drivers(&self) -> Vec<String> {
        super::coverage::tasks_of_other_drivers(&self.analysis).collect()
    }

    pub fn verdict(&self) -> Verdict {
        Verdict::of(self.is_complete(), &self.findings)
    }

    /// The faults. What is only information is in [`Self::notes`].
    pub fn incidents(&self) -> impl Iterator<Item = Incident<'_>> {
        self.entries().filter(|it| it.headline.severity > Severity::Info)
    }

    pub fn notes(&self) -> impl Iterator<Item = Incident<'_>> {
        self.entries().filter(|it| it.headline.severity == Severity::Info)
    }

    /// The incidents, and then the notes.
    pub fn entries(&self) -> impl Iterator<Item = Incident<'_>> {
        let groups = self.findings.chunk_by(|one, other| one.run.is_some() && one.run == other.run);
        groups.filter_map(|findings| Some(Incident { headline: findings.first()?, findings }))
    }

    pub fn findings_of<'a>(&'a self, run: &'a RunId) -> impl Iterator<Item = &'a Finding> {
        self.findings.iter().filter(move |finding| finding.run.as_ref() == Some(run))
    }
}

/// `CODE` or `CODE:JOB`.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Ignore {
    code: Code,
    job: Option<String>,
}

impl Ignore {
    pub(super) fn covers(&self, finding: &Finding) -> bool {
        self.code == finding.code && (self.job.is_none() || self.job == finding.job)
    }
}

impl FromStr for Ignore {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        let (code, job) =
            text.split_once(':').map_or((text, None), |(code, job)| (code, Some(job)));
        Ok(Self { code: code.parse()?, job: job.map(str::to_owned) })
    }
}
