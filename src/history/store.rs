//! Writing the history, and keeping it within its limits.

use std::collections::VecDeque;
use std::fs::{self, File};
use std::io::{self, Write};
use std::path::{Path, PathBuf};
use std::time::{Duration, SystemTime};

use jiff::Timestamp;
use serde::Serialize;
use serde::de::DeserializeOwned;

use super::{Deaths, History, Watcher, encode, files_in, gap};
use crate::model::text::count;
use crate::model::{Death, Event, EventKind};
use crate::os::{self, Access, Readers};

/// How many events wait in memory while the disk is full.
const QUEUE_LIMIT: usize = 2000;
/// Events are removed file by file, so a file is small beside the limits.
const FILES: u32 = 16;

#[derive(Clone, Copy, Debug)]
pub struct Retention {
    pub age: Duration,
    /// Half of it is for events, and half for snapshots.
    pub bytes: u64,
}

pub(crate) struct Store {
    history: History,
    retention: Retention,
    lock: File,
    /// The file of events that is being written, and when it was begun.
    current: Option<(File, SystemTime)>,
    queue: VecDeque<Event>,
    /// The time of the first event that the queue had no room for, and how many there were.
    dropped: Option<(Timestamp, usize)>,
    watcher: Watcher,
    /// Whether `watcher.json` has been written.
    is_announced: bool,
}

impl Store {
    /// Creates the folder if need be, and makes it this process's. `ResourceBusy`: it is another's.
    pub(crate) fn claim(
        history: History,
        retention: Retention,
        audit_log: &Path,
    ) -> io::Result<Self> {
        if has_others_files(&history)? {
            return Err(io::Error::other("it is not empty, and is not a history"));
        }
        let heartbeat = history.last_heartbeat()?;
        let lock = lock(&history)?;
        let audit_log = std::path::absolute(audit_log)?;
        let watcher = Watcher { process: os::own_identity()?, audit_log };
        let queue = heartbeat.map(|it| gap(it, Some(Timestamp::now()), "")).into_iter().collect();
        Ok(Self {
            history,
            retention,
            lock,
            current: None,
            queue,
            dropped: None,
            watcher,
            is_announced: false,
        })
    }

    /// It is on disk after the next [`Self::flush`] that succeeds.
    pub(crate) fn push(&mut self, event: Event) {
        match self.queue.len() {
            QUEUE_LIMIT.. => self.dropped.get_or_insert((event.time, 0)).1 += 1,
            _ => self.queue.push_back(event),
        }
    }

    /// For a watch that has not run since `from`.
    pub(crate) fn push_gap(&mut self, from: Timestamp) {
        self.push(gap(from, Some(Timestamp::now()), ": the watch was frozen"));
    }

    /// The heartbeat follows only if all is written, so that whatever is lost shows as a gap.
    pub(crate) fn flush(&mut self) -> io::Result<()> {
        // A person who needs space may remove the folder, and open files would then hide that.
        if !os::is_at(&self.lock, &self.history.lock()) {
            (self.lock, self.current, self.is_announced) = (lock(&self.history)?, None, false);
        }
        if !self.is_announced {
            self.save("watcher.json", &self.watcher)?;
            self.is_announced = true;
        }
        if !self.queue.is_empty() {
            self.write_queue()?;
        }
        os::touch(&self.lock)
    }

    fn write_queue(&mut self) -> io::Result<()> {
        while let Some(event) = self.queue.front() {
            // The line break comes first, so that a line that was cut short cannot swallow the next.
            let line = [b"\n", &encode(event)?[..]].concat();
            self.file()?.write_all(&line)?;
            self.queue.pop_front();
            if let Some((time, number)) = self.dropped.take() {
                let summary = format!("{} could not be recorded", count(number, "event"));
                let until = Some(Timestamp::now());
                self.queue.push_back(Event { until, ..Event::new(time, EventKind::Gap, summary) });
            }
        }
        self.current.as_ref().map_or(Ok(()), |(file, _)| file.sync_data())
    }

    fn file(&mut self) -> io::Result<&File> {
        let Retention { age, bytes } = self.retention;
        let is_full = |(file, begun): &mut (File, SystemTime)| {
            file.metadata().is_ok_and(|it| it.len() > bytes / 2 / u64::from(FILES))
                || begun.elapsed().is_ok_and(|it| it > age / FILES)
        };
        if let Some((full, _)) = self.current.take_if(is_full) {
            full.sync_data()?;
            self.prune()?;
        }
        let current = self.current.take().map_or_else(|| self.begin_file(), Ok)?;
        Ok(&self.current.insert(current).0)
    }

    /// Files are numbered, because the clock can be set back.
    fn begin_file(&self) -> io::Result<(File, SystemTime)> {
        let folder = self.history.events();
        let number = |path: &PathBuf| path.file_stem()?.to_str()?.parse::<u64>().ok();
        let last = files_in(&folder, "jsonl")?.iter().filter_map(number).max().unwrap_or(0);
        let file = os::open_own_log(&folder.join(format!("{:010}.jsonl", last.saturating_add(1))))?;
        os::sync_folder(&folder)?;
        os::sync_folder(&self.history.folder)?;
        Ok((file, SystemTime::now()))
    }

    /// Removes the oldest events and snapshots that are beyond the limits.
    pub(crate) fn prune(&mut self) -> io::Result<()> {
        let Retention { age, bytes } = self.retention;
        self.current.take_if(|(_, begun)| begun.elapsed().is_ok_and(|it| it > age / FILES));
        let room_for_next = bytes / 2 / u64::from(FILES);
        keep_newest(&self.history.events(), "jsonl", age, bytes / 2 - room_for_next)?;
        keep_newest(&self.history.snapshots(), "json", age, bytes / 2)?;
        // A watch that is killed can leave the draft of a file.
        let folders = [self.history.folder.clone(), self.history.snapshots()];
        for entry in folders.iter().flat_map(fs::read_dir).flatten() {
            let entry = entry?;
            if entry.file_name().to_string_lossy().starts_with(".opsctl-") {
                fs::remove_file(entry.path())?;
            }
        }
        Ok(())
    }

    /// Returns the file's name.
    pub(crate) fn add_snapshot(
        &mut self,
        time: Timestamp,
        about: &str,
        json: &[u8],
    ) -> io::Result<String> {
        let (folder, Retention { age, bytes }) = (self.history.snapshots(), self.retention);
        let room = (bytes / 2).checked_sub(json.len() as u64);
        keep_newest(&folder, "json", age, room.ok_or(io::ErrorKind::FileTooLarge)?)?;
        os::create_folder(&folder, Access::Private, None)?;
        let name = format!("{}-{about}.json", time.strftime("%Y%m%dT%H%M%SZ"));
        os::replace_file(&folder.join(&name), json, Readers::Owner).map(|()| name)
    }

    pub(crate) fn save_deaths(&self, deaths: &[Death]) -> io::Result<()> {
        self.save("deaths.json", &Deaths { deaths: deaths.to_vec() })
    }

    pub(crate) fn save_state(&self, state: &impl Serialize) -> io::Result<()> {
        self.save("state.json", state)
    }

    pub(crate) fn load_state<T: DeserializeOwned>(&self) -> io::Result<Option<T>> {
        self.history.load("state.json")
    }

    fn save(&self, name: &str, content: &impl Serialize) -> io::Result<()> {
        os::replace_file(&self.history.folder.join(name), &encode(content)?, Readers::Owner)
    }
}

/// They could be replaced or pruned.
fn has_others_files(history: &History) -> io::Result<bool> {
    let entries = os::unless_missing(fs::read_dir(&history.folder))?.into_iter().flatten();
    let names = entries.map(|it| Ok(it?.file_name())).collect::<io::Result<Vec<_>>>()?;
    let has = |wanted| names.iter().any(|name| name == wanted);
    // A watch that began on a full disk has left only its lock.
    let is_history = has("watcher.json") || (has("lock") && !has("state.json"));
    Ok(!is_history && names.iter().any(|name| name != "lost+found"))
}

fn lock(history: &History) -> io::Result<File> {
    let lock = os::open_own_log(&history.lock())?;
    if !os::is_own_folder(&history.folder)? {
        return Err(io::Error::other("it belongs to another user, or anyone can write to it"));
    }
    let busy = || io::Error::new(io::ErrorKind::ResourceBusy, "another watch is using it");
    os::try_lock(&lock)?.then_some(lock).ok_or_else(busy)
}

fn keep_newest(folder: &Path, ending: &str, age: Duration, bytes: u64) -> io::Result<()> {
    /// Even a short file takes this much of a disk.
    const BLOCK: u64 = 4096;
    let mut total = 0;
    for path in files_in(folder, ending)?.into_iter().rev() {
        let file = path.symlink_metadata()?;
        total += file.len().next_multiple_of(BLOCK).max(BLOCK);
        if total > bytes || file.modified()?.elapsed().is_ok_and(|it| it > age) {
            fs::remove_file(path)?;
        }
    }
    Ok(())
}
