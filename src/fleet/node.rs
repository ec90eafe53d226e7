//! One node as the servers see it: its allocations, and the findings that it has published.

use jiff::Timestamp;

use super::NodeResult;
use super::published::{STALE_AFTER, read_node};
use crate::attribute::Analysis;
use crate::client::{Client, ClientError};
use crate::diagnose::{AgentSummary, Report};
use crate::model::{Finding, Locality, NodeId, Observation, Unchecked};

/// The report has no processes, so no plan can find a victim in it.
pub async fn read_published_node(
    client: &Client,
    id: &NodeId,
) -> Result<(NodeResult, Report), ClientError> {
    let (agent, listing, node, allocations) = tokio::try_join!(
        client.agent(),
        client.node_listing(id),
        client.node(id),
        client.node_allocations(id)
    )?;
    let mut unchecked = Vec::new();
    if agent.acls && !client.lists_everywhere("allocations").await? {
        let reason = "the token lacks read-job in namespace \"*\"";
        unchecked.push(Unchecked::gap("allocations of other namespaces", reason));
    }
    let published = read_node(client, listing, STALE_AFTER).await;
    unchecked.extend(published.reason.iter().map(|it| Unchecked::gap("the node's processes", it)));

    let mut findings = Vec::new();
    for finding in &published.findings {
        match serde_json::to_value(finding).and_then(serde_json::from_value::<Finding>) {
            Ok(known) => findings.push(known),
            Err(_) => {
                let reason = format!("{}; upgrade this opsctl to see more", finding.summary);
                unchecked.push(Unchecked::gap(finding.id.as_str(), reason));
            }
        }
    }
    let observation = Observation {
        taken: Timestamp::now(),
        address: Some(client.address().to_string()),
        agent: Some(agent),
        locality: Locality::Remote,
        node: Some(node),
        allocations: Some(allocations),
        ..Observation::default()
    };
    let agent = AgentSummary { node_id: Some(id.clone()), ..AgentSummary::of(&observation) };
    let analysis = Analysis::new(observation);
    Ok((published, Report { agent, unchecked, findings, analysis, ..Report::default() }))
}
