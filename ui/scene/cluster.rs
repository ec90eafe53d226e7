//! The list of a cluster's nodes, the worst first, and the findings that span several of them.

use opsctl::fleet::{ClusterFinding, Fleet, Status};
use opsctl::model::Observation;

use crate::ui::outline::{Alert, Key, Outline, Row};
use crate::ui::theme::Tone;

pub(super) fn nodes(fleet: &Fleet, observation: &Observation) -> Outline {
    let mut outline = Outline::default();
    for (place, node) in (0..).zip(&fleet.nodes) {
        let Some(id) = &node.node_id else { continue };
        let facts = [&node.datacenter, &node.version].map(|it| it.as_deref().unwrap_or_default());
        outline.entry(Key::ClusterNode(id.clone()), || Row {
            name: node.name.clone(),
            note: node.detail(),
            title: format!("node {}", node.name),
            status: node.status.as_str().to_owned(),
            tone: status_tone(node.status),
            age: node.taken.map(|taken| observation.since(taken)),
            order: (String::new(), place),
            words: format!("{id} {}", facts.join(" ")),
            ..Row::default()
        });
    }
    outline
}

pub(crate) fn status_tone(status: Status) -> Tone {
    match status {
        Status::Healthy => Tone::Good,
        Status::Warning => Tone::Warning,
        Status::Unchecked => Tone::Unknown,
        Status::Critical => Tone::Critical,
    }
}

pub(super) fn add_findings(outline: &mut Outline, fleet: &Fleet) {
    for (place, finding) in (0..).zip(&fleet.findings) {
        let node = fleet.nodes.iter().find(|it| Some(&it.name) == finding.nodes.first());
        outline.entry(finding_key(finding), || Row {
            link: node.and_then(|it| it.node_id.clone()).map(Key::ClusterNode),
            name: finding.summary.clone(),
            title: finding.summary.clone(),
            status: finding.severity.to_string(),
            tone: finding.severity.into(),
            alert: Alert { severity: Some(finding.severity), codes: Vec::new() },
            order: (String::new(), place),
            // It has no id, so a changed summary would make it look cleared.
            is_fleeting: true,
            ..Row::default()
        });
    }
}

pub(crate) fn finding_key(finding: &ClusterFinding) -> Key {
    Key::Incident(format!("{:?} {}", finding.namespace, finding.summary))
}
