//! A task's output, read across its rotated files.

use std::collections::BTreeMap;
use std::fs::{self, File};
use std::io::{self, Read, Seek, SeekFrom};
use std::path::PathBuf;
use std::time::{Duration, Instant};

use axum::body::Body;
use axum::extract::{Path, Query};
use axum::http::header;
use axum::response::IntoResponse;
use base64::Engine;
use base64::engine::general_purpose::STANDARD as BASE64;
use serde::Deserialize;
use serde_json::json;

use super::reply::{Agent, Answer, Failure};
use crate::agent::handle::Handle;
use crate::model::AllocId;
use crate::os::{self, unless_missing};

const CHUNK: u64 = 64 * 1024;
const POLL: Duration = Duration::from_millis(100);
const HEARTBEAT: Duration = Duration::from_secs(5);

#[derive(Default, Deserialize)]
#[serde(default)]
pub(super) struct Wanted {
    task: String,
    r#type: String,
    origin: String,
    offset: u64,
    follow: bool,
    plain: bool,
}

pub(super) async fn read(
    agent: Agent,
    Path(id): Path<AllocId>,
    Query(wanted): Query<Wanted>,
) -> Answer {
    let state = agent.view();
    let allocation = state.allocations.get(&id).ok_or_else(|| Failure::not_found("alloc"))?;
    let task = state.group_of(allocation).and_then(|group| group.task(&wanted.task));
    let task = task.ok_or_else(|| Failure::bad_request("the allocation has no such task"))?;
    if task.logs.disabled {
        return Err(Failure::bad_request("the task's logs are disabled"));
    }
    if !["stdout", "stderr"].contains(&wanted.r#type.as_str()) {
        return Err(Failure::bad_request("type is stdout or stderr"));
    }
    let origin = match wanted.origin.as_str() {
        "" | "start" => Origin::Start(wanted.offset),
        "end" => Origin::End(wanted.offset),
        _ => return Err(Failure::bad_request("origin is start or end")),
    };
    let folder = agent.setup.layout.logs(&id);
    let files = Files { folder, stem: format!("{}.{}.", task.name, wanted.r#type) };
    let reader = os::blocking_io(move || Reader::open(files, origin, wanted.follow)).await;
    let reader =
        reader.map_err(|error| Failure::internal(format!("cannot read the log: {error}")))?;
    let feed = Feed { agent: agent.0, id, follow: wanted.follow, plain: wanted.plain, reader };
    let body = Body::from_stream(futures_util::stream::try_unfold(feed, Feed::next));
    let kind = if wanted.plain { "text/plain" } else { "application/json" };
    Ok(([(header::CONTENT_TYPE, kind)], body).into_response())
}

struct Feed {
    agent: Handle,
    id: AllocId,
    follow: bool,
    plain: bool,
    reader: Reader,
}

impl Feed {
    async fn next(mut self) -> io::Result<Option<(Vec<u8>, Self)>> {
        let start = Instant::now();
        loop {
            // Checked before reading, so that the task's last output is not missed.
            let may_grow =
                self.agent.view().allocations.get(&self.id).is_some_and(|it| !it.is_gone());
            let mut reader = self.reader;
            let chunk;
            (chunk, self.reader) = os::blocking_io(move || Ok((reader.read()?, reader))).await?;
            if !chunk.is_empty() {
                return Ok(Some((if self.plain { chunk } else { self.frame(&chunk) }, self)));
            } else if !(self.follow && may_grow) {
                return Ok(None);
            } else if !self.plain && start.elapsed() >= HEARTBEAT {
                return Ok(Some((b"{}\n".to_vec(), self)));
            }
            tokio::time::sleep(POLL).await;
        }
    }

    fn frame(&self, chunk: &[u8]) -> Vec<u8> {
        let Reader { files, at: (number, offset), .. } = &self.reader;
        let file = format!("alloc/logs/{}{number}", files.stem);
        format!("{}\n", json!({"File": file, "Offset": offset, "Data": BASE64.encode(chunk)}))
            .into()
    }
}

/// The files `<stem>0`, `<stem>1` and so on. The oldest are deleted as new ones are begun.
struct Files {
    folder: PathBuf,
    stem: String,
}

impl Files {
    /// Their lengths, by number. A task that has not started has none.
    fn list(&self) -> io::Result<BTreeMap<u64, u64>> {
        let entries = unless_missing(fs::read_dir(&self.folder))?.into_iter().flatten();
        let number = |entry: &fs::DirEntry| {
            entry.file_name().to_str()?.strip_prefix(&self.stem)?.parse().ok()
        };
        let mut lengths = BTreeMap::new();
        for entry in entries {
            let entry = entry?;
            let file = unless_missing(entry.metadata())?.filter(fs::Metadata::is_file);
            lengths.extend(number(&entry).zip(file.map(|file| file.len())));
        }
        Ok(lengths)
    }

    fn open(&self, number: u64) -> io::Result<Option<File>> {
        unless_missing(os::open_without_waiting(&self.path(number)))
    }

    fn path(&self, number: u64) -> PathBuf {
        self.folder.join(format!("{}{number}", self.stem))
    }
}

/// A distance in bytes from the start or the end of the retained log.
#[derive(Clone, Copy)]
enum Origin {
    Start(u64),
    End(u64),
}

/// A file's number, and an offset in it.
type Position = (u64, u64);

struct Reader {
    files: Files,
    at: Position,
    /// Held open, so that it can be read to its end even if it is deleted.
    file: Option<File>,
    /// Without a fixed end, a task that writes faster than we send would make the answer endless.
    end: Option<Position>,
}

impl Reader {
    fn open(files: Files, origin: Origin, follow: bool) -> io::Result<Self> {
        let lengths = files.list()?;
        let end = lengths.last_key_value().map_or((0, 0), |(&number, &length)| (number, length));
        let mut skip = match origin {
            Origin::Start(offset) => offset,
            Origin::End(offset) => lengths.values().sum::<u64>().saturating_sub(offset),
        };
        let start = lengths.into_iter().find_map(|(number, length)| {
            let inside = (skip < length).then_some((number, skip));
            skip = skip.saturating_sub(length);
            inside
        });
        Ok(Self { files, at: start.unwrap_or(end), file: None, end: (!follow).then_some(end) })
    }

    /// Empty if there is nothing more for now.
    fn read(&mut self) -> io::Result<Vec<u8>> {
        while self.end.is_none_or(|end| self.at < end) {
            let chunk = self.read_here()?;
            if !chunk.is_empty() {
                return Ok(chunk);
            }
            let Some(next) = self.next_number()? else { break };
            // This file may have grown just before the next was begun.
            let last = self.read_here()?;
            if !last.is_empty() {
                return Ok(last);
            }
            (self.at, self.file) = ((next, 0), None);
        }
        Ok(Vec::new())
    }

    /// The log that follows this one. One that was deleted or emptied begins again under its number.
    fn next_number(&self) -> io::Result<Option<u64>> {
        let ((current, offset), lengths) = (self.at, self.files.list()?);
        let is_new = |&length: &u64| {
            let is_replaced = |file| !os::is_at(file, &self.files.path(current));
            length < offset || self.file.as_ref().is_some_and(is_replaced)
        };
        let again = lengths.get(&current).filter(|length| is_new(length)).map(|_| current);
        Ok(again.or_else(|| lengths.into_keys().find(|&number| number > current)))
    }

    fn read_here(&mut self) -> io::Result<Vec<u8>> {
        let (number, offset) = self.at;
        if self.file.is_none() && self.files.list()?.contains_key(&number) {
            self.file = self.files.open(number)?;
        }
        let mut chunk = Vec::new();
        if let Some(file) = &mut self.file {
            let left = self.end.filter(|end| end.0 == number).map_or(CHUNK, |end| end.1 - offset);
            file.seek(SeekFrom::Start(offset))?;
            self.at.1 += file.take(left.min(CHUNK)).read_to_end(&mut chunk)? as u64;
        }
        Ok(chunk)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn folder_with(files: &[(&str, &str)]) -> tempfile::TempDir {
        let folder = tempfile::tempdir().unwrap();
        files.iter().for_each(|(name, text)| fs::write(folder.path().join(name), text).unwrap());
        folder
    }

    fn reader(folder: &tempfile::TempDir, origin: Origin, follow: bool) -> Reader {
        let files = Files { folder: folder.path().to_owned(), stem: "t.stdout.".to_owned() };
        Reader::open(files, origin, follow).unwrap()
    }

    fn rest(reader: &mut Reader) -> String {
        let chunks =
            std::iter::from_fn(|| Some(reader.read().unwrap()).filter(|it| !it.is_empty()));
        String::from_utf8(chunks.flatten().collect()).unwrap()
    }

    #[test]
    fn an_offset_counts_across_the_files_in_the_order_of_their_numbers() {
        let folder =
            folder_with(&[("t.stdout.9", "abc"), ("t.stdout.10", "de"), ("t.stderr.9", "x")]);
        for (origin, expected) in [
            (Origin::Start(0), "abcde"),
            (Origin::Start(4), "e"),
            (Origin::Start(u64::MAX), ""),
            (Origin::End(0), ""),
            (Origin::End(3), "cde"),
            (Origin::End(u64::MAX), "abcde"),
        ] {
            assert_eq!(rest(&mut reader(&folder, origin, false)), expected);
        }
    }

    #[test]
    fn only_a_follower_sees_later_output_and_it_loses_none_to_rotation() {
        let folder = folder_with(&[("t.stdout.0", "a")]);
        let mut once = reader(&folder, Origin::Start(0), false);
        let mut follower = reader(&folder, Origin::Start(0), true);
        assert_eq!(rest(&mut follower), "a");
        fs::write(folder.path().join("t.stdout.0"), "ab").unwrap();
        fs::write(folder.path().join("t.stdout.1"), "c").unwrap();
        assert_eq!(rest(&mut once), "a");
        fs::remove_file(folder.path().join("t.stdout.0")).unwrap();
        assert_eq!(rest(&mut follower), "bc");
        fs::rename(folder.path().join("t.stdout.1"), folder.path().join("moved")).unwrap();
        fs::write(folder.path().join("t.stdout.1"), "anew").unwrap();
        assert_eq!(rest(&mut follower), "anew");
    }
}
