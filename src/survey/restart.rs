//! What the gates of an upgrade add to an observation.

use std::collections::{BTreeMap, BTreeSet};
use std::io;
use std::sync::Arc;
use std::time::Duration;

use futures_util::{StreamExt, stream};

use super::Surveyor;
use super::api::MAX_REQUESTS;
use crate::attribute::Analysis;
use crate::client::JobRef;
use crate::model::{AgentKind, Locality, Observation, Pid, Process, RestartFacts};
use crate::os;

/// systemd may hang, and a disk may be a dead network mount.
const TIMEOUT: Duration = Duration::from_secs(30);

impl Surveyor {
    /// Fills in `restart`, unless the agent is not known to run on this host.
    pub async fn add_restart_facts(&mut self, analysis: &mut Analysis) {
        let Analysis { observation, attribution, .. } = analysis;
        let (Some(agent), Locality::Local { process, .. }) =
            (&observation.agent, observation.locality)
        else {
            return;
        };
        let find = |pid| observation.processes.iter().find(|it| it.pid() == pid).cloned();
        let (Some(process), Ok(client)) = (find(process.pid), self.client()) else { return };
        let executors = attribution.runs.iter().filter_map(|run| find(run.executor?));
        let executors: Vec<_> = executors.collect();
        let pid = process.pid();
        let folders: Vec<_> = agent.data_dir.iter().chain(&agent.alloc_dir).cloned().collect();
        let disk = move |folder: &String| {
            os::disk(pid, folder).map_err(|error| io::Error::other(format!("{folder}: {error}")))
        };
        let servers = async {
            match agent.kind.has_servers() {
                true => client.servers().await.map(Some).map_err(|it| it.to_string()),
                false => Ok(None),
            }
        };
        let features = async {
            let node = agent.node_id.as_ref().filter(|_| agent.kind == AgentKind::Nomad)?;
            Some(client.job_features(node).await.map_err(|it| it.to_string()))
        };
        let pid = process.pid();
        let (unit, disks, unreachable, servers, features) = tokio::join!(
            in_time(move || os::unit_of(&process)),
            in_time(move || folders.iter().map(disk).collect()),
            in_time(move || deleted_sockets(pid, &executors)),
            servers,
            features,
        );
        let platform = std::env::consts::OS.to_owned();
        Arc::make_mut(observation).restart =
            Some(RestartFacts { platform, unit, disks, servers, unreachable, features });
    }

    /// Fills in `departed` for the jobs of allocations that were live at `baseline` and are
    /// not wanted here now. A job that cannot be asked about is left out, and reported as unknown.
    pub async fn add_departures(&mut self, analysis: &mut Analysis, baseline: &Observation) {
        let observation = &mut analysis.observation;
        let (Ok(client), Some(listed)) = (self.client(), &observation.allocations) else { return };
        let staying: BTreeSet<_> =
            listed.iter().filter(|it| it.is_wanted()).map(|it| &it.id).collect();
        let departed = (baseline.listed().iter())
            .filter(|it| !it.client_status.is_finished() && !staying.contains(&it.id));
        let jobs: BTreeSet<_> = departed.map(|it| (&it.namespace, &it.job)).collect();
        let asked = stream::iter(jobs).map(|(namespace, id)| {
            let client = &client;
            async move { client.job_placement(JobRef { namespace, id }).await }
        });
        let answers: Vec<_> = asked.buffered(MAX_REQUESTS).collect().await;
        Arc::make_mut(observation).departed = answers.into_iter().flatten().collect();
    }
}

async fn in_time<T: Send + 'static>(
    work: impl FnOnce() -> io::Result<T> + Send + 'static,
) -> Result<T, String> {
    match tokio::time::timeout(TIMEOUT, os::blocking(work)).await {
        Ok(Some(result)) => result.map_err(|error| error.to_string()),
        _ => Err(format!("there was no answer within {TIMEOUT:?}")),
    }
}

/// A socket goes on listening after a cleaner of `/tmp` has deleted its file.
fn deleted_sockets(agent: Pid, executors: &[Process]) -> io::Result<BTreeMap<Pid, String>> {
    let mut deleted = BTreeMap::new();
    for executor in executors {
        let sockets = executor.holdings.iter().flat_map(|holdings| &holdings.sockets);
        for socket in sockets.filter(|socket| socket.listening) {
            if !os::exists_for(agent, &socket.path)? {
                deleted.insert(executor.pid(), socket.path.clone());
            }
        }
    }
    Ok(deleted)
}
