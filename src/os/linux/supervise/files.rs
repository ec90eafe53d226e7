//! Files with owners and modes, in folders that a task may be able to write to.

use std::ffi::OsStr;
use std::fs::{self, File, OpenOptions, Permissions};
use std::io::{self, Read};
use std::ops::Range;
use std::os::unix::fs::{DirBuilderExt, MetadataExt, OpenOptionsExt, PermissionsExt, fchown};
use std::path::Path;

use rustix::fs::{AtFlags, FallocateFlags, Mode, OFlags};
use rustix::io::Errno;

use super::Account;
use crate::os::access::{Access, steps_inside, unless_missing};
use crate::os::linux::folders::mount_of;

/// A larger file in a mounted folder never counts as the same.
const COMPARED_BYTES: u64 = 16 << 20;
const FOLDER: OFlags = OFlags::DIRECTORY.union(OFlags::NOFOLLOW).union(OFlags::CLOEXEC);

/// Creates a folder unless it exists. Its parent must.
pub(crate) fn create_folder(
    path: &Path,
    access: Access,
    owner: Option<&Account>,
) -> io::Result<()> {
    match fs::DirBuilder::new().mode(0o700).create(path) {
        Err(error) if error.kind() == io::ErrorKind::AlreadyExists => return Ok(()),
        created => created?,
    }
    let folder = File::from(rustix::fs::open(path, FOLDER, Mode::empty())?);
    folder.set_permissions(Permissions::from_mode(match access {
        Access::Private => 0o700,
        Access::Traversable => 0o711,
        Access::Readable => 0o755,
        Access::Shared => 0o1777,
    }))?;
    give(&folder, owner)
}

/// Whether this user owns the folder, and other users cannot change what is in it.
pub(crate) fn is_own_folder(path: &Path) -> io::Result<bool> {
    let folder = fs::metadata(path)?;
    Ok(folder.uid() == rustix::process::geteuid().as_raw() && folder.mode() & 0o002 == 0)
}

/// Whether every user may read or write the file.
pub(crate) fn is_open_to_all(path: &Path) -> io::Result<bool> {
    Ok(fs::metadata(path)?.mode() & 0o006 != 0)
}

/// Opens a file that only its owner can read, creating it if need be. Follows no link, and does not
/// wait if the path has become a pipe.
pub(crate) fn create_file(
    path: &Path,
    options: &mut OpenOptions,
    owner: Option<&Account>,
) -> io::Result<File> {
    let flags = libc::O_NOFOLLOW | libc::O_NONBLOCK;
    let file = options.create(true).mode(0o600).custom_flags(flags).open(path)?;
    give(&file, owner)?;
    Ok(file)
}

/// Changes nothing: Linux lets an open file be deleted.
pub(crate) fn undeletable(options: &mut OpenOptions) -> &mut OpenOptions {
    options
}

/// Opens a log, which other tasks may read. Follows no link. The caller seeks to its end, because
/// `splice` refuses a file that is open for appending.
pub(crate) fn open_shared(path: &Path) -> io::Result<File> {
    let mut options = File::options();
    options.read(true).write(true).create(true).mode(0o644);
    let file = options.custom_flags(libc::O_NOFOLLOW | libc::O_NONBLOCK).open(path)?;
    match file.metadata()?.is_file() {
        true => Ok(file),
        false => Err(io::Error::other("it is not a plain file")),
    }
}

/// Whether `path` still names this open file.
pub(crate) fn is_at(file: &File, path: &Path) -> bool {
    let id = |found: io::Result<fs::Metadata>| found.map(|it| (it.dev(), it.ino())).ok();
    id(path.symlink_metadata()).is_some_and(|named| Some(named) == id(file.metadata()))
}

/// Whether the error says that the host lacks something that it may soon have again.
pub(crate) fn is_shortage(error: &io::Error) -> bool {
    use libc::{EAGAIN, EDQUOT, EMFILE, ENFILE, ENOMEM};
    // By its kind, since a write that a full disk has cut short has no error number.
    error.kind() == io::ErrorKind::StorageFull
        || matches!(error.raw_os_error(), Some(EAGAIN | EDQUOT | EMFILE | ENFILE | ENOMEM))
}

/// Sets disk space aside for this part of a file, without changing its length. Does nothing on a
/// file system that cannot.
pub(crate) fn reserve(file: &File, part: Range<u64>) -> io::Result<()> {
    let length = part.end.saturating_sub(part.start);
    match rustix::fs::fallocate(file, FallocateFlags::KEEP_SIZE, part.start, length) {
        Err(Errno::OPNOTSUPP | Errno::NOSYS | Errno::INVAL) => Ok(()),
        reserved => Ok(reserved?),
    }
}

/// How far from its start a file without holes is sure to have disk space.
pub(crate) fn reserved(file: &File) -> io::Result<u64> {
    // The count includes the blocks in which the file system lists the others.
    Ok((file.metadata()?.blocks() * 512).saturating_sub(16 * 1024))
}

/// Writes a new file at `relative` inside `root`, whatever links a task has planted on the way. A
/// reader finds the old file or the whole new one. It replaces no file in a folder that the task has
/// mounted, which may be the host's.
pub(crate) fn write_beneath(
    root: &Path,
    relative: &Path,
    mut contents: impl Read,
    mode: u32,
    owner: Option<&Account>,
) -> io::Result<()> {
    let (names, name) = steps_inside(relative)?;
    let (folder, is_mounted) = descend(root, names, owner)?;
    if is_mounted {
        let flags = OFlags::NOFOLLOW | OFlags::NONBLOCK | OFlags::CLOEXEC;
        let found = rustix::fs::openat(&folder, name, flags, Mode::empty()).map_err(Into::into);
        if let Some(found) = unless_missing(found)? {
            let (mut old, mut new) = (Vec::new(), Vec::new());
            File::from(found).take(COMPARED_BYTES + 1).read_to_end(&mut old)?;
            contents.take(COMPARED_BYTES).read_to_end(&mut new)?;
            let foreign = || io::Error::other("another file is there, in a folder that is mounted");
            return (old == new).then_some(()).ok_or_else(foreign);
        }
    }
    let draft = format!(".opsctl-{}", uuid::Uuid::new_v4());
    let flags = OFlags::WRONLY | OFlags::CREATE | OFlags::EXCL | OFlags::CLOEXEC;
    let mut file = File::from(rustix::fs::openat(&folder, &draft, flags, Mode::RUSR | Mode::WUSR)?);
    let written = io::copy(&mut contents, &mut file).and_then(|_| {
        give(&file, owner)?;
        file.set_permissions(Permissions::from_mode(mode))?;
        Ok(rustix::fs::renameat(&folder, &draft, &folder, name)?)
    });
    written.inspect_err(|_| _ = rustix::fs::unlinkat(&folder, &draft, AtFlags::empty()))
}

/// Creates a folder at `relative` inside `root`, with the same care.
pub(crate) fn create_beneath(
    root: &Path,
    relative: &Path,
    owner: Option<&Account>,
) -> io::Result<()> {
    let (names, name) = steps_inside(relative)?;
    descend(root, names.into_iter().chain([name]), owner).map(drop)
}

/// Creates the folders that are missing. Also tells whether the last is on another mount.
fn descend<'a>(
    root: &Path,
    names: impl IntoIterator<Item = &'a OsStr>,
    owner: Option<&Account>,
) -> io::Result<(File, bool)> {
    let mut folder = File::from(rustix::fs::open(root, FOLDER, Mode::empty())?);
    let mount = mount_of(&folder)?;
    for step in names {
        let created = rustix::fs::mkdirat(&folder, step, Mode::from_raw_mode(0o755)).is_ok();
        folder = rustix::fs::openat(&folder, step, FOLDER, Mode::empty())?.into();
        if created {
            give(&folder, owner)?;
        }
    }
    let is_mounted = mount_of(&folder)? != mount;
    Ok((folder, is_mounted))
}

pub(super) fn give(file: &File, owner: Option<&Account>) -> io::Result<()> {
    match owner {
        Some(owner) if rustix::process::geteuid().is_root() => {
            fchown(file, Some(owner.uid), Some(owner.gid))
        }
        _ => Ok(()),
    }
}

/// Makes the names in a folder survive a power cut.
pub(crate) fn sync_folder(path: &Path) -> io::Result<()> {
    File::open(path)?.sync_all()
}

/// Frees the disk space of a file's first `length` bytes, which then read as zeros.
pub(crate) fn discard_range(file: &File, length: u64) -> io::Result<()> {
    let flags = FallocateFlags::PUNCH_HOLE | FallocateFlags::KEEP_SIZE;
    Ok(rustix::fs::fallocate(file, flags, 0, length)?)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_full_disk_is_a_shortage_with_or_without_an_error_number() {
        let full = [io::Error::from(Errno::NOSPC), io::ErrorKind::StorageFull.into()];
        assert!(full.iter().all(is_shortage) && !is_shortage(&Errno::NOENT.into()));
    }

    #[test]
    fn writing_beneath_a_folder_follows_no_link_and_stays_inside() {
        let (root, other) = (tempfile::tempdir().unwrap(), tempfile::tempdir().unwrap());
        let precious = other.path().join("file");
        fs::write(&precious, "precious").unwrap();
        std::os::unix::fs::symlink(other.path(), root.path().join("folder")).unwrap();
        std::os::unix::fs::symlink(&precious, root.path().join("file")).unwrap();
        let write =
            |path: &str| write_beneath(root.path(), Path::new(path), &b"new"[..], 0o644, None);

        assert!(write("folder/file").is_err());
        assert!(write("a/../../file").is_err());
        assert!(write(precious.to_str().unwrap()).is_err());
        write("a/../file").unwrap();

        assert_eq!(fs::read_to_string(root.path().join("file")).unwrap(), "new");
        assert_eq!(fs::read_to_string(precious).unwrap(), "precious");
    }
}
