//! Finding the runs that earlier plugins have started: by their folders, by their executors, and by
//! the handles that Nomad has saved. Any one of the three is enough.

use std::collections::{BTreeMap, HashMap};
use std::io;
use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex};

use serde::{Deserialize, Serialize};
use tokio::time::Instant;
use tonic::Status;

use super::{Table, Tasks, blocking, run_key};
use crate::driver::api::Api;
use crate::driver::events::Events;
use crate::driver::grpc::{failure, passing_failure};
use crate::driver::launch::{Launcher, Policies};
use crate::driver::proto::TaskConfig;
use crate::driver::run::{Found, Run};
use crate::driver::store::{Origin, PluginFile, RunKey, Store};
use crate::executor::{MainExit, Members, Record, Spec};
use crate::model::{BootId, DriverName, Identity, Pid, RunId, TaskRef};
use crate::os::{self, Exit, Pinned, unless_damaged};
use crate::supervise::Supervisor;

/// Stored format: the driver's part of the handle that Nomad saves for a task, as JSON.
#[derive(Clone, Serialize, Deserialize)]
pub(in crate::driver) struct Handle {
    pub run: RunId,
    pub main: Option<Identity>,
    /// An agent recovers its tasks one by one, before its API listens.
    pub policies: Option<Policies>,
}

/// A run whose spec or origin is gone.
#[derive(Clone)]
pub(super) struct Lost {
    id: RunId,
    found: Found,
}

/// What is left of a run.
struct Remains {
    key: RunKey,
    origin: Origin,
    spec: Option<Spec>,
    found: Found,
}

impl Tasks {
    /// Takes the data folder, and reattaches to every run in it.
    pub(in crate::driver) async fn open(
        root: PathBuf,
        name: DriverName,
        launcher: Launcher,
        api: Api,
        events: Events,
        file: PluginFile,
    ) -> io::Result<Self> {
        let read = os::blocking_io(move || {
            let ((store, lock), boot) = (Store::claim(&root, name)?, os::boot_id()?);
            Ok((remains(&store, boot)?, store, lock, boot))
        });
        let (remains, store, _lock, boot) = read.await?;
        let (supervisor, mut runs, mut lost) =
            (Supervisor::start(), HashMap::new(), HashMap::new());
        for Remains { key, origin, spec, found } in remains {
            let task = key.task.clone();
            match spec {
                Some(spec) => {
                    _ = runs.insert(
                        task,
                        Run::supervise(&supervisor, &store, (key, origin, spec), Some(found)),
                    )
                }
                None => _ = lost.insert(task, Lost { id: key.id, found }),
            }
        }
        let cores = std::thread::available_parallelism().map_or(1, usize::from);
        let table = Mutex::new(Table {
            runs,
            lost,
            claimed: HashMap::new(),
            saved_policies: HashMap::new(),
            last_recovery: Instant::now(),
        });
        Ok(Self {
            store,
            api,
            events,
            file,
            launcher: Arc::new(launcher),
            boot,
            cores,
            supervisor,
            table,
            _lock,
        })
    }

    /// After this fails, Nomad starts the task anew, and spends no restart on that.
    pub(in crate::driver) async fn recover(
        &self,
        config: &TaskConfig,
        handle: Handle,
    ) -> Result<(), Status> {
        let key = run_key(config, handle.run.clone())?;
        let policies = handle.policies;
        let Some(run) = self.find(config, &key.task, Some(handle)).await? else {
            self.table().saved_policies.extend(policies.map(|it| (key.task, it)));
            return Err(failure("no process of the task is left"));
        };
        self.claim(&run, &config.id);
        Ok(())
    }

    /// The task's latest run.
    pub(in crate::driver) async fn find(
        &self,
        config: &TaskConfig,
        task: &TaskRef,
        handle: Option<Handle>,
    ) -> Result<Option<Arc<Run>>, Status> {
        let lost = match &*self.table() {
            table if table.runs.contains_key(task) => return Ok(table.runs.get(task).cloned()),
            table => table.lost.get(task).cloned(),
        };
        let saved = handle.as_ref().map(|it| Lost { id: it.run.clone(), found: Found::default() });
        let Some(Lost { id, found }) = lost.or(saved) else { return Ok(None) };
        let main = handle.as_ref().filter(|it| it.run == id).and_then(|it| it.main);
        let found = Found { main: main.filter(|main| main.boot == self.boot), ..found };
        let (key, policies) =
            (RunKey { task: task.clone(), id }, handle.and_then(|it| it.policies));
        let spec = self.launcher.for_found_run(config, &key, policies);
        let (store, parts) = (self.store.clone(), (key, self.origin(config, policies), spec));
        let parts = blocking(move || {
            is_worth_keeping(&store, &parts.0, found).map(|it| it.then_some(parts))
        });
        let unreadable =
            |error| passing_failure(format!("cannot tell whether the task is alive: {error}"));
        let parts = parts.await?.map_err(unreadable)?;
        self.table().lost.remove(task);
        match parts {
            Some(parts) => self.insert(parts, Some(found)).await.map(Some),
            None => Ok(None),
        }
    }
}

/// Whether a [`Lost`] run has a process, or is known to have run since the boot. If not, its folder is removed.
fn is_worth_keeping(store: &Store, key: &RunKey, found: Found) -> io::Result<bool> {
    let folder = store.run(key);
    let record = read_record(store, key)?;
    let known = found.executor.into_iter().chain(record.main);
    // The task's cgroup is left out: what is in it may be of any earlier run.
    let tagged = key.tag();
    let is_kept = record.main_exit.is_some()
        || found.main.is_some()
        || !Members::of(&folder, &tagged, known, &record).scan()?.is_empty();
    if !is_kept {
        store.discard(key);
    }
    Ok(is_kept)
}

/// The latest run of each task. The folders of the others are removed.
fn remains(store: &Store, boot: BootId) -> io::Result<Vec<Remains>> {
    let mut executors: BTreeMap<_, _> = store.list()?.into_iter().map(|key| (key, None)).collect();
    executors.extend(live_executors(store)?.into_iter().map(|(key, it)| (key, Some(it))));
    let mut all = Vec::new();
    for (key, executor) in executors {
        let (folder, record) = (store.run(&key), read_record(store, &key)?);
        let origin: Option<Origin> = unless_damaged(folder.read(&store.origin(&key)))?;
        // Nomad's next description of the task replaces both files.
        let spec = unless_damaged(folder.read_spec())?.filter(|_| origin.is_some());
        let origin = origin.unwrap_or_else(|| {
            let boot = record.main.or(record.executors.first().copied()).map_or(boot, |it| it.boot);
            Origin { boot, ..Origin::default() }
        });
        // Work that has succeeded must not run again. Any other exit may be due to the shutdown.
        let has_succeeded =
            record.main_exit == Some(MainExit::Exited(Exit::Code(0))) && !record.interrupted;
        if origin.boot != boot && !has_succeeded {
            store.discard(&key);
            store.prune(&key);
            continue;
        }
        // Where the record names the executor, the supervisor finds it there, with its main process.
        let executor = executor.filter(|it| !record.executors.contains(it));
        let found = Found { main: None, executor, destroyed_by: record.destroyed_by };
        all.push(Remains { spec, key, origin, found });
    }
    // A plugin can die between beginning a task's run and removing the one before it.
    all.sort_by_key(|it| (it.key.task.clone(), it.found.destroyed_by.is_some(), it.spec.is_none()));
    all.dedup_by(|earlier, kept| {
        let is_same_task = earlier.key.task == kept.key.task;
        if is_same_task && earlier.found.destroyed_by.is_some() {
            store.discard(&earlier.key);
        }
        is_same_task
    });
    Ok(all)
}

fn read_record(store: &Store, key: &RunKey) -> io::Result<Record> {
    Ok(unless_damaged(Record::read(&store.run(key)))?.unwrap_or_default())
}

fn live_executors(store: &Store) -> io::Result<Vec<(RunKey, Identity)>> {
    let folder_for = |pid| os::file_id_for(pid, &store.root.to_string_lossy()).ok();
    let (own_folder, mut found) = (folder_for(Pid(std::process::id())), Vec::new());
    for mut process in os::process_table()? {
        if process.leads_session() && process.user == os::current_user() && process.name == "opsctl"
        {
            os::describe(&mut process)?;
            // In a container, the same path is another agent's folder.
            if let Some(folder) = process.executor_argument()
                && let Some(key) = store.run_at(Path::new(folder))
                && folder_for(process.pid()) == own_folder
                && let Some(executor) = Pinned::open(&process.identity)?
            {
                found.push((key, executor.identity()));
            }
        }
    }
    Ok(found)
}
