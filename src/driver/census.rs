//! What is alive of the driver on this host, read without the help of the plugin or the agent.

use std::collections::{BTreeMap, BTreeSet};
use std::io;
use std::path::{Path, PathBuf};

use super::settings::PluginSettings;
use super::store::{RunKey, Store};
use crate::executor::{Members, Record};
use crate::model::{DriverName, Identity, Pid, Process, RUN_ID_VARIABLE};
use crate::os::{self, Pinned};

/// The driver under one name, from one plugin folder.
#[derive(Clone, Debug, Default)]
pub(crate) struct Census {
    /// The plugin that an agent has loaded.
    pub plugin: Option<Identity>,
    pub live: Vec<LiveRun>,
    /// How many runs have ended without Nomad having learnt of it.
    pub unreported: usize,
    /// Whether the driver has ever used one of the data folders.
    pub has_records: bool,
}

#[derive(Clone, Debug)]
pub(crate) struct LiveRun {
    pub key: RunKey,
    /// As the plugin last saw it.
    pub is_forgotten: bool,
}

impl Census {
    /// Fails if it cannot tell whether some run is alive. The executors that `program` has started
    /// count whichever data folder they use.
    pub(crate) fn take(name: DriverName, program: &Path, roots: &[PathBuf]) -> io::Result<Self> {
        let table = live_processes()?;
        let is_from_program = |process: &Process| {
            process.command.first().is_some_and(|it| is_same_entry(Path::new(it), program))
        };
        let is_agent = |pid| table.get(&pid).and_then(Process::subcommand) == Some("agent");
        let plugin = table.values().find(|it| is_agent(it.parent) && is_from_program(it));
        let mut census = Self { plugin: plugin.map(|it| it.identity), ..Self::default() };

        let mut stores = BTreeMap::<_, BTreeSet<_>>::new();
        for root in roots {
            stores.extend(os::unless_missing(os::real_path(root))?.map(|it| (it, BTreeSet::new())));
        }
        for process in table.values() {
            if let Some((root, key)) = run_of_executor(process, name)
                && (stores.contains_key(&root) || is_from_program(process))
            {
                stores.entry(root).or_default().insert(key);
            }
        }
        for (root, supervised) in stores {
            census.add(&Store { root, name }, supervised)?;
        }
        Ok(census)
    }

    fn add(&mut self, store: &Store, mut live: BTreeSet<RunKey>) -> io::Result<()> {
        self.has_records |= store.runs().try_exists()?;
        for key in store.list()? {
            let record = Record::read(&store.run(&key))?;
            if record.ended {
                // Its executor may take another moment to exit.
                live.remove(&key);
                self.unreported += usize::from(record.destroyed_by.is_none());
            } else if !live.contains(&key) && has_process(store, &key, &record)? {
                live.insert(key);
            }
        }
        let forgotten = store.read_plugin_file().map(|it| it.forgotten).unwrap_or_default();
        let run = |key: RunKey| LiveRun { is_forgotten: forgotten.contains(&key.id), key };
        self.live.extend(live.into_iter().map(run));
        Ok(())
    }

    /// The processes whose environment says that an executor of ours started them, for whichever
    /// agent. Where no data folder is known, only their absence shows that no run is alive.
    pub(crate) fn processes_of_any_run() -> io::Result<Vec<Pid>> {
        let runs = claimed_runs()?;
        Ok(runs.into_iter().map(|(pid, _)| pid).collect())
    }

    pub(crate) fn default_data_dir() -> PathBuf {
        Store::default_root()
    }

    /// The keys that the plugin's `config` block may have. Any other keeps Nomad from starting.
    pub(crate) fn setting_names() -> Vec<String> {
        let schema = PluginSettings::schema().object;
        schema.into_iter().flat_map(|it| it.members.into_keys()).collect()
    }
}

/// For a run whose executor was not found.
fn has_process(store: &Store, key: &RunKey, record: &Record) -> io::Result<bool> {
    for process in record.main.iter().chain(&record.executors) {
        if Pinned::open(process)?.map(|it| it.has_exited()).transpose()? == Some(false) {
            return Ok(true);
        }
    }
    let folder = store.run(key);
    match folder.read_spec() {
        Ok(spec) => Ok(!Members::of(&folder, &spec.containment, None, record).scan()?.is_empty()),
        Err(_) => Ok(claimed_runs()?.iter().any(|(_, run)| run == key.id.as_str())),
    }
}

fn live_processes() -> io::Result<BTreeMap<Pid, Process>> {
    let mut table = os::process_table()?;
    table.retain(Process::is_alive);
    table.iter_mut().try_for_each(os::describe)?;
    Ok(table.into_iter().map(|it| (it.pid(), it)).collect())
}

/// Each process that names a run in its environment, with that run's id.
fn claimed_runs() -> io::Result<Vec<(Pid, String)>> {
    let mut found = Vec::new();
    for process in os::process_table()?.into_iter().filter(Process::is_alive) {
        match os::variable(process.pid(), RUN_ID_VARIABLE) {
            Ok(run) => found.extend(run.map(|run| (process.pid(), run))),
            Err(error) if os::is_gone_or_hidden(&error) => {}
            Err(error) => return Err(error),
        }
    }
    Ok(found)
}

/// The data folder and the run that an executor's command line names.
fn run_of_executor(process: &Process, name: DriverName) -> Option<(PathBuf, RunKey)> {
    let folder = process.executor_argument()?;
    let store = Store { root: Path::new(folder).ancestors().nth(4)?.to_owned(), name };
    let key = store.run_at(Path::new(folder))?;
    Some((store.root, key))
}

/// Whether both are the same name in the same folder. The file itself may be a link, or gone.
fn is_same_entry(one: &Path, other: &Path) -> bool {
    let folder = |path: &Path| os::real_path(path.parent().filter(|it| it.has_root())?).ok();
    one.file_name() == other.file_name()
        && (one == other || folder(one).is_some_and(|it| Some(it) == folder(other)))
}
