//! Writes the latest report to Nomad's variables when it changes, and at a slow heartbeat.

use std::time::{Duration, Instant};

use super::Watch;
use crate::fleet::published::{HEARTBEAT, Publication};

/// Each write goes through the servers' consensus, for every node of the cluster.
const BETWEEN_WRITES: Duration = Duration::from_secs(5);

pub(super) async fn run(watch: &Watch<'_>) {
    let mut reports = watch.publication.subscribe();
    let mut written: Option<(String, Instant)> = None;
    // Only a new look leads to a write, so a watch that hangs lets its report go stale.
    while reports.changed().await.is_ok() {
        let Some(publication) = reports.borrow_and_update().clone() else { continue };
        let is_fresh = |(essence, time): &(_, Instant)| {
            *essence == publication.essence && time.elapsed() < HEARTBEAT
        };
        if !written.as_ref().is_some_and(is_fresh) {
            written =
                write(watch, &publication).await.then(|| (publication.essence, Instant::now()));
            tokio::time::sleep(BETWEEN_WRITES).await;
        }
    }
}

/// A node that is no longer watched must not look healthy until its report is stale.
pub(super) async fn withdraw(watch: &Watch<'_>) {
    if let Some(last) = watch.publication.send_replace(None) {
        write(watch, &last.withdrawn()).await;
    }
}

async fn write(watch: &Watch<'_>, publication: &Publication) -> bool {
    let Some(client) = watch.client() else { return false };
    let written = publication.write(&client).await;
    let explained = written.as_ref().map_err(|error| match error.is_denied() {
        true => format!("{error}; docs/watch.md has the policy that it needs"),
        false => error.to_string(),
    });
    watch.recorder.check("publish the verdict", explained.copied());
    written.is_ok()
}
