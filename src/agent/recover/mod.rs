//! Finding the state at start-up. When it cannot be trusted, it is rebuilt from the runs' folders
//! and from their live processes.

mod live;
mod placeholder;

use std::collections::BTreeMap;
use std::sync::Arc;
use std::{fs, io};

use serde::{Deserialize, Serialize};
use tracing::{error, warn};

use self::live::{Live, Sighting};
pub(super) use self::placeholder::UNIDENTIFIED;
use super::layout::{Layout, StartError};
use super::state::{
    Allocation, DesiredState, JobKey, JobState, Node, Phase, Revision, Run, RunKey, RunState,
    State, TaskState, Verdict,
};
use super::store::{LoadError, Store};
use crate::executor::Record;
use crate::model::job::JobKind;
use crate::model::{BootId, NodeId, Process, digest_bits};
use crate::os::{self, Containment, unless_missing};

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
    /// Then the command has not been started.
    has_permit: bool,
    /// Its allocation is rebuilt, but without it.
    is_void: bool,
}

impl RunFiles {
    /// A file that cannot be read counts as damaged, so that the agent can start and stop its run.
    /// The run's processes still show that it is alive.
    fn all(layout: &Layout) -> Result<Vec<Self>, StartError> {
        let read = |key: RunKey| {
            let (path, folder) = (layout.origin(&key), layout.run(&key));
            let warn =
                |error: &io::Error| warn!(run = ?folder.path(), %error, "cannot read a run's file");
            let origin = unless_missing(folder.read(&path)).inspect_err(warn).ok().flatten();
            Self {
                key,
                origin,
                is_void: false,
                has_permit: folder.permit().exists(),
                record: Record::read(&folder).inspect_err(warn).unwrap_or_default(),
            }
        };
        let keys =
            layout.list_runs().map_err(StartError::io(format!("read {}", layout.runs().display())));
        Ok(keys?.into_iter().map(read).collect())
    }

    /// Whether a process that its record names is alive. In doubt, one is.
    fn has_process(&self) -> bool {
        let mut named = self.record.main.iter().chain(&self.record.executors);
        named.any(|it| os::Pinned::open(it).map_or(true, |it| it.is_some()))
    }
}

pub(super) fn open(layout: &Layout, boot: BootId) -> Result<(Store, State), StartError> {
    let unreadable = || StartError::io("find the runs that are alive");
    let mut live = Live::read(layout).map_err(unreadable())?;
    if live.has_other_agent().map_err(unreadable())? {
        return Err(StartError::InUse(layout.root().to_owned()));
    }
    let (path, sightings) = (layout.state(), live.runs().map_err(unreadable())?);
    let mut folders = RunFiles::all(layout)?;
    let loaded = Store::load(&path);
    // Their records name the original's processes, which a stop here would end.
    let saved = loaded.iter().flat_map(|(_, state)| state.runs()).map(|(key, _)| key);
    let mut keys = folders.iter().map(|run| run.key.clone()).chain(saved);
    if let Some(original) = keys.find_map(|key| live.original_of(&key)) {
        return Err(StartError::Copy(original));
    }
    drop(keys);
    let why = match loaded {
        Ok((store, mut state)) => {
            // The folder of a run that has ended outlives an agent that dies while removing it.
            let is_live = |run: &&RunFiles| {
                let origin = run.origin.as_ref().filter(|it| it.boot == boot && !run.record.ended);
                origin
                    .is_some_and(|it| it.allocation.modify_index > state.index || run.has_process())
            };
            let seen = sightings.iter().filter(|(_, run)| run.is_certain).map(|(key, _)| key);
            let unknown = || folders.iter().filter(|run| state.run(&run.key).is_none());
            let mut alive = unknown().filter(is_live).map(|run| &run.key).chain(seen);
            let Some(unknown_run) = alive.find(|key| state.run(key).is_none()) else {
                unknown().for_each(|run| layout.discard_run(&run.key));
                fill_gaps_in_records(&mut state, &folders, &sightings);
                return Ok((store, state));
            };
            format!("it is older than run {}, which is alive", unknown_run.id)
        }
        Err(LoadError::Missing) if folders.is_empty() && sightings.is_empty() => {
            return Ok((Store::new(&path), rebuild(&[], boot)));
        }
        Err(LoadError::Missing) => "it is missing".to_owned(),
        Err(LoadError::Damaged(why)) => why,
        Err(LoadError::Newer(format)) => return Err(StartError::Newer { path, format }),
        Err(LoadError::Io(error)) => {
            return Err(StartError::io(format!("read {}", path.display()))(error));
        }
    };
    // Nothing shows whether such a run has done its work, so it must not begin now.
    for run in folders.iter_mut().filter(|run| !sightings.contains_key(&run.key)) {
        if run.record.main.is_none() && !run.has_process() {
            run.is_void = run.origin.as_ref().is_some_and(|origin| origin.boot == boot);
        }
    }
    let mut state = rebuild(&folders, boot);
    add_runs_without_origin(&mut state, &sightings, &mut live, boot).map_err(unreadable())?;
    fill_gaps_in_records(&mut state, &folders, &sightings);

    folders.iter().filter(|run| run.is_void).for_each(|run| layout.discard_run(&run.key));
    let mut names = (1..).map(|number| path.with_extension(format!("damaged-{number}")));
    let aside = names.find(|name| !name.exists()).filter(|_| path.exists());
    if let Some(aside) = &aside {
        fs::rename(&path, aside).map_err(StartError::io(format!("move {}", path.display())))?;
    }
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
            state.jobs.insert(key.clone(), with_unknown_wish(key, index));
        }
        allocations.insert(allocation.id.clone(), without_runs(allocation, revision.job.kind));
    }
    // Oldest first, so that the latest run of a task becomes the current one.
    for (RunFiles { key, record, .. }, origin) in origins.iter().filter(|(run, _)| !run.is_void) {
        let run = origin.allocation.runs().find(|(found, _)| found == key).map(|(_, run)| run);
        let task = allocations.get_mut(&key.alloc).and_then(|it| it.tasks.get_mut(&key.task));
        let (Some(mut run), Some(task)) = (run.cloned(), task) else { continue };
        if record.stop {
            run.state = RunState::Stopping;
        }
        make_current(task, run);
    }
    state.allocations = allocations.into_iter().map(|(id, it)| (id, Arc::new(it))).collect();
    state
}

fn with_unknown_wish(key: JobKey, index: u64) -> Arc<JobState> {
    Arc::new(JobState::new(key, index, DesiredState::Unknown))
}

fn make_current(task: &mut TaskState, run: Run) {
    if let Phase::Live(mut earlier) = std::mem::replace(&mut task.phase, Phase::Live(run.into())) {
        earlier.state = RunState::Unattended;
        task.abandoned.push(*earlier);
    }
}

fn add_runs_without_origin(
    state: &mut State,
    sightings: &BTreeMap<RunKey, Sighting>,
    live: &mut Live,
    boot: BootId,
) -> io::Result<()> {
    let mut lost: Vec<_> = sightings.iter().filter(|(key, _)| state.run(key).is_none()).collect();
    lost.sort_by_key(|(_, run)| run.members.first().map(Process::started));
    if !lost.is_empty() && state.node.boot != boot {
        // The origins that were found are of an earlier boot, so their runs are over.
        *state = rebuild(&[], boot);
    }
    if state.allocations.is_empty() {
        let short = lost.iter().find_map(|(key, run)| node_in_cgroups(key, run));
        state.node.id.0.replace_range(..short.map_or(0, str::len), short.unwrap_or_default());
    }
    let slots = lost.iter().map(|&(key, run)| Ok((key.clone(), live.slot_of(key, run)?)));
    placeholder::add(state, &slots.collect::<io::Result<Vec<_>>>()?, jiff::Timestamp::now());
    for (key, run) in lost {
        // A cgroup comes first, since a member that has left it still has the tag.
        let found = run.members.iter().filter_map(|it| Containment::of(it, &key.cgroup_name()));
        let found = found.min_by_key(|it| it.run_tag().is_some());
        let tagged = || Containment::tagged(digest_bits(&key.cgroup_name()));
        if let Some(task) = task_of(state, key) {
            task.started.get_or_insert_with(jiff::Timestamp::now);
            make_current(task, Run::new(key.id.clone(), found.unwrap_or_else(tagged)));
        }
    }
    Ok(())
}

/// The start of the node's id, by which diagnosis knows the cgroups of the node's runs.
fn node_in_cgroups<'a>(key: &RunKey, run: &'a Sighting) -> Option<&'a str> {
    let mut cgroups = run.members.iter().filter_map(live::run_cgroup);
    let short = cgroups.find(|it| RunKey::of_cgroup(it).as_ref() == Some(key))?.node;
    (short.len() == 8 && short.bytes().all(|byte| byte.is_ascii_hexdigit())).then_some(short)
}

/// Without this, a damaged record would make a new executor start the command a second time.
fn fill_gaps_in_records(
    state: &mut State,
    folders: &[RunFiles],
    sightings: &BTreeMap<RunKey, Sighting>,
) {
    let folders: BTreeMap<_, _> = folders.iter().map(|run| (&run.key, run)).collect();
    for (key, seen) in sightings {
        let files = folders.get(key);
        // A member of such a run is only its executor's child, and may never run the command.
        if files.is_some_and(|it| it.has_permit) {
            continue;
        }
        let record = files.map_or_else(Record::default, |it| it.record.clone());
        let Some(known) = state.run(key) else { continue };
        if record.main.is_some() && seen.executor.is_none_or(|it| record.executors.contains(&it)) {
            continue;
        }
        let main = known.main.or(record.main).or(seen.members.first().map(|it| it.identity));
        state.index += 1;
        for run in task_of(state, key).into_iter().flat_map(TaskState::runs_mut) {
            if run.id == key.id {
                (run.main, run.executor) = (main, seen.executor.or(run.executor));
                run.since.get_or_insert_with(os::uptime);
            }
        }
    }
}

fn task_of<'a>(state: &'a mut State, key: &RunKey) -> Option<&'a mut TaskState> {
    Arc::make_mut(state.allocations.get_mut(&key.alloc)?).tasks.get_mut(&key.task)
}

/// The allocation without its runs. Batch work that is not found again is not repeated. Nor does it
/// count as failed, because that would stop the other tasks.
fn without_runs(allocation: &Allocation, kind: JobKind) -> Allocation {
    let mut allocation = allocation.clone();
    for task in allocation.tasks.values_mut() {
        task.abandoned.clear();
        if task.run().is_some() {
            task.phase = if kind.is_batch() { Phase::Dead(Verdict::Stopped) } else { Phase::Ready };
        }
    }
    allocation
}
