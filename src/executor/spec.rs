//! A run's folder, and the instructions that the agent leaves in it.

use std::borrow::Cow;
use std::io::Read;
use std::path::{Path, PathBuf};
use std::time::Duration;
use std::{fs, io};

use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};

use crate::model::job::Vars;
use crate::model::{Signal, StopPolicy, environment};
use crate::os::{self, Containment, Launch};

/// More than a template can produce.
const ENV_FILE_BYTES: u64 = 4 << 20;

/// `<data dir>/runs/<alloc id>/<task>/<run id>`.
#[derive(Clone, Debug)]
pub struct RunFolder(pub PathBuf);

impl RunFolder {
    pub fn path(&self) -> &Path {
        &self.0
    }

    pub fn spec(&self) -> PathBuf {
        self.0.join("spec.json")
    }

    pub fn record(&self) -> PathBuf {
        self.0.join("record")
    }

    /// The agent leaves this empty file once, with the run's first spec. Only the executor that takes
    /// it away may start the command, so no damage to the record can cause a second start.
    pub(crate) fn permit(&self) -> PathBuf {
        self.0.join("permit")
    }

    /// Writes a file of this folder so that a reader finds it whole or not at all. It is not synced.
    pub fn write(&self, path: &Path, value: &impl Serialize) -> io::Result<()> {
        fs::create_dir_all(&self.0)?;
        let draft = path.with_extension("new");
        let mut file =
            os::create_file(&draft, fs::File::options().write(true).truncate(true), None)?;
        io::Write::write_all(&mut file, &serde_json::to_vec(value)?)?;
        if path.is_dir() {
            os::remove_tree(path)?;
        }
        os::rename_over(&draft, path)
    }

    /// Reads a file of this folder, without waiting if a task has put a pipe in its place.
    pub(crate) fn read<T: DeserializeOwned>(&self, path: &Path) -> io::Result<T> {
        Ok(serde_json::from_reader(io::BufReader::new(os::open_without_waiting(path)?))?)
    }

    pub(crate) fn read_spec(&self) -> io::Result<Spec> {
        self.read(&self.spec())
    }
}

/// Stored format: `spec.json` in a run's folder. It holds all that an executor needs to know, and
/// never changes once the run has begun.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct Spec {
    pub launch: Launch,
    #[serde(rename = "bounds")]
    pub containment: Containment,
    /// In bytes.
    pub memory_limit: Option<u64>,
    pub alloc_folder: PathBuf,
    pub templates: Vec<TemplateFile>,
    /// Files of further variables, relative to the allocation's folder. They may hold secrets.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub env_files: Vec<PathBuf>,
    pub kill_signal: Signal,
    pub kill_timeout: Duration,
    /// `None`: the output is thrown away.
    pub logs: Option<Logs>,
    /// The exit status must survive a power cut, because the work must not be done twice.
    #[serde(rename = "sync_outcome")]
    pub sync_exit: bool,
}

impl Spec {
    pub(crate) fn stop_policy(&self) -> StopPolicy {
        StopPolicy { signal: self.kill_signal, timeout: self.kill_timeout }
    }

    /// `launch` with the variables of `env_files`, which its command may also name.
    pub(crate) fn completed_launch(&self) -> io::Result<Cow<'_, Launch>> {
        if self.env_files.is_empty() {
            return Ok(Cow::Borrowed(&self.launch));
        }
        let mut set = read_env_files(&self.alloc_folder, &self.env_files)?;
        // Only those that identify the run are still in the spec, and diagnosis relies on them.
        set.retain(|name, _| !self.launch.env.contains_key(name));
        let complete = |text: &str| environment::replace(text, &set).map_err(io::Error::other);
        let path = |path: &Path| complete(&path.to_string_lossy()).map(PathBuf::from);
        let mut launch = Launch {
            program: path(&self.launch.program)?,
            args: self.launch.args.iter().map(|it| complete(it)).collect::<io::Result<_>>()?,
            directory: path(&self.launch.directory)?,
            ..self.launch.clone()
        };
        for value in launch.env.values_mut() {
            *value = complete(value)?;
        }
        launch.env.extend(set);
        Ok(Cow::Owned(launch))
    }
}

pub(crate) fn read_env_files(alloc_folder: &Path, files: &[PathBuf]) -> io::Result<Vars> {
    let mut set = Vars::new();
    for path in files {
        let text = io::read_to_string(os::open_beneath(alloc_folder, path)?.take(ENV_FILE_BYTES))?;
        set.extend(environment::assignments(&text).filter(|(name, _)| !name.is_empty()));
    }
    Ok(set)
}

/// Stored format: part of a [`Spec`].
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct TemplateFile {
    /// Relative to the allocation's folder.
    pub path: PathBuf,
    pub contents: String,
    pub mode: u32,
}

/// Stored format: part of a [`Spec`].
///
/// Output goes to `<folder>/<task>.stdout.N` and `<folder>/<task>.stderr.N`.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct Logs {
    pub folder: PathBuf,
    pub task: String,
    pub max_files: u32,
    pub max_file_bytes: u64,
}
