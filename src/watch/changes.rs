//! Asks for a look whenever the API has news, and listens to Nomad's log.

use std::convert::Infallible;
use std::future::pending;
use std::time::Duration;

use tokio::time::sleep;

use super::Watch;
use crate::client::{Client, ClientError};
use crate::model::{AgentKind, NodeId};
use crate::wire::agent_log;

/// Each answer makes the servers send all of the node's allocations.
const BETWEEN_QUERIES: Duration = Duration::from_secs(1);
const LINES_KEPT: usize = 1000;
const LONGEST_LINE: usize = 64 << 10;

pub(super) async fn follow(watch: &Watch<'_>) {
    // A failure is reported by the look that it brings about.
    loop {
        if let Some(client) = watch.client()
            && let Ok(agent) = client.agent().await
            && let Some(node) = &agent.node_id
        {
            tokio::select! {
                _ = follow_node(watch, &client, node) => {}
                () = follow_log(watch, &client), if agent.kind == AgentKind::Nomad => {}
            }
        }
        sleep(BETWEEN_QUERIES).await;
    }
}

async fn follow_node(
    watch: &Watch<'_>,
    client: &Client,
    node: &NodeId,
) -> Result<Infallible, ClientError> {
    let (node, allocations) = (["node", node.as_str()], ["node", node.as_str(), "allocations"]);
    tokio::select! {
        failed = follow_path(watch, client, &node) => failed,
        failed = follow_path(watch, client, &allocations) => failed,
    }
}

async fn follow_path(
    watch: &Watch<'_>,
    client: &Client,
    path: &[&str],
) -> Result<Infallible, ClientError> {
    // A query that has never worked brings no news, however often it fails.
    let mut index = client.next_index(path, 0).await?;
    watch.wake.notify_one();
    loop {
        sleep(BETWEEN_QUERIES).await;
        // An index of 0 would not block.
        let next = client.next_index(path, index.max(1)).await;
        if next != Ok(index) {
            watch.wake.notify_one();
        }
        index = next?;
    }
}

/// Without the log, a death only has less of a cause. So this never returns.
async fn follow_log(watch: &Watch<'_>, client: &Client) {
    if let Ok(mut log) = client.follow_agent_log().await {
        let mut rest = Vec::new();
        while let Ok(Some(chunk)) = log.chunk().await {
            for piece in chunk.split_inclusive(|&byte| byte == b'\n') {
                rest.extend(piece.iter().take(LONGEST_LINE.saturating_sub(rest.len())));
                if piece.ends_with(b"\n") {
                    let mut lines = watch.executor_lines.borrow_mut();
                    lines.extend(agent_log::parse(&String::from_utf8_lossy(&std::mem::take(
                        &mut rest,
                    ))));
                    if lines.len() > LINES_KEPT {
                        lines.pop_front();
                    }
                }
            }
        }
    }
    pending().await
}
