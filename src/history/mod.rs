//! A node's history on disk: `watch` writes it, and anybody of its user reads it without a lock.
//!
//! docs/watch.md describes the folder.

mod read;
mod store;
#[cfg(test)]
mod tests;

use std::path::{Path, PathBuf};
use std::time::Duration;
use std::{fs, io};

use jiff::Timestamp;
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};

pub use self::read::{Query, Timeline};
pub use self::store::Retention;
pub(crate) use self::store::Store;
use crate::model::{Death, Event, EventKind, Identity, duration, text};
use crate::os;

const FORMAT: u32 = 1;
/// How often a watch shows that it is still watching.
pub(crate) const HEARTBEAT: Duration = Duration::from_secs(5);
/// A longer silence is a gap.
pub(crate) const LONGEST_SILENCE: Duration = Duration::from_secs(15);

#[derive(Clone, Debug)]
pub struct History {
    folder: PathBuf,
}

/// Stored format: each file of the folder, and each line of its events.
#[derive(Serialize, Deserialize)]
struct Versioned<T> {
    format: u32,
    #[serde(flatten)]
    content: T,
}

#[derive(Deserialize)]
struct Header {
    format: u32,
}

/// Stored format: `watcher.json`.
#[derive(Serialize, Deserialize)]
struct Watcher {
    process: Identity,
    audit_log: PathBuf,
}

/// Stored format: `deaths.json`.
#[derive(Default, Serialize, Deserialize)]
struct Deaths {
    deaths: Vec<Death>,
}

impl History {
    pub fn new(folder: Option<PathBuf>) -> Self {
        Self {
            folder: folder
                .unwrap_or_else(|| os::default_data_dir().with_file_name("opsctl-history")),
        }
    }

    pub fn folder(&self) -> &Path {
        &self.folder
    }

    /// Those that still bear on a run or a task of the node.
    pub(crate) fn deaths(&self) -> io::Result<Vec<Death>> {
        Ok(self.load::<Deaths>("deaths.json")?.unwrap_or_default().deaths)
    }

    /// Where the latest watch has recorded its repairs.
    pub fn audit_log(&self) -> Option<PathBuf> {
        self.watcher().map(|it| it.audit_log)
    }

    /// A watch that cannot write this file records nothing else either.
    fn watcher(&self) -> Option<Watcher> {
        self.load("watcher.json").ok()?
    }

    /// `None`: there is no such file.
    fn load<T: DeserializeOwned>(&self, name: &str) -> io::Result<Option<T>> {
        os::unless_missing(fs::read(self.folder.join(name)))?.map(|it| decode(&it)).transpose()
    }

    /// Its time of change is the watch's last heartbeat, which needs no free space.
    fn lock(&self) -> PathBuf {
        self.folder.join("lock")
    }

    fn events(&self) -> PathBuf {
        self.folder.join("events")
    }

    fn snapshots(&self) -> PathBuf {
        self.folder.join("snapshots")
    }
}

/// A later format is `Unsupported`, and damage is `InvalidData` or `UnexpectedEof`.
fn decode<T: DeserializeOwned>(bytes: &[u8]) -> io::Result<T> {
    match serde_json::from_slice::<Header>(bytes)?.format {
        FORMAT => Ok(serde_json::from_slice::<Versioned<T>>(bytes)?.content),
        other => Err(io::Error::new(
            io::ErrorKind::Unsupported,
            format!("it has format {other}, and this opsctl reads {FORMAT}"),
        )),
    }
}

fn encode(content: &impl Serialize) -> io::Result<Vec<u8>> {
    Ok(serde_json::to_vec(&Versioned { format: FORMAT, content })?)
}

/// The files with this ending, in the order of their names.
fn files_in(folder: &Path, ending: &str) -> io::Result<Vec<PathBuf>> {
    let entries = os::unless_missing(fs::read_dir(folder))?.into_iter().flatten();
    let mut files = entries.map(|it| Ok(it?.path())).collect::<io::Result<Vec<_>>>()?;
    files.retain(|path| path.extension().is_some_and(|it| it == ending));
    files.sort();
    Ok(files)
}

fn gap(from: Timestamp, until: Option<Timestamp>, why: &str) -> Event {
    let summary = match until {
        Some(until) => {
            format!("nothing was watching for {}{why}", text::span(duration::between(from, until)))
        }
        None => format!("nothing is watching{why}"),
    };
    Event { until, ..Event::new(from, EventKind::Gap, summary) }
}

impl Event {
    pub(crate) fn now(kind: EventKind, summary: impl Into<String>) -> Self {
        Self::new(Timestamp::now(), kind, summary)
    }
}
