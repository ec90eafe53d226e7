//! A task's output, read across its rotated files.

use std::collections::BTreeMap;
use std::fs::{self, File};
use std::io::{self, Read, Seek, SeekFrom};
use std::path::PathBuf;
use std::time::Duration;

use super::layout::Layout;
use crate::model::AllocId;
use crate::os::{self, Folder, unless_missing};

const CHUNK: u64 = 64 * 1024;
/// How often a log that is followed is checked for more.
pub(super) const POLL: Duration = Duration::from_millis(100);

/// The files `<stem>0`, `<stem>1` and so on. The oldest are deleted as new ones are begun.
///
/// The task can put a link in the place of any of them, or of a folder on the way. None is followed.
pub(super) struct Files {
    /// No task can write to this folder.
    root: PathBuf,
    /// Inside `root`.
    folder: PathBuf,
    stem: String,
}

impl Files {
    pub(super) fn of(layout: &Layout, id: &AllocId, task: &str, stream: &str) -> Self {
        Self { root: layout.allocs(), folder: layout.logs(id), stem: format!("{task}.{stream}.") }
    }

    /// Their lengths, by number. A task that has not started has none.
    pub(super) fn list(&self) -> io::Result<BTreeMap<u64, u64>> {
        let Some(folder) = self.open_folder()? else { return Ok(BTreeMap::new()) };
        let entries = unless_missing(fs::read_dir(folder.path()))?.into_iter().flatten();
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
        let Some(folder) = self.open_folder()? else { return Ok(None) };
        let name = self.name(number);
        let file = folder.file(name.as_ref()).and_then(|file| match file.metadata()?.is_file() {
            true => Ok(file),
            false => Err(io::Error::other("it is not a plain file")),
        });
        unless_missing(file)
            .map_err(|error| io::Error::new(error.kind(), format!("{name}: {error}")))
    }

    fn open_folder(&self) -> io::Result<Option<Folder>> {
        let inside = self.folder.strip_prefix(&self.root).map_err(io::Error::other)?;
        let (above, last) = os::steps_inside(inside)?;
        let enter = |root| {
            above.into_iter().chain([last]).try_fold(root, |it: Folder, step| it.child(step))
        };
        unless_missing(Folder::open(&self.root).and_then(enter)).map_err(|error| {
            match error.kind() {
                io::ErrorKind::NotADirectory => {
                    io::Error::other("a link or a file has taken its folder's place")
                }
                _ => error,
            }
        })
    }

    fn name(&self, number: u64) -> String {
        format!("{}{number}", self.stem)
    }

    fn path(&self, number: u64) -> PathBuf {
        self.folder.join(self.name(number))
    }
}

/// A distance in bytes from the start or the end of the retained log.
#[derive(Clone, Copy)]
pub(super) enum Origin {
    Start(u64),
    End(u64),
}

/// A file's number, and an offset in it.
type Position = (u64, u64);

pub(super) struct Reader {
    files: Files,
    at: Position,
    /// Held open, so that it can be read to its end even if it is deleted.
    file: Option<File>,
    /// Without a fixed end, a task that writes faster than we send would make the answer endless.
    end: Option<Position>,
}

impl Reader {
    pub(super) fn open(files: Files, origin: Origin, follow: bool) -> io::Result<Self> {
        let lengths = files.list()?;
        let end = lengths.last_key_value().map_or((0, 0), |(&number, &length)| (number, length));
        let mut skip = match origin {
            Origin::Start(offset) => offset,
            Origin::End(offset) => lengths.values().sum::<u64>().saturating_sub(offset),
        };
        let start = lengths.iter().find_map(|(&number, &length)| {
            let inside = (skip < length).then_some((number, skip));
            skip = skip.saturating_sub(length);
            inside
        });
        let at = start.unwrap_or(end);
        // Once the API has begun its answer, it can no longer say why a file cannot be read.
        lengths.range(at.0..).try_for_each(|(&number, _)| files.open(number).map(drop))?;
        Ok(Self { files, at, file: None, end: (!follow).then_some(end) })
    }

    /// The name of the file that was read last, and the offset that has been reached in it.
    pub(super) fn position(&self) -> (String, u64) {
        (self.files.name(self.at.0), self.at.1)
    }

    /// Empty if there is nothing more for now.
    pub(super) fn read(&mut self) -> io::Result<Vec<u8>> {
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
        let root = folder.path().parent().unwrap().to_owned();
        let files = Files { root, folder: folder.path().to_owned(), stem: "t.stdout.".to_owned() };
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
