//! A fleet's report, for people.

use jiff::Timestamp;
use opsctl::fleet::{ClusterFinding, Fleet, JOB_ID, NodeResult, Status};
use opsctl::model::duration;
use opsctl::model::text::{count, span};

use crate::commands::console::or_dash;
use crate::commands::{Context, Text, findings};

/// An over-count can have thousands of lines; the JSON has them all.
const EVIDENCE_LIMIT: usize = 10;

pub(super) fn report(context: &Context, fleet: &Fleet, is_published: bool) -> Text {
    let header = ["STATUS", "NODE", "ID", "VERSION", "AGE", "DETAIL"];
    let mut blocks = vec![Text::table(&header, fleet.nodes.iter().map(row))];
    blocks.extend(fleet.findings.iter().map(|finding| entry(context, finding)));
    let others = fleet.unchecked_besides_nodes();
    blocks.extend(others.map(|gap| findings::unchecked_line(context, gap)));
    if fleet.unchecked.iter().any(|gap| gap.reason.contains("Permission denied")) {
        let who = if is_published { "your token" } else { JOB_ID };
        blocks.push(format!("hint: with ACLs on, {who} needs the policy in docs/fleet.md").into());
    }
    blocks.push(verdict(context, fleet));
    Text::blocks(blocks)
}

fn row(node: &NodeResult) -> [String; 6] {
    let age = |taken| span(duration::between(taken, Timestamp::now()));
    [
        node.status.as_str().to_owned(),
        node.name.clone(),
        or_dash(node.node_id.as_ref().map(|id| id.short().to_owned())),
        or_dash(node.version.clone()),
        or_dash(node.taken.map(age)),
        node.detail(),
    ]
}

fn entry(context: &Context, finding: &ClusterFinding) -> Text {
    let shown = finding.evidence.iter().take(EVIDENCE_LIMIT).cloned();
    let more = finding.evidence.len().saturating_sub(EVIDENCE_LIMIT);
    let lines = shown.chain((more > 0).then(|| format!("and {more} more")));
    let headline = findings::headline(context, finding.severity, &finding.summary);
    Text::lines([headline].into_iter().chain(lines.map(|line| Text::from("  ") + line)))
}

fn verdict(context: &Context, fleet: &Fleet) -> Text {
    let tally = |status: Status| {
        let number = fleet.nodes.iter().filter(|node| node.status == status).count();
        format!("{number} {}", status.as_str())
    };
    let tallies =
        [Status::Critical, Status::Unchecked, Status::Warning, Status::Healthy].map(tally);
    let nodes = count(fleet.nodes.len(), "node");
    let findings = count(fleet.findings.len(), "cluster-wide finding");
    let mut counts = format!("{nodes} ({}); {findings}", tallies.join(", "));
    if let partly @ 1.. = fleet.nodes.iter().filter(|it| !it.not_covered.is_empty()).count() {
        counts += &format!("; not everything is covered on {}", count(partly, "node"));
    }
    findings::verdict(context, fleet.verdict(), None, &counts)
}
