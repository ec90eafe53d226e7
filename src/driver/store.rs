//! The driver's data folder. It has one folder for each task's latest run.

use std::fs::{self, File};
use std::path::{Component, Path, PathBuf};
use std::time::{Duration, Instant};
use std::{fmt, io};

use serde::{Deserialize, Serialize};

use super::launch::Policies;
use crate::executor::RunFolder;
use crate::model::{BootId, DriverName, Identity, RunId, Slot, TaskRef, digest_bits};
use crate::os::{self, Access, Containment};

/// A plugin that has just been killed takes a moment to release the lock.
const LOCK_WITHIN: Duration = Duration::from_secs(2);

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct RunKey {
    pub task: TaskRef,
    pub id: RunId,
}

/// Stored format: a run's tag is made from this text.
impl fmt::Display for RunKey {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}/{}/{}", self.task.alloc, self.task.name, self.id)
    }
}

impl RunKey {
    /// The tag is made from the run's name, so it is known without the spec.
    pub(super) fn tag(&self) -> Containment {
        Containment::tagged(digest_bits(&self.to_string()))
    }

    /// Reads `ALLOC/TASK/RUN`. `None`: the path has another form, or would leave the data folder.
    pub(super) fn of_path(path: &Path) -> Option<Self> {
        let steps = path.components().map(|step| match step {
            Component::Normal(name) => name.to_str(),
            _ => None,
        });
        let [alloc, name, id] = steps.collect::<Option<Vec<_>>>()?[..] else { return None };
        Some(Self { task: TaskRef { alloc: alloc.into(), name: name.to_owned() }, id: id.into() })
    }
}

/// Stored format: `origin.json` in a run's folder.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub(super) struct Origin {
    pub boot: BootId,
    pub slot: Option<Slot>,
    pub user: Option<String>,
    /// As the agent counts them.
    pub mhz_per_core: f64,
    /// `None`: they could not be learnt, so the defaults apply.
    pub policies: Option<Policies>,
}

/// Stored format: `plugin.<name>.json`. It tells diagnosis what only the plugin knows.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct PluginFile {
    pub plugin: Identity,
    pub agent: Identity,
    pub version: String,
    /// The live runs that the agent has not asked about.
    pub forgotten: Vec<RunId>,
    /// The same, while it is too soon after the plugin's start to call them forgotten.
    pub unclaimed: Vec<RunId>,
}

/// Both names of the driver can share a data folder.
#[derive(Clone, Debug)]
pub(crate) struct Store {
    pub root: PathBuf,
    pub name: DriverName,
}

impl Store {
    pub(crate) fn default_root() -> PathBuf {
        os::default_data_dir().with_file_name("opsctl-driver")
    }

    pub(crate) fn runs(&self) -> PathBuf {
        self.root.join(format!("runs.{}", self.name))
    }

    pub(crate) fn plugin_file(&self) -> PathBuf {
        self.root.join(format!("plugin.{}.json", self.name))
    }

    pub(crate) fn run(&self, key: &RunKey) -> RunFolder {
        RunFolder(self.runs().join(key.to_string()))
    }

    pub(super) fn origin(&self, key: &RunKey) -> PathBuf {
        self.run(key).0.join("origin.json")
    }

    /// Creates the folder if need be, and makes it this plugin's for as long as the file is open.
    pub(super) fn claim(root: &Path, name: DriverName) -> io::Result<(Self, File)> {
        if !root.has_root() {
            return Err(io::Error::other("data_dir must be an absolute path"));
        }
        root.parent().map_or(Ok(()), fs::create_dir_all)?;
        os::create_folder(root, Access::Private, None)?;
        let store = Self { root: os::real_path(root)?, name };
        if !os::is_own_folder(&store.root)? {
            return Err(io::Error::other("it belongs to another user, or anyone can write to it"));
        }
        store.create_folders()?;
        let (lock, start) = (File::open(store.runs())?, Instant::now());
        while !os::try_lock(&lock)? {
            if start.elapsed() > LOCK_WITHIN {
                return Err(io::Error::new(
                    io::ErrorKind::ResourceBusy,
                    "another agent's plugin is using it",
                ));
            }
            std::thread::sleep(Duration::from_millis(20));
        }
        Ok((store, lock))
    }

    pub(super) fn create_folders(&self) -> io::Result<()> {
        os::create_folder(&self.root, Access::Private, None)?;
        os::create_folder(&self.runs(), Access::Private, None)
    }

    /// The runs that have a folder.
    pub(crate) fn list(&self) -> io::Result<Vec<RunKey>> {
        let mut folders = vec![self.runs()];
        for _level in ["allocations", "tasks", "runs"] {
            folders =
                folders.iter().map(|it| subfolders(it)).collect::<io::Result<Vec<_>>>()?.concat();
        }
        Ok(folders.iter().filter_map(|folder| self.run_at(folder)).collect())
    }

    /// The run whose folder has this path.
    pub(super) fn run_at(&self, folder: &Path) -> Option<RunKey> {
        RunKey::of_path(folder.strip_prefix(self.runs()).ok()?)
    }

    /// For a run that has no process.
    pub(super) fn discard(&self, key: &RunKey) {
        let RunFolder(folder) = self.run(key);
        // The spec goes first, because a folder with a spec and no record looks like a lost run.
        let _ = fs::remove_file(self.run(key).spec());
        let _ = os::remove_tree(&folder);
    }

    /// Removes the folders above a discarded run, if they are empty.
    pub(super) fn prune(&self, key: &RunKey) {
        self.run(key).0.ancestors().skip(1).take(2).for_each(|it| _ = fs::remove_dir(it));
    }

    pub(crate) fn read_plugin_file(&self) -> io::Result<PluginFile> {
        RunFolder(self.root.clone()).read(&self.plugin_file())
    }

    pub(super) fn update_plugin_file(&self, file: &PluginFile) -> io::Result<()> {
        if self.read_plugin_file().is_ok_and(|saved| saved == *file) {
            return Ok(());
        }
        self.create_folders()?;
        RunFolder(self.root.clone()).write(&self.plugin_file(), file)
    }
}

/// A folder that goes meanwhile has none.
fn subfolders(folder: &Path) -> io::Result<Vec<PathBuf>> {
    let mut found = Vec::new();
    for entry in os::unless_missing(fs::read_dir(folder))?.into_iter().flatten() {
        let entry = entry?;
        found.extend(entry.file_type()?.is_dir().then(|| entry.path()));
    }
    Ok(found)
}
