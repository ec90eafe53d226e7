//! Puts a downloaded file, or an archive's content, into a task's folder and nowhere else.

use std::cell::Cell;
use std::fs::File;
use std::io::{self, BufReader, Read, Seek};
use std::path::{Component, Path, PathBuf};
use std::sync::{Arc, Weak};

use flate2::read::MultiGzDecoder;

use crate::agent::instance::TaskFolder;
use crate::model::job::{ArtifactMode, Packing};
use crate::os;

/// For one download, and for all that it unpacks to.
pub(super) const LIMIT_BYTES: u64 = 4 << 30;
const MOST_ENTRIES: usize = 100_000;
/// The tar crate holds an entry's name and attributes in memory, however long they are.
const HEADER_BYTES: usize = 64 << 10;
/// A file that comes without permissions is often the task's command.
const USUAL_MODE: u32 = 0o755;

pub(super) struct Unpacker {
    folder: TaskFolder,
    /// Relative to the allocation's folder.
    destination: PathBuf,
    mode: ArtifactMode,
    is_wanted: Weak<()>,
    entries: usize,
    files: usize,
    bytes: u64,
}

enum Entry<'a> {
    File(&'a mut dyn Read, u32),
    Folder,
    /// A link or a device.
    Other,
}

impl Unpacker {
    /// It stops once `is_wanted` has been dropped.
    pub(super) fn new(
        folder: TaskFolder,
        destination: PathBuf,
        mode: ArtifactMode,
        is_wanted: &Arc<()>,
    ) -> Self {
        let is_wanted = Arc::downgrade(is_wanted);
        Self { folder, destination, mode, is_wanted, entries: 0, files: 0, bytes: 0 }
    }

    /// `name` is for a download that is a single file.
    pub(super) fn unpack(mut self, mut file: File, packing: Packing, name: &str) -> io::Result<()> {
        file.rewind()?;
        let (mut file, name) = (BufReader::new(file), Path::new(name));
        match packing {
            Packing::None => self.put(name, Entry::File(&mut file, USUAL_MODE)),
            Packing::Gzip => {
                self.put(name, Entry::File(&mut MultiGzDecoder::new(file), USUAL_MODE))
            }
            Packing::Tar => self.tar(file),
            Packing::TarGzip => self.tar(MultiGzDecoder::new(file)),
            Packing::Zip => self.zip(file),
        }?;
        (self.entries > 0).then_some(()).ok_or_else(|| io::Error::other("the archive is empty"))
    }

    fn tar(&mut self, archive: impl Read) -> io::Result<()> {
        let room = Cell::new(HEADER_BYTES);
        let mut archive = tar::Archive::new(LimitedReader(archive.take(2 * LIMIT_BYTES), &room));
        for entry in archive.entries()? {
            let mut entry = entry?;
            room.set(usize::MAX);
            let (path, kind) = (entry.path()?.into_owned(), entry.header().entry_type());
            let mode = entry.header().mode().unwrap_or(USUAL_MODE);
            match kind {
                _ if kind.is_pax_global_extensions() => Ok(()),
                _ if kind.is_dir() => self.put(&path, Entry::Folder),
                _ if kind.is_file() || kind.is_gnu_sparse() => {
                    self.put(&path, Entry::File(&mut entry, mode))
                }
                _ => self.put(&path, Entry::Other),
            }?;
            room.set(HEADER_BYTES);
        }
        Ok(())
    }

    fn zip(&mut self, archive: impl Read + Seek) -> io::Result<()> {
        let mut archive = zip::ZipArchive::new(archive)?;
        for index in 0..archive.len() {
            let mut entry = archive.by_index(index)?;
            let path = PathBuf::from(String::from_utf8_lossy(entry.name_raw()).replace('\\', "/"));
            let mode = entry.unix_mode().unwrap_or(USUAL_MODE);
            match (entry.is_dir(), entry.is_symlink()) {
                (true, _) => self.put(&path, Entry::Folder),
                (_, true) => self.put(&path, Entry::Other),
                _ => self.put(&path, Entry::File(&mut entry, mode)),
            }?;
        }
        Ok(())
    }

    fn put(&mut self, name: &Path, entry: Entry) -> io::Result<()> {
        let refuse = |why: &str| Err(io::Error::other(format!("its entry {name:?} {why}")));
        let is_single = self.mode == ArtifactMode::File;
        let is_inside =
            name.components().all(|it| matches!(it, Component::Normal(_) | Component::CurDir));
        self.entries += 1;
        match entry {
            _ if self.entries > MOST_ENTRIES => refuse(&format!("is more than {MOST_ENTRIES}")),
            _ if !is_inside && !is_single => refuse("would lie outside its destination"),
            Entry::Other => {
                refuse("is a link or a device; unpack such an archive in a prestart task")
            }
            Entry::Folder if is_single => Ok(()),
            Entry::Folder => {
                let TaskFolder { allocation, owner, .. } = &self.folder;
                os::create_beneath(allocation, &self.destination.join(name), owner.as_ref())
            }
            Entry::File(..) if is_single && self.files > 0 => {
                refuse("is a second file, and `mode = \"file\"` takes one")
            }
            Entry::File(content, mode) => {
                self.files += 1;
                let path =
                    if is_single { self.destination.clone() } else { self.destination.join(name) };
                let content =
                    Metered { content, bytes: &mut self.bytes, is_wanted: &self.is_wanted };
                let written = self.folder.write(&path, content, mode & 0o777);
                written
                    .map_err(|it| io::Error::new(it.kind(), format!("cannot write {path:?}: {it}")))
            }
        }
    }
}

/// A reader that fails once it has given as many bytes as the cell allows.
struct LimitedReader<'a, R>(R, &'a Cell<usize>);

impl<R: Read> Read for LimitedReader<'_, R> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        let length = self.0.read(buffer)?;
        let left = self.1.get().checked_sub(length);
        self.1.set(left.ok_or_else(|| io::Error::other("an entry's header is too long"))?);
        Ok(length)
    }
}

/// An archive can lie about its sizes, so what it really gives is counted.
struct Metered<'a> {
    content: &'a mut dyn Read,
    bytes: &'a mut u64,
    is_wanted: &'a Weak<()>,
}

impl Read for Metered<'_> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        let length = self.content.read(buffer)?;
        *self.bytes += length as u64;
        match self.is_wanted.strong_count() {
            0 => Err(io::Error::other("the task has been stopped")),
            _ if *self.bytes > LIMIT_BYTES => {
                Err(io::Error::other(format!("it unpacks to more than {} GiB", LIMIT_BYTES >> 30)))
            }
            _ => Ok(length),
        }
    }
}

#[cfg(test)]
mod tests {
    use std::io::Write;

    use super::*;

    /// Unpacks to `t/local`, and gives the error or else the text of the file `a` there.
    fn unpack(archive: &[u8], packing: Packing) -> String {
        let (root, mut file) = (tempfile::tempdir().unwrap(), tempfile::tempfile().unwrap());
        file.write_all(archive).unwrap();
        let folder = TaskFolder { allocation: root.path().into(), task: "t".into(), owner: None };
        let is_wanted = Arc::new(());
        let unpacker = Unpacker::new(folder, "t/local".into(), ArtifactMode::Any, &is_wanted);
        let read = |()| std::fs::read_to_string(root.path().join("t/local/a"));
        unpacker.unpack(file, packing, "").and_then(read).unwrap_or_else(|it| it.to_string())
    }

    fn tar(name: &str, kind: tar::EntryType) -> Vec<u8> {
        let mut header = tar::Header::new_old();
        header.as_old_mut().name[..name.len()].copy_from_slice(name.as_bytes());
        header.set_entry_type(kind);
        header.set_size(2);
        header.set_cksum();
        let mut builder = tar::Builder::new(Vec::new());
        builder.append(&header, &b"ok"[..]).unwrap();
        builder.into_inner().unwrap()
    }

    fn zip(name: &str) -> Vec<u8> {
        let mut writer = zip::ZipWriter::new(io::Cursor::new(Vec::new()));
        writer.start_file(name, zip::write::SimpleFileOptions::default()).unwrap();
        writer.write_all(b"ok").unwrap();
        writer.finish().unwrap().into_inner()
    }

    #[test]
    fn a_huge_name_is_refused_before_it_is_read_and_a_huge_file_is_not() {
        let unpack_one = |name: &str, content: &[u8]| {
            let (mut builder, mut header) = (tar::Builder::new(Vec::new()), tar::Header::new_gnu());
            header.set_size(content.len() as u64);
            header.set_mode(0o644);
            builder.append_data(&mut header, name, content).unwrap();
            unpack(&builder.into_inner().unwrap(), Packing::Tar)
        };
        let huge = "a".repeat(1 << 20);
        assert_eq!(unpack_one(&huge, b""), "an entry's header is too long");
        assert!(unpack_one("a", huge.as_bytes()) == huge);
    }

    #[test]
    fn no_entry_leaves_the_destination_and_no_link_is_made() {
        let plain = |name| unpack(&tar(name, tar::EntryType::Regular), Packing::Tar);
        assert_eq!([plain("./a"), unpack(&zip("a"), Packing::Zip)], ["ok", "ok"]);
        for name in ["../a", "/a", "b/../../a"] {
            assert!(plain(name).ends_with("outside its destination"), "{name}");
        }
        assert!(unpack(&zip(r"..\a"), Packing::Zip).ends_with("outside its destination"));
        for kind in [tar::EntryType::Symlink, tar::EntryType::Link, tar::EntryType::Fifo] {
            assert!(unpack(&tar("a", kind), Packing::Tar).contains("is a link or a device"));
        }
    }
}
