//! Each node's report, and the cluster's report that merges them.

use std::cmp::Reverse;

use jiff::Timestamp;
use serde::{Deserialize, Serialize};

use super::checks::{self, ClusterFinding};
use super::{Instance, instances};
use crate::diagnose::{AgentSummary, Report, Verdict};
use crate::model::text::list;
use crate::model::{FindingId, NodeId, NodeListing, Problem, Servers, Severity, Unchecked};

/// What `doctor --json` printed. A node's opsctl may be newer than this one, so a finding's code is
/// not parsed, and what else it has is passed on.
///
/// Stored format: the item `report` of a published variable.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub(super) struct NodeReport {
    pub schema: u32,
    pub agent: Option<AgentSummary>,
    pub complete: bool,
    pub unchecked: Vec<Unchecked>,
    pub error: Option<Problem>,
    /// `None` if the command line was refused, and in other commands' documents.
    pub findings: Option<Vec<NodeFinding>>,
    pub taken: Option<Timestamp>,
    pub instances: Option<Vec<Instance>>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct NodeFinding {
    pub id: FindingId,
    pub severity: Severity,
    pub summary: String,
    #[serde(flatten)]
    pub rest: serde_json::Map<String, serde_json::Value>,
}

impl NodeReport {
    pub(super) fn parse(bytes: &[u8]) -> Result<Self, String> {
        let text = crate::model::encoding::decode(bytes).map_err(|_| "the report is not text")?;
        match serde_json::from_str::<Self>(&text) {
            Ok(report @ Self { schema: 1, .. }) => Ok(report),
            Ok(Self { schema, .. }) => {
                Err(format!("the report has schema {schema}; upgrade opsctl"))
            }
            Err(_) if text.trim().is_empty() => Err("the report is empty".to_owned()),
            Err(error) if error.is_eof() => Err("the report is cut short".to_owned()),
            Err(error) => Err(format!("this is not a report of `doctor --json`: {error}")),
        }
    }

    /// What `doctor --json` would print for this report.
    pub(super) fn of(report: &Report) -> Self {
        Self {
            schema: 1,
            agent: Some(report.agent.clone()),
            complete: report.is_complete(),
            unchecked: report.unchecked.clone(),
            error: report.error.clone(),
            findings: serde_json::to_value(&report.findings).and_then(serde_json::from_value).ok(),
            taken: Some(report.observation().taken),
            instances: Some(instances(&report.analysis)),
        }
    }
}

/// From best to worst.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize)]
#[serde(rename_all = "lowercase")]
pub enum Status {
    Healthy,
    Warning,
    #[default]
    Unchecked,
    Critical,
}

impl Status {
    pub fn as_str(self) -> &'static str {
        match self {
            Self::Healthy => "healthy",
            Self::Warning => "warning",
            Self::Unchecked => "unchecked",
            Self::Critical => "critical",
        }
    }
}

impl From<Severity> for Status {
    fn from(severity: Severity) -> Self {
        match severity {
            Severity::Info => Self::Healthy,
            Severity::Warning => Self::Warning,
            Severity::Critical => Self::Critical,
        }
    }
}

/// Public format: an entry of `nodes` in the JSON document of `fleet doctor`.
#[derive(Clone, Debug, Default, Serialize)]
pub struct NodeResult {
    pub node_id: Option<NodeId>,
    pub name: String,
    pub datacenter: Option<String>,
    pub version: Option<String>,
    pub status: Status,
    /// Why it is not fully checked.
    pub reason: Option<String>,
    /// What its `doctor` does not set out to check, such as the processes of another driver.
    pub not_covered: Vec<String>,
    pub taken: Option<Timestamp>,
    pub findings: Vec<NodeFinding>,
    #[serde(skip)]
    pub instances: Vec<Instance>,
}

impl NodeResult {
    /// It is unchecked until it is given a report.
    pub(super) fn of(node: &NodeListing) -> Self {
        Self {
            node_id: Some(node.id.clone()),
            name: node.name.clone(),
            datacenter: Some(node.datacenter.clone()),
            version: Some(node.version.clone()),
            ..Self::default()
        }
    }

    /// Its worst finding, and what was not checked, in one line.
    pub fn detail(&self) -> String {
        let finding = self.findings.first().map(|first| match self.findings.len() {
            1 => first.summary.clone(),
            all => format!("{} ({all} findings)", first.summary),
        });
        let notes = Some(list(&self.not_covered)).filter(|it| !it.is_empty());
        let notes = notes.map(|it| format!("not covered: {it}"));
        finding.into_iter().chain(self.reason.clone()).chain(notes).collect::<Vec<_>>().join("; ")
    }

    pub(super) fn unchecked(self, reason: impl Into<String>) -> Self {
        Self { status: self.status.max(Status::Unchecked), reason: Some(reason.into()), ..self }
    }

    pub(super) fn reporting(self, report: NodeReport) -> Self {
        let agent = report.agent.unwrap_or_default();
        if let Some((ours, theirs)) = self.node_id.as_ref().zip(agent.node_id.as_ref())
            && ours != theirs
        {
            let reason = format!("the agent that was asked there is node {}", theirs.short());
            return self.unchecked(reason);
        }
        let gap = report.unchecked.iter().find(|entry| entry.in_scope);
        let notes = report.unchecked.iter().filter(|entry| !entry.in_scope);
        let is_whole = report.complete && report.findings.is_some() && report.instances.is_some();
        let reason = (report.error.map(|error| error.message))
            .or(gap.map(|gap| format!("{}: {}", gap.what, gap.reason)))
            .or((!is_whole).then(|| "this is not a complete report of `doctor --json`".to_owned()));
        let findings = report.findings.unwrap_or_default();
        let worst = findings.iter().map(|finding| finding.severity.into()).max();
        let checked = Self {
            node_id: self.node_id.or(agent.node_id),
            version: agent.version.or(self.version),
            status: worst.unwrap_or(Status::Healthy),
            not_covered: notes.map(|note| note.what.clone()).collect(),
            taken: report.taken,
            findings,
            instances: report.instances.unwrap_or_default(),
            ..self
        };
        match reason {
            Some(reason) => checked.unchecked(reason),
            None => checked,
        }
    }
}

#[derive(Clone, Debug, Default)]
pub struct Fleet {
    /// The worst first.
    pub nodes: Vec<NodeResult>,
    pub findings: Vec<ClusterFinding>,
    pub unchecked: Vec<Unchecked>,
}

impl Fleet {
    /// `servers` is `None` if they were not asked, and an error if they did not answer.
    pub fn new(mut nodes: Vec<NodeResult>, servers: Option<Result<Servers, String>>) -> Self {
        nodes.sort_by_cached_key(|it| (Reverse(it.status), it.name.clone(), it.node_id.clone()));
        let gap = |it: &NodeResult| {
            Some(Unchecked::gap(format!("node {}", it.name), it.reason.as_ref()?))
        };
        let mut unchecked: Vec<_> = nodes.iter().filter_map(gap).collect();
        let servers = servers.transpose().unwrap_or_else(|reason| {
            unchecked.push(Unchecked::gap("the servers' versions", reason));
            None
        });
        Self { findings: checks::check(&nodes, servers.as_ref()), nodes, unchecked }
    }

    /// Each node has its own gap as its `reason`.
    pub fn unchecked_besides_nodes(&self) -> impl Iterator<Item = &Unchecked> {
        self.unchecked.iter().filter(|gap| !gap.what.starts_with("node "))
    }

    pub fn is_complete(&self) -> bool {
        self.unchecked.is_empty() && !self.nodes.is_empty()
    }

    pub fn verdict(&self) -> Verdict {
        let of_nodes = self.nodes.iter().flat_map(|node| &node.findings).map(|it| it.severity);
        let severities = of_nodes.chain(self.findings.iter().map(|it| it.severity));
        severities.map(Verdict::from).fold(Verdict::of(self.is_complete(), []), Ord::max)
    }
}
