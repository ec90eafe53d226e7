//! The data folder.

use std::fs::{self, File};
use std::io;
use std::path::{Component, Path, PathBuf};
use std::time::Duration;

use super::state::RunKey;
use crate::executor::RunFolder;
use crate::model::{AllocId, RunId};
use crate::os::{self, Access};

#[derive(Debug, thiserror::Error)]
pub enum StartError {
    #[error("another agent is using {0}")]
    InUse(PathBuf),
    #[error("this data folder is a copy of {0}, whose tasks are still running")]
    Copy(PathBuf),
    #[error("{0} belongs to another user, or anyone can write to it")]
    Exposed(PathBuf),
    #[error("{path} has the state format {format}, which this version cannot read")]
    Newer { path: PathBuf, format: u32 },
    #[error("{message}")]
    Setting { message: String, hint: &'static str },
    #[error("cannot {action}: {source}")]
    Io { action: String, source: io::Error },
}

impl StartError {
    pub(super) fn io(action: impl Into<String>) -> impl FnOnce(io::Error) -> Self {
        |source| Self::Io { action: action.into(), source }
    }

    pub fn hint(&self) -> &'static str {
        match self {
            Self::InUse(_) => "stop that agent, or give this one its own --data-dir",
            Self::Copy(_) => "use the original, or stop its tasks first",
            Self::Exposed(_) => {
                "whoever can write there can run commands as you; use a --data-dir of your own"
            }
            Self::Newer { .. } => "run the version of opsctl that wrote it, or a later one",
            Self::Setting { hint, .. } => hint,
            Self::Io { .. } => {
                "check the permissions and the free space, or use another --data-dir"
            }
        }
    }
}

#[derive(Clone, Debug)]
pub(super) struct Layout {
    /// Absolute, and free of links.
    root: PathBuf,
}

impl Layout {
    /// Creates the folder if need be, and makes it this agent's for as long as the file is open.
    pub(super) async fn claim(path: &Path) -> Result<(Self, File), StartError> {
        let failed = || StartError::io(format!("use {}", path.display()));
        let root = create(path).map_err(failed())?;
        if !os::is_own_folder(&root).map_err(failed())? {
            return Err(StartError::Exposed(root));
        }
        let layout = Self { root };
        let lock =
            os::create_file(&layout.lock(), os::undeletable(File::options().write(true)), None);
        let lock = lock.map_err(failed())?;
        // An agent that has just been killed takes a moment to release the lock.
        for _ in 0..100 {
            if os::try_lock(&lock).map_err(failed())? {
                return layout.create_folders().map(|()| (layout, lock)).map_err(failed());
            }
            tokio::time::sleep(Duration::from_millis(20)).await;
        }
        Err(StartError::InUse(layout.root))
    }

    /// The folder of an agent that would listen at this path. It is only for reading.
    pub(super) fn around(socket: &Path) -> Option<Self> {
        let layout =
            Self { root: os::real_path(std::path::absolute(socket).ok()?.parent()?).ok()? };
        (socket.file_name() == layout.socket().file_name()).then_some(layout)
    }

    pub(crate) fn create_folders(&self) -> io::Result<()> {
        os::create_folder(&self.root, Access::Traversable, None)?;
        os::create_folder(&self.runs(), Access::Private, None)?;
        os::create_folder(&self.allocs(), Access::Traversable, None)
    }

    pub(super) fn root(&self) -> &Path {
        &self.root
    }

    pub(super) fn lock(&self) -> PathBuf {
        self.root.join("agent.lock")
    }

    pub(super) fn socket(&self) -> PathBuf {
        self.root.join("agent.sock")
    }

    pub(super) fn state(&self) -> PathBuf {
        self.root.join("state.jsonl")
    }

    pub(crate) fn allocs(&self) -> PathBuf {
        self.root.join("alloc")
    }

    pub(super) fn alloc(&self, id: &AllocId) -> PathBuf {
        self.allocs().join(id.as_str())
    }

    /// Holds `<task>.stdout.N` and `<task>.stderr.N`.
    pub(super) fn logs(&self, id: &AllocId) -> PathBuf {
        self.alloc(id).join("alloc").join("logs")
    }

    pub(super) fn runs(&self) -> PathBuf {
        self.root.join("runs")
    }

    fn runs_of(&self, id: &AllocId) -> PathBuf {
        self.runs().join(id.as_str())
    }

    pub(super) fn run(&self, key: &RunKey) -> RunFolder {
        RunFolder(self.runs_of(&key.alloc).join(&key.task).join(key.id.as_str()))
    }

    /// The run whose folder has this path.
    pub(super) fn run_at(&self, folder: &Path) -> Option<RunKey> {
        let steps = folder.strip_prefix(self.runs()).ok()?.components().map(|step| match step {
            Component::Normal(name) => name.to_str(),
            _ => None,
        });
        let [alloc, task, id] = steps.collect::<Option<Vec<_>>>()?[..] else { return None };
        Some(RunKey { alloc: alloc.into(), task: task.to_owned(), id: id.into() })
    }

    /// The run whose folder has this path in another data folder, and that folder.
    pub(super) fn run_elsewhere<'a>(&self, folder: &'a Path) -> Option<(RunKey, &'a Path)> {
        let root = folder.ancestors().nth(4).filter(|root| *root != self.root)?;
        Some((Self { root: root.to_owned() }.run_at(folder)?, root))
    }

    /// What the state said of a run when it began; see `recover`.
    pub(super) fn origin(&self, key: &RunKey) -> PathBuf {
        self.run(key).0.join("origin.json")
    }

    /// The runs that have a folder.
    pub(crate) fn list_runs(&self) -> io::Result<Vec<RunKey>> {
        let mut keys = Vec::new();
        for alloc in subfolders(&self.runs())?.into_iter().map(AllocId) {
            for task in subfolders(&self.runs_of(&alloc))? {
                for id in subfolders(&self.runs_of(&alloc).join(&task))? {
                    keys.push(RunKey { alloc: alloc.clone(), task: task.clone(), id: RunId(id) });
                }
            }
        }
        Ok(keys)
    }

    pub(crate) fn discard_run(&self, key: &RunKey) {
        // The origin goes first, because a folder with an origin and no record looks like a live
        // run.
        let _ = fs::remove_file(self.origin(key));
        let _ = os::remove_tree(self.run(key).path());
    }

    pub(crate) fn remove_allocation(&self, id: &AllocId) -> io::Result<()> {
        let _ = os::remove_tree(&self.runs_of(id));
        os::remove_tree(&self.alloc(id))
    }
}

fn subfolders(folder: &Path) -> io::Result<Vec<String>> {
    let mut names = Vec::new();
    for entry in fs::read_dir(folder)? {
        let entry = entry?;
        if entry.file_type()?.is_dir() {
            names.extend(entry.file_name().into_string().ok());
        }
    }
    Ok(names)
}

fn create(path: &Path) -> io::Result<PathBuf> {
    let path = std::path::absolute(path)?;
    let missing: Vec<&Path> = path.ancestors().take_while(|folder| !folder.exists()).collect();
    for folder in missing.into_iter().rev() {
        // Tasks of other users must be able to reach their own folders.
        os::create_folder(folder, Access::Traversable, None)?;
        folder.parent().map_or(Ok(()), os::sync_folder)?;
    }
    let path = os::real_path(&path)?;
    match path.to_str() {
        Some(_) => Ok(path),
        None => Err(io::Error::other("its path is not valid UTF-8")),
    }
}
