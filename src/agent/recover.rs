//! Finding the state at start-up, or rebuilding it from the runs' folders when it cannot be trusted.

use std::collections::BTreeMap;
use std::fs;
use std::path::Path;
use std::sync::Arc;

use serde::{Deserialize, Serialize};
use tracing::error;

use super::layout::{Layout, StartError};
use super::state::{
    Allocation, DesiredState, JobState, Node, Phase, Revision, RunKey, RunState, State, Verdict,
};
use super::store::{LoadError, Store};
use crate::executor::Record;
use crate::model::job::JobKind;
use crate::model::{BootId, NodeId};
use crate::os::unless_missing;

/// Stored format: `origin.json` in a run's folder. It holds the allocation and the job as they were
/// when the run began.
#[derive(Serialize, Deserialize)]
pub(super) struct Origin {
    pub node: NodeId,
    pub boot: BootId,
    pub allocation: Allocation,
    pub revision: Revision,
}

/// What a run's folder holds.
struct RunFiles {
    key: RunKey,
    /// `None`: it is missing or torn, as when the agent died while making or removing the folder.
    origin: Option<Origin>,
    record: Record,
}

impl RunFiles {
    /// A folder that cannot be read may be a live run's, so it keeps the agent from starting.
    fn all(layout: &Layout) -> Result<Vec<Self>, StartError> {
        let failed = |path: &Path| StartError::io(format!("read {}", path.display()));
        let read = |key: RunKey| {
            let (path, folder) = (layout.origin(&key), layout.run(&key));
            let bytes = unless_missing(fs::read(&path)).map_err(failed(&path))?;
            let origin = bytes.and_then(|bytes| serde_json::from_slice(&bytes).ok());
            let record = Record::read(&folder).map_err(failed(&folder.record()))?;
            Ok(Self { key, origin, record })
        };
        layout.list_runs().map_err(failed(&layout.runs()))?.into_iter().map(read).collect()
    }
}

pub(super) fn open(layout: &Layout, boot: BootId) -> Result<(Store, State), StartError> {
    let path = layout.state();
    let folders = RunFiles::all(layout)?;
    let is_live = |run: &&RunFiles| {
        run.origin.as_ref().is_some_and(|origin| origin.boot == boot) && !run.record.ended
    };
    let why = match Store::load(&path) {
        Ok((store, state)) => {
            let unknown = || folders.iter().filter(|run| state.run(&run.key).is_none());
            let Some(unknown_run) = unknown().find(is_live) else {
                unknown().for_each(|run| layout.discard_run(&run.key));
                return Ok((store, state));
            };
            format!("it is older than run {}, which is alive", unknown_run.key.id)
        }
        Err(LoadError::Missing) if folders.is_empty() => {
            return Ok((Store::new(&path), rebuild(&[], boot)));
        }
        Err(LoadError::Missing) => "it is missing".to_owned(),
        Err(LoadError::Damaged(why)) => why,
        Err(LoadError::Newer(format)) => return Err(StartError::Newer { path, format }),
        Err(LoadError::Io(error)) => {
            return Err(StartError::io(format!("read {}", path.display()))(error));
        }
    };
    let mut names = (1..).map(|number| path.with_extension(format!("damaged-{number}")));
    let aside = names.find(|name| !name.exists()).filter(|_| path.exists());
    if let Some(aside) = &aside {
        fs::rename(&path, aside).map_err(StartError::io(format!("move {}", path.display())))?;
    }
    let state = rebuild(&folders, boot);
    error!(
        why,
        kept_as = aside.map(|aside| aside.display().to_string()),
        runs_found = state.runs().count(),
        "the state cannot be trusted; what runs is kept, and a job starts nothing until it is run again",
    );
    Ok((Store::new(&path), state))
}

fn rebuild(folders: &[RunFiles], boot: BootId) -> State {
    let mut origins: Vec<_> =
        folders.iter().filter_map(|run| Some((run, run.origin.as_ref()?))).collect();
    origins.sort_by_key(|(_, origin)| (origin.boot == boot, origin.allocation.modify_index));
    let node = match origins.last() {
        Some((_, newest)) => Node { id: newest.node.clone(), boot: newest.boot, ..Node::default() },
        None => Node { id: NodeId(uuid::Uuid::new_v4().to_string()), boot, ..Node::default() },
    };
    origins.retain(|(_, origin)| origin.boot == node.boot);

    let mut state = State { index: 1, node, ..State::default() };
    let mut allocations = BTreeMap::new();
    for (_, Origin { allocation, revision, .. }) in &origins {
        state.index = state.index.max(allocation.modify_index);
        state.revisions.insert(revision.index, Arc::new(revision.clone()));
        let (key, index) = (allocation.slot.job.clone(), revision.index);
        if state.jobs.get(&key).is_none_or(|job| job.revision < index) {
            let job = JobState {
                key,
                revision: index,
                desired: DesiredState::Unknown,
                waiting: None,
                create_index: index,
                modify_index: index,
            };
            state.jobs.insert(job.key.clone(), Arc::new(job));
        }
        allocations.insert(allocation.id.clone(), without_runs(allocation, revision.job.kind));
    }
    // Oldest first, so that the latest run of a task becomes the current one.
    for (RunFiles { key, record, .. }, origin) in &origins {
        let run = origin.allocation.runs().find(|(found, _)| found == key).map(|(_, run)| run);
        let task = allocations.get_mut(&key.alloc).and_then(|it| it.tasks.get_mut(&key.task));
        let (Some(mut run), Some(task)) = (run.cloned(), task) else { continue };
        if record.stop {
            run.state = RunState::Stopping;
        }
        if let Phase::Live(mut earlier) =
            std::mem::replace(&mut task.phase, Phase::Live(run.into()))
        {
            earlier.state = RunState::Unattended;
            task.abandoned.push(*earlier);
        }
    }
    state.allocations = allocations.into_iter().map(|(id, it)| (id, Arc::new(it))).collect();
    state
}

/// The allocation without its runs. Batch work that is not found again is not repeated. Nor does it
/// count as failed, because that would stop the other tasks.
fn without_runs(allocation: &Allocation, kind: JobKind) -> Allocation {
    let mut allocation = allocation.clone();
    for task in allocation.tasks.values_mut() {
        task.abandoned.clear();
        if task.run().is_some() {
            let batch = kind == JobKind::Batch;
            task.phase = if batch { Phase::Dead(Verdict::Stopped) } else { Phase::Ready };
        }
    }
    allocation
}
