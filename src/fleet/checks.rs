//! Checks for problems that show only when several nodes' reports are compared.

use std::collections::{BTreeMap, BTreeSet, HashSet};

use serde::Serialize;

use super::{Instance, JOB_ID, NodeResult, Standing};
use crate::model::text::{count, list};
use crate::model::{Scheduler, Servers, Severity};
use crate::upgrade::Version;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize)]
#[serde(rename_all = "kebab-case")]
pub enum ClusterCode {
    Duplicate,
    OverCount,
    VersionSkew,
}

/// Public format: a finding in the JSON report on a cluster.
#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
pub struct ClusterFinding {
    pub code: ClusterCode,
    pub severity: Severity,
    pub namespace: Option<String>,
    pub job: Option<String>,
    /// The names of the nodes, sorted.
    pub nodes: Vec<String>,
    pub summary: String,
    pub evidence: Vec<String>,
}

#[derive(Clone, Copy)]
struct Placed<'a> {
    /// The index of `node` in the list. It identifies the node, since names can repeat.
    at: usize,
    node: &'a NodeResult,
    instance: &'a Instance,
}

/// Runs every cluster-wide check, and returns the findings with the worst first.
pub(super) fn check(nodes: &[NodeResult], servers: Option<&Servers>) -> Vec<ClusterFinding> {
    let (mut by_name, mut by_group) = (BTreeMap::new(), BTreeMap::new());
    for placed in serving(nodes) {
        let Instance { namespace, job, name, .. } = placed.instance;
        by_name.entry((namespace, job, name)).or_insert_with(Vec::new).push(placed);
        let group = placed.instance.group();
        by_group.entry((namespace, job, group)).or_insert_with(Vec::new).push(placed);
    }
    let spans_nodes = |all: &&Vec<Placed>| all.iter().any(|it| it.at != all[0].at);
    let mut findings: Vec<_> =
        (by_name.values().filter(spans_nodes).filter_map(|it| duplicate(it)))
            .chain(by_group.values().filter(spans_nodes).filter_map(|it| over_count(it)))
            .chain(version_skew(nodes, servers))
            .collect();
    findings.sort_by_key(|finding| (std::cmp::Reverse(finding.severity), finding.code));
    findings
}

/// The instances that count as running. Nodes report at different moments, so a wanted allocation
/// is left out if any node reports its successor: it is assumed to have been replaced since.
fn serving(nodes: &[NodeResult]) -> impl Iterator<Item = Placed<'_>> {
    let all = nodes.iter().enumerate().flat_map(|(at, node)| {
        node.instances.iter().map(move |instance| Placed { at, node, instance })
    });
    let succeeded: HashSet<_> =
        all.clone().filter_map(|it| it.instance.previous.as_ref()).collect();
    all.filter(move |Placed { instance, .. }| match instance.standing {
        _ if instance.job == JOB_ID => false,
        Standing::Wanted => !succeeded.contains(&instance.alloc_id),
        Standing::Stopping => false,
        Standing::Stray => true,
    })
}

fn finding(
    code: ClusterCode,
    severity: Severity,
    about: &[Placed],
    summary: String,
) -> ClusterFinding {
    let line = |Placed { node, instance, .. }: &Placed| {
        let stray = if instance.standing == Standing::Stray { ", a stray" } else { "" };
        let pids = if instance.pids.is_empty() { "unknown".into() } else { list(&instance.pids) };
        let Instance { name, alloc_id, .. } = instance;
        format!("{}: {name}, allocation {}{stray}, pid {pids}", node.name, alloc_id.short())
    };
    let nodes: BTreeSet<_> = about.iter().map(|it| it.node.name.clone()).collect();
    ClusterFinding {
        code,
        severity,
        namespace: about.first().map(|it| it.instance.namespace.clone()),
        job: about.first().map(|it| it.instance.job.clone()),
        nodes: nodes.into_iter().collect(),
        summary,
        evidence: about.iter().map(line).collect(),
    }
}

fn duplicate(copies: &[Placed]) -> Option<ClusterFinding> {
    let service = copies.iter().find(|it| it.instance.scheduler == Scheduler::Service)?.instance;
    let has_stray = copies.iter().any(|it| it.instance.standing == Standing::Stray);
    let is_update = (copies.iter())
        .any(|it| it.instance.updating || it.instance.job_version != service.job_version);
    if is_update && !has_stray {
        return None;
    }
    // Two wanted copies are only a warning: the scheduler erred, but agents control both.
    let severity = if has_stray { Severity::Critical } else { Severity::Warning };
    let nodes: BTreeSet<_> = copies.iter().map(|it| it.at).collect();
    let summary = format!("{} is alive on {}", service.name, count(nodes.len(), "node"));
    Some(finding(ClusterCode::Duplicate, severity, copies, summary))
}

fn over_count(group: &[Placed]) -> Option<ClusterFinding> {
    let wanted = group.iter().filter(|it| it.instance.standing == Standing::Wanted);
    let wanted: Vec<_> = wanted.copied().collect();
    let newest = wanted.iter().map(|it| it.instance).max_by_key(|it| it.job_version)?;
    let has_count = matches!(newest.scheduler, Scheduler::Service | Scheduler::Batch);
    let is_update = wanted.iter().any(|it| it.instance.updating);
    if !has_count || is_update || wanted.len() <= newest.count as usize {
        return None;
    }
    let instances = count(wanted.len(), "instance");
    let summary = format!("{} has {instances} for a count of {}", newest.group(), newest.count);
    Some(finding(ClusterCode::OverCount, Severity::Warning, &wanted, summary))
}

/// Mixed versions are normal in a roll-out, but not a client on a newer series than a server.
fn version_skew(nodes: &[NodeResult], servers: Option<&Servers>) -> Option<ClusterFinding> {
    let parse = |text: &String| text.parse::<Version>().ok();
    let clients: Vec<_> = nodes
        .iter()
        .filter_map(|node| Some((parse(node.version.as_ref()?)?, &node.name)))
        .collect();
    let servers = servers.iter().flat_map(|servers| &servers.versions);
    let servers: Vec<_> = servers.filter_map(|(name, it)| Some((parse(it)?, name))).collect();
    let mut by_version: BTreeMap<_, Vec<_>> = BTreeMap::new();
    for (role, members) in [("client", &clients), ("server", &servers)] {
        for (version, name) in members {
            by_version.entry((version, role)).or_default().push(name);
        }
    }
    let versions: BTreeSet<_> = by_version.keys().map(|(version, _)| *version).collect();
    if versions.len() < 2 {
        return None;
    }
    let oldest = servers.iter().map(|(version, _)| version).min();
    let ahead =
        clients.iter().filter(|(it, _)| oldest.is_some_and(|old| it.series() > old.series()));
    let ahead: Vec<_> = ahead.map(|(_, name)| (*name).clone()).collect();
    let (severity, summary) = match oldest.filter(|_| !ahead.is_empty()) {
        Some(oldest) => {
            let clients = count(ahead.len(), "client");
            (Severity::Warning, format!("a server on {oldest} is older than {clients}"))
        }
        None => (Severity::Info, format!("versions differ: {}", list(&versions))),
    };
    let evidence = by_version.iter().map(|((version, role), names)| {
        format!("{version} on {}: {}", count(names.len(), role), list(names))
    });
    Some(ClusterFinding {
        code: ClusterCode::VersionSkew,
        severity,
        namespace: None,
        job: None,
        nodes: ahead,
        summary,
        evidence: evidence.collect(),
    })
}
