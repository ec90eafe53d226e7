//! The agent's state on disk. It is a journal, so one sync saves a batch of changes atomically.
//!
//! The header says how much of the file is known to be synced. Bad data before that point is
//! damage. Bad data after it is a write that a power cut interrupted, and was never acknowledged.
//! See `docs/state-format.md`.

use std::collections::BTreeMap;
use std::fs::{self, File};
use std::io::{self, Seek, SeekFrom, Write};
use std::path::{Path, PathBuf};
use std::sync::Arc;

use serde::{Deserialize, Serialize};
use serde_json::Value;
use sha2::{Digest, Sha256};

use super::state::{Allocation, JobKey, JobState, Node, Revision, State};
use crate::executor::crash_point;
use crate::model::AllocId;
use crate::os;

/// Rewrites one change of a format as a change of the next format.
type Migration = fn(&mut Value);

/// The first entry leads from format 1 to format 2, and so on. Adding one raises [`FORMAT`].
const MIGRATIONS: &[Migration] = &[];
const FORMAT: u32 = MIGRATIONS.len() as u32 + 1;
/// The header is padded to this, so that it can be overwritten in place.
const HEADER_BYTES: usize = 64;
/// The journal is compacted when it reaches twice its last compacted size, plus this much.
const SLACK_BYTES: u64 = 1 << 20;

/// Disk space is set aside behind the journal: this much, and more for each unfinished task.
const RESERVE_BYTES: u64 = 256 << 10;
/// Enough to save a task, with all its events, four times.
const RESERVE_BYTES_PER_TASK: u64 = 12 << 10;

/// Whether a save may use up the space that is set aside for stopping tasks on a full disk.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Reserve {
    Keep,
    Use,
}

/// Stored format: the first line of `state.jsonl`.
#[derive(Serialize, Deserialize)]
struct Header {
    format: u32,
    #[serde(default)]
    synced: u64,
}

/// Records that replace those with the same key, and keys to remove.
///
/// Stored format: each later line of `state.jsonl`.
#[derive(Default, Serialize, Deserialize)]
#[serde(default)]
struct Change {
    index: u64,
    #[serde(skip_serializing_if = "Option::is_none")]
    node: Option<Node>,
    revisions: Vec<Revision>,
    jobs: Vec<JobState>,
    allocations: Vec<Allocation>,
    drop_revisions: Vec<u64>,
    drop_jobs: Vec<JobKey>,
    drop_allocations: Vec<AllocId>,
}

impl Change {
    fn between(old: &State, new: &State) -> Self {
        fn compare<K: Ord + Clone, V: Clone>(
            old: &BTreeMap<K, Arc<V>>,
            new: &BTreeMap<K, Arc<V>>,
        ) -> (Vec<V>, Vec<K>) {
            let put =
                new.iter().filter(|(key, it)| old.get(key).is_none_or(|was| !Arc::ptr_eq(was, it)));
            let dropped = old.keys().filter(|key| !new.contains_key(key));
            (put.map(|(_, record)| V::clone(record)).collect(), dropped.cloned().collect())
        }
        let mut change = Self { index: new.index, ..Self::default() };
        change.node = (old.node != new.node).then(|| new.node.clone());
        (change.revisions, change.drop_revisions) = compare(&old.revisions, &new.revisions);
        (change.jobs, change.drop_jobs) = compare(&old.jobs, &new.jobs);
        (change.allocations, change.drop_allocations) = compare(&old.allocations, &new.allocations);
        change
    }

    fn apply(self, state: &mut State) {
        state.index = self.index;
        state.node = self.node.unwrap_or_else(|| state.node.clone());
        self.drop_revisions.iter().for_each(|key| _ = state.revisions.remove(key));
        self.drop_jobs.iter().for_each(|key| _ = state.jobs.remove(key));
        self.drop_allocations.iter().for_each(|key| _ = state.allocations.remove(key));
        state.revisions.extend(self.revisions.into_iter().map(|it| (it.index, it.into())));
        state.jobs.extend(self.jobs.into_iter().map(|it| (it.key.clone(), it.into())));
        state.allocations.extend(self.allocations.into_iter().map(|it| (it.id.clone(), it.into())));
    }

    fn parse(json: &[u8], migrations: &[Migration]) -> serde_json::Result<Self> {
        if migrations.is_empty() {
            return serde_json::from_slice(json);
        }
        let mut change = serde_json::from_slice(json)?;
        migrations.iter().for_each(|migrate| migrate(&mut change));
        serde_json::from_value(change)
    }

    /// `["<checksum>",<change>]`
    fn line(&self) -> io::Result<Vec<u8>> {
        let json = serde_json::to_vec(self)?;
        Ok([checksum_prefix(&json).as_bytes(), &json, b"]\n"].concat())
    }
}

fn checksum_prefix(json: &[u8]) -> String {
    format!("[\"{}\",", hex::encode(&Sha256::digest(json)[..8]))
}

/// The JSON of the change in a line, if the line is complete and its checksum matches.
fn verified_json(line: &[u8]) -> Option<&[u8]> {
    let (found, json) = line.strip_suffix(b"]\n")?.split_at_checked(20)?;
    (found == checksum_prefix(json).as_bytes()).then_some(json)
}

fn header(synced: u64) -> io::Result<Vec<u8>> {
    let json = serde_json::to_string(&Header { format: FORMAT, synced })?;
    Ok(format!("{json:0$}\n", HEADER_BYTES - 1).into_bytes())
}

#[derive(Debug)]
pub(super) enum LoadError {
    Missing,
    Damaged(String),
    Newer(u32),
    Io(io::Error),
}

/// What a state file holds.
struct Journal {
    state: State,
    /// Up to the end of its last whole line.
    length: u64,
    rewrite_at: u64,
    /// There are more bytes after `length`.
    is_torn: bool,
    /// It has today's format.
    is_current: bool,
}

impl Journal {
    fn read(path: &Path, migrations: &[Migration]) -> Result<Self, LoadError> {
        let damaged = LoadError::Damaged;
        if path.metadata().is_ok_and(|it| !it.is_file()) {
            return Err(damaged("it is not a plain file".to_owned()));
        }
        let bytes = fs::read(path).map_err(|error| match error.kind() {
            io::ErrorKind::NotFound => LoadError::Missing,
            _ => LoadError::Io(error),
        })?;
        let mut lines = bytes.split_inclusive(|&byte| byte == b'\n');
        let first = lines.next().unwrap_or_default();
        let (migrations, synced) = match serde_json::from_slice(first) {
            Ok(Header { format, .. }) if format as usize > migrations.len() + 1 => {
                return Err(LoadError::Newer(format));
            }
            Ok(Header { format: format @ 1.., synced }) if first.len() == HEADER_BYTES => {
                (&migrations[format as usize - 1..], synced)
            }
            _ => return Err(damaged("it has no header".to_owned())),
        };
        let (mut state, mut length, mut rewrite_at) = (State::default(), HEADER_BYTES as u64, None);
        for (line, json) in lines.map_while(|line| Some((line, verified_json(line)?))) {
            Change::parse(json, migrations)
                .map_err(|error| damaged(format!("at byte {length}: {error}")))?
                .apply(&mut state);
            length += line.len() as u64;
            rewrite_at.get_or_insert(2 * length + SLACK_BYTES);
        }
        let Some(rewrite_at) = rewrite_at.filter(|_| length >= synced) else {
            return Err(damaged(format!("only {length} of its {synced} bytes can be read")));
        };
        if !state.is_whole() {
            return Err(damaged("it refers to records that are missing".to_owned()));
        }
        let (is_torn, is_current) = (length < bytes.len() as u64, migrations.is_empty());
        Ok(Self { state, length, rewrite_at, is_torn, is_current })
    }
}

/// The saved state. Unlike [`Store::load`], it leaves the file as it is.
pub(super) fn read(path: &Path) -> Result<State, LoadError> {
    Journal::read(path, MIGRATIONS).map(|journal| journal.state)
}

pub(super) struct Store {
    path: PathBuf,
    /// `None`: the next save writes the whole file.
    file: Option<File>,
    length: u64,
    rewrite_at: u64,
    /// The file has disk space up to here.
    reserved: u64,
    saved: Arc<State>,
}

impl Store {
    /// A store that replaces whatever is at `path` when it first saves.
    pub(super) fn new(path: &Path) -> Self {
        Self {
            path: path.to_owned(),
            file: None,
            length: 0,
            rewrite_at: 0,
            reserved: 0,
            saved: Arc::default(),
        }
    }

    pub(super) fn load(path: &Path) -> Result<(Self, State), LoadError> {
        Self::load_with(path, MIGRATIONS)
    }

    fn load_with(path: &Path, migrations: &[Migration]) -> Result<(Self, State), LoadError> {
        let Journal { state, length, rewrite_at, is_torn, is_current } =
            Journal::read(path, migrations)?;
        // The previous agent may have died before it synced its last change. Sync before acting on
        // it.
        let file = File::options().write(true).open(path).map_err(LoadError::Io)?;
        // Cutting the file also frees its reserve, so that is done only if needed.
        let cut = if is_torn { file.set_len(length) } else { Ok(()) };
        let reserved = cut.and_then(|()| file.sync_data()).and_then(|()| os::reserved(&file));
        let reserved = reserved.map_err(LoadError::Io)?.max(length);
        // A file of an older format is never appended to: the next save replaces it.
        let (file, saved) = (is_current.then_some(file), Arc::new(state.clone()));
        Ok((Self { path: path.to_owned(), file, length, rewrite_at, reserved, saved }, state))
    }

    /// Whether there is nothing to do: the file is whole, holds this state and has its reserve.
    pub(super) fn has_saved(&self, state: &State) -> bool {
        self.saved.index == state.index
            && self.reserved >= self.length + reserve_for(state)
            && self.is_intact()
    }

    fn is_intact(&self) -> bool {
        self.file.as_ref().is_some_and(|file| {
            os::is_at(file, &self.path) && file.metadata().is_ok_and(|it| it.len() == self.length)
        })
    }

    /// When this returns `Ok`, the state survives a power cut.
    pub(super) fn save(&mut self, state: Arc<State>, reserve: Reserve) -> io::Result<()> {
        crash_point("agent-saving");
        if !self.is_intact() {
            self.file = None;
        }
        let extra = if reserve == Reserve::Keep { reserve_for(&state) } else { 0 };
        if self.file.is_none() {
            self.rewrite(&state, extra)?;
        // If the disk has no room to compact the journal, it may still have room for one more line.
        } else if self.length < self.rewrite_at
            || self.rewrite(&state, reserve_for(&state)).is_err()
        {
            self.append(&state, extra)?;
        }
        self.saved = state;
        crash_point("agent-saved");
        Ok(())
    }

    fn append(&mut self, state: &State, extra: u64) -> io::Result<()> {
        let file = self.file.as_mut().ok_or(io::ErrorKind::NotFound)?;
        let is_new = self.saved.index != state.index;
        let line = if is_new { Change::between(&self.saved, state).line()? } else { Vec::new() };
        let end = self.length + line.len() as u64;
        if extra > 0 && self.reserved < end + extra {
            os::reserve(file, self.reserved..end + extra)?;
            self.reserved = end + extra;
        }
        if is_new && let Err(error) = append(file, self.length, &line) {
            let _ = file.set_len(self.length);
            self.reserved = self.length;
            return Err(error);
        }
        self.length = end;
        Ok(())
    }

    fn rewrite(&mut self, state: &State, extra: u64) -> io::Result<()> {
        let line = Change::between(&State::default(), state).line()?;
        let length = (HEADER_BYTES + line.len()) as u64;
        let draft = self.path.with_extension("new");
        let mut file = os::create_file(&draft, File::options().write(true).truncate(true), None)?;
        let bytes = [header(length)?, line].concat();
        let written =
            file.write_all(&bytes).and_then(|()| os::reserve(&file, length..length + extra));
        let written = written.and_then(|()| file.sync_all());
        written.inspect_err(|_| _ = fs::remove_file(&draft))?;
        crash_point("agent-rewriting");
        // Neither file may be appended to until the rename has been synced.
        let was_open = self.file.take().is_some();
        os::rename_over(&draft, &self.path).inspect_err(|_| {
            // On Windows, another program that has the file open blocks a rename, but not an
            // append.
            self.file =
                was_open.then(|| File::options().write(true).open(&self.path).ok()).flatten();
            let _ = fs::remove_file(&draft);
        })?;
        self.path.parent().map_or(Ok(()), os::sync_folder)?;
        // Wine loses track of an open file that is renamed, so it would not seem intact.
        let file = File::options().write(true).open(&self.path).unwrap_or(file);
        (self.file, self.length, self.rewrite_at) = (Some(file), length, 2 * length + SLACK_BYTES);
        self.reserved = length + extra;
        Ok(())
    }
}

fn reserve_for(state: &State) -> u64 {
    let unfinished = state.allocations.values().filter(|allocation| !allocation.is_gone());
    RESERVE_BYTES + unfinished.map(|it| it.tasks.len() as u64).sum::<u64>() * RESERVE_BYTES_PER_TASK
}

fn append(file: &mut File, at: u64, line: &[u8]) -> io::Result<()> {
    file.seek(SeekFrom::Start(at))?;
    file.write_all(line)?;
    crash_point("agent-appended");
    file.sync_data()?;
    // The next sync saves the header. Until then the old, lower length is on disk, which is safe.
    let header = header(at + line.len() as u64)?;
    let _ = file.rewind().and_then(|()| file.write_all(&header));
    Ok(())
}

#[cfg(test)]
mod tests {
    use super::*;

    /// A file that has had three saves, with the indexes 1 to 3.
    fn saved() -> (tempfile::TempDir, PathBuf, Vec<u8>) {
        let folder = tempfile::tempdir().unwrap();
        let path = folder.path().join("state");
        let mut store = Store::new(&path);
        for index in 1..=3 {
            store.save(State { index, ..State::default() }.into(), Reserve::Keep).unwrap();
        }
        let bytes = fs::read(&path).unwrap();
        (folder, path, bytes)
    }

    #[test]
    fn a_torn_end_is_dropped_and_written_over() {
        let (_folder, path, bytes) = saved();
        fs::write(&path, [&bytes[..], b"[\"0123\0\0\0\n\0"].concat()).unwrap();
        let (mut store, state) = Store::load(&path).unwrap();
        assert_eq!(state.index, 3);
        store.save(State { index: 4, ..state }.into(), Reserve::Keep).unwrap();
        assert_eq!(Store::load(&path).unwrap().1.index, 4);
    }

    #[test]
    fn a_change_is_appended_and_the_reserve_does_not_show_in_the_length() {
        let (_folder, _, bytes) = saved();
        assert_eq!((bytes.split(|&byte| byte == b'\n').count(), bytes.last()), (5, Some(&b'\n')));
    }

    #[test]
    fn every_truncation_and_every_zeroed_byte_is_damage() {
        let (_folder, path, bytes) = saved();
        for at in 0..bytes.len() {
            let mut zeroed = bytes.clone();
            zeroed[at] = 0;
            for damaged in [&bytes[..at], &zeroed] {
                fs::write(&path, damaged).unwrap();
                assert!(matches!(Store::load(&path), Err(LoadError::Damaged(_))), "at {at}");
            }
        }
    }

    #[test]
    fn a_later_format_is_not_mistaken_for_damage() {
        let (_folder, path, _) = saved();
        fs::write(&path, "{\"format\":2}\nanything").unwrap();
        assert!(matches!(Store::load(&path), Err(LoadError::Newer(2))));
    }

    #[test]
    fn an_older_format_is_migrated_in_order_and_then_replaced_whole() {
        let (_folder, path, bytes) = saved();
        let double: Migration = |it| it["index"] = (it["index"].as_u64().unwrap() * 2).into();
        let add_one: Migration = |it| it["index"] = (it["index"].as_u64().unwrap() + 1).into();
        let (mut store, state) = Store::load_with(&path, &[double, add_one]).unwrap();
        assert_eq!((state.index, fs::read(&path).unwrap()), (7, bytes));
        assert!(!store.has_saved(&state));
        store.save(state.into(), Reserve::Keep).unwrap();
        let text = fs::read_to_string(&path).unwrap();
        assert_eq!(text.lines().count(), 2);

        fs::write(&path, text.replace("\"format\":1", "\"format\":2")).unwrap();
        assert_eq!(Store::load_with(&path, &[double, add_one]).unwrap().1.index, 8);
    }

    #[test]
    fn the_journal_is_rewritten_when_it_grows_or_is_deleted() {
        let (_folder, path, _) = saved();
        let (mut store, mut state) = Store::load(&path).unwrap();
        for index in 4..40 {
            (state.index, state.node.id) = (index, format!("{index:>50000}").as_str().into());
            store.save(state.clone().into(), Reserve::Keep).unwrap();
        }
        assert!(fs::metadata(&path).unwrap().len() < SLACK_BYTES);
        fs::remove_file(&path).unwrap();
        store.save(state.clone().into(), Reserve::Keep).unwrap();
        assert_eq!(Store::load(&path).unwrap().1, state);
    }
}
