//! The reports that `watch --publish` keeps in Nomad's variables, one for each node.
//!
//! They are only ever shown. Every repair starts from a look of its own at the node.

use std::time::Duration;

use futures_util::{StreamExt, stream};
use jiff::Timestamp;
use serde_json::json;

use super::report::Status;
use super::{Fleet, NodeFilter, NodeReport, NodeResult};
use crate::client::{Client, ClientError};
use crate::diagnose::Report;
use crate::model::text::{count, shorten, span};
use crate::model::{NodeId, NodeListing, Problem, Severity, Unchecked, digest, duration};

/// An unchanged report is written again after this long.
pub(crate) const HEARTBEAT: Duration = Duration::from_mins(2);
/// Two heartbeats, and the pause between two looks.
pub const STALE_AFTER: Duration = Duration::from_mins(5);
/// Nomad takes 64 KiB.
const SIZE_LIMIT: usize = 60_000;
/// Nomad refuses an address that has more than a hundred connections.
const AT_ONCE: usize = 32;

/// One node's report, ready to be written.
#[derive(Clone)]
pub(crate) struct Publication {
    node: NodeId,
    status: Status,
    json: String,
    /// The same for two reports that differ only in times, ages and information.
    pub essence: String,
}

impl Publication {
    /// `None`: the agent has not said which node it is.
    pub(crate) fn of(report: &Report) -> Option<Self> {
        Some(Self::new(report.agent.node_id.clone()?, NodeReport::of(report)))
    }

    /// What takes the place of this one when the watch stops.
    pub(crate) fn withdrawn(self) -> Self {
        let error =
            Some(Problem::new("its watch has been stopped", "start `opsctl watch --publish`"));
        let taken = Some(Timestamp::now());
        Self::new(self.node, NodeReport { schema: 1, error, taken, ..NodeReport::default() })
    }

    pub(super) fn new(node: NodeId, report: NodeReport) -> Self {
        let faults = report.findings.iter().flatten().filter(|it| it.severity > Severity::Info);
        let findings: Vec<_> = faults.map(|it| (&it.id, it.severity)).collect();
        let gaps: Vec<_> = report.unchecked.iter().map(|it| &it.what).collect();
        // A task that restarts gets a new PID, which is no news for the cluster.
        let instances = report.instances.iter().flatten();
        let instances: Vec<_> =
            instances.map(|it| (&it.alloc_id, it.standing, it.updating)).collect();
        let essence =
            digest(&json!([report.complete, report.agent, findings, gaps, instances]).to_string());
        let status = NodeResult::default().reporting(report.clone()).status;
        Self { node, status, json: within_limit(report), essence }
    }

    pub(crate) async fn write(&self, client: &Client) -> Result<(), ClientError> {
        let items = [("verdict", self.status.as_str()), ("report", &self.json)];
        client.put_variable(&path(&self.node), &items.into()).await
    }
}

fn path(node: &NodeId) -> [&str; 3] {
    ["opsctl", "nodes", node.as_str()]
}

/// Leaves out the least important parts until it fits. The worst finding always stays.
fn within_limit(mut report: NodeReport) -> String {
    let fitting = |report: &NodeReport| {
        serde_json::to_string(report).ok().filter(|it| it.len() <= SIZE_LIMIT)
    };
    if let Some(json) = fitting(&report) {
        return json;
    }
    let left_out = |what: String| Unchecked::note(what, "a published report has no room for them");
    let cut = |text: &mut String| *text = shorten(text, 300).into_owned();
    report.unchecked.sort_by_key(|it| !it.in_scope);
    report.unchecked.truncate(8);
    report
        .unchecked
        .iter_mut()
        .for_each(|it| [&mut it.what, &mut it.reason].into_iter().for_each(cut));
    report.error.iter_mut().for_each(|it| cut(&mut it.message));
    for finding in report.findings.iter_mut().flatten() {
        cut(&mut finding.summary);
        finding.rest.extend([
            ("evidence".into(), json!([])),
            ("pids".into(), json!([])),
            ("cause".into(), json!(null)),
        ]);
    }
    if fitting(&report).is_none()
        && report.instances.replace(Vec::new()).is_some_and(|it| !it.is_empty())
    {
        report.unchecked.push(left_out("its instances".to_owned()));
    }
    let all = report.findings.as_ref().map_or(0, Vec::len);
    let mut kept = all;
    loop {
        let mut short = report.clone();
        short.findings.iter_mut().for_each(|it| it.truncate(kept));
        short
            .unchecked
            .extend((kept < all).then(|| left_out(count(all - kept, "further finding"))));
        match fitting(&short) {
            Some(json) => return json,
            None if kept > 1 => kept /= 2,
            // Its reader then calls the node unchecked.
            None => return String::new(),
        }
    }
}

/// A node whose report is missing or older than `max_age` is unchecked.
pub async fn read_published(
    client: &Client,
    filter: &NodeFilter,
    max_age: Duration,
) -> Result<Fleet, ClientError> {
    let (nodes, servers) = tokio::join!(client.nodes(), client.servers());
    let nodes = stream::iter(nodes?.into_iter().filter(|it| filter.covers(it)));
    let results = nodes.map(|node| read_node(client, node, max_age)).buffer_unordered(AT_ONCE);
    Ok(Fleet::new(results.collect().await, Some(servers.map_err(|it| it.to_string()))))
}

pub(super) async fn read_node(client: &Client, node: NodeListing, max_age: Duration) -> NodeResult {
    let result = NodeResult::of(&node);
    if node.status != "ready" {
        return result.unchecked(format!("the node is {}", node.status));
    }
    let variable = match client.variable(&path(&node.id)).await {
        Ok(Some(variable)) => variable,
        Ok(None) => {
            return result
                .unchecked("it has published nothing; run `opsctl watch --publish` there");
        }
        Err(error) => return result.unchecked(error.to_string()),
    };
    match NodeReport::parse(variable.items.get("report").map_or(&[], String::as_bytes)) {
        // The node's own clock may be ahead.
        Ok(report) => match duration::between(variable.written, Timestamp::now()) {
            age if age > max_age => NodeResult { taken: Some(variable.written), ..result }
                .unchecked(format!("its published report is {} old", span(age))),
            _ => result.reporting(report),
        },
        Err(why) => result.unchecked(why),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_report_of_any_size_fits_and_keeps_its_verdict() {
        for (findings, kept, notes) in [(3, 3, 0), (100, 100, 0), (2000, 125, 1)] {
            let finding = |number: usize| {
                let severity = if number == 0 { "critical" } else { "warning" };
                let (id, long) = (format!("orphan-{number}"), "x".repeat(1000));
                json!({"id": id, "severity": severity, "summary": long, "evidence": [long]})
            };
            let all: Vec<_> = (0..findings).map(finding).collect();
            let report = json!({
                "schema": 1, "complete": true, "unchecked": [], "findings": all, "instances": [],
            });
            let json = within_limit(serde_json::from_value(report).unwrap());
            let node = NodeResult::default().reporting(NodeReport::parse(json.as_bytes()).unwrap());
            assert!(json.len() <= SIZE_LIMIT);
            assert_eq!(
                (node.status, node.findings.len(), node.not_covered.len()),
                (Status::Critical, kept, notes)
            );
        }
    }
}
