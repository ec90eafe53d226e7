//! The agent's files. On Windows tasks run as the agent's user, so every file is private to it.

use std::ffi::OsStr;
use std::fs::{self, File, OpenOptions};
use std::io::{self};
use std::ops::Range;
use std::os::windows::fs::OpenOptionsExt;
use std::os::windows::io::AsRawHandle;
use std::path::{Path, PathBuf};
use std::ptr::null_mut;

use windows_sys::Win32::Storage::FileSystem::{
    BY_HANDLE_FILE_INFORMATION, CreateDirectoryW, FILE_ALLOCATION_INFO,
    FILE_FLAG_OPEN_REPARSE_POINT, FILE_SHARE_READ, FILE_SHARE_WRITE, FileAllocationInfo,
    GetFileInformationByHandle, SetFileInformationByHandle,
};
use windows_sys::Win32::System::IO::DeviceIoControl;
use windows_sys::Win32::System::Ioctl::{FSCTL_SET_SPARSE, FSCTL_SET_ZERO_DATA};

use super::Account;
use crate::os::access::{Access, steps_inside, unless_missing};
use crate::os::windows::file::open_to_inspect;
use crate::os::windows::raw::{check, long_path};
use crate::os::windows::security::{CHANGE, Descriptor, Protection, READ};

/// Creates a folder unless it exists. Its parent must exist.
pub(crate) fn create_folder(path: &Path, _: Access, _owner: Option<&Account>) -> io::Result<()> {
    let (path, private) = (long_path(path)?, Descriptor::private()?);
    // SAFETY: both pointers outlive the call.
    match check(unsafe { CreateDirectoryW(path.as_ptr(), &private.attributes()) }) {
        Err(error) if error.kind() == io::ErrorKind::AlreadyExists => Ok(()),
        created => created,
    }
}

/// Whether this user owns the folder, and other users cannot change what is in it.
pub(crate) fn is_own_folder(path: &Path) -> io::Result<bool> {
    let protection = Protection::of_file(&open_to_inspect(path)?)?;
    Ok(protection.owner.is_trusted() && !protection.admits_other_users(CHANGE))
}

/// Whether other users may read or write the file.
pub(crate) fn is_open_to_all(path: &Path) -> io::Result<bool> {
    Ok(Protection::of_file(&open_to_inspect(path)?)?.admits_other_users(READ | CHANGE))
}

/// Opens a file that only its owner can read, creating it if need be. Follows no link.
pub(crate) fn create_file(
    path: &Path,
    options: &mut OpenOptions,
    _owner: Option<&Account>,
) -> io::Result<File> {
    let is_new = !path.exists();
    let file = open_plain(path, options.create(true))?;
    if is_new && is_open_to_all(path)? {
        Descriptor::private()?.apply(path)?;
    }
    Ok(file)
}

/// Nobody can delete or rename the file while it is open.
pub(crate) fn undeletable(options: &mut OpenOptions) -> &mut OpenOptions {
    options.share_mode(FILE_SHARE_READ | FILE_SHARE_WRITE)
}

/// Opens a log for appending. Follows no link.
pub(crate) fn open_shared(path: &Path) -> io::Result<File> {
    open_plain(path, File::options().read(true).append(true).create(true))
}

/// Whether `path` still names this open file.
pub(crate) fn is_at(file: &File, path: &Path) -> bool {
    let id = |file: &File| {
        let mut found = BY_HANDLE_FILE_INFORMATION::default();
        // SAFETY: the handle is open, and the call fills in `found`.
        check(unsafe { GetFileInformationByHandle(file.as_raw_handle(), &mut found) }).ok()?;
        Some((found.dwVolumeSerialNumber, found.nFileIndexHigh, found.nFileIndexLow))
    };
    open_to_inspect(path).ok().and_then(|it| id(&it)).is_some_and(|named| Some(named) == id(file))
}

/// Whether the error says that the host lacks something that it may soon have again.
pub(crate) fn is_shortage(error: &io::Error) -> bool {
    use io::ErrorKind::{OutOfMemory, QuotaExceeded, StorageFull};
    matches!(error.kind(), OutOfMemory | QuotaExceeded | StorageFull)
}

/// Sets disk space aside up to the end of this part of a file, for as long as it is open. Does
/// nothing on a file system that cannot.
pub(crate) fn reserve(file: &File, part: Range<u64>) -> io::Result<()> {
    // A smaller size would cut the file.
    let size = part.end.max(file.metadata()?.len()).cast_signed();
    let (info, bytes) = (FILE_ALLOCATION_INFO { AllocationSize: size }, size_of::<i64>() as u32);
    let (handle, info) = (file.as_raw_handle(), (&raw const info).cast());
    // SAFETY: the handle is open, and the structure has the stated size.
    match check(unsafe { SetFileInformationByHandle(handle, FileAllocationInfo, info, bytes) }) {
        Err(error) if is_shortage(&error) => Err(error),
        _ => Ok(()),
    }
}

/// How far from its start a file that has just been opened is sure to have disk space.
pub(crate) fn reserved(file: &File) -> io::Result<u64> {
    Ok(file.metadata()?.len())
}

fn open_plain(path: &Path, options: &mut OpenOptions) -> io::Result<File> {
    let file = options.custom_flags(FILE_FLAG_OPEN_REPARSE_POINT).open(path)?;
    if file.metadata()?.is_file() {
        Ok(file)
    } else {
        Err(io::Error::other("it is not a plain file"))
    }
}

/// Writes a new file at `relative` inside `root`. Follows no link or junction on the way.
pub(crate) fn write_beneath(
    root: &Path,
    relative: &Path,
    mut contents: impl io::Read,
    _mode: u32,
    _owner: Option<&Account>,
) -> io::Result<()> {
    let (names, name) = plain_steps(relative)?;
    let path = descend(root, names)?.join(name);
    let draft = path.with_added_extension("opsctl-draft");
    unless_missing(fs::remove_file(&draft))?;
    let copied = io::copy(&mut contents, &mut File::create_new(&draft)?);
    let moved = copied.and_then(|_| crate::os::rename_over(&draft, &path));
    moved.inspect_err(|_| _ = fs::remove_file(&draft))
}

/// Creates a folder at `relative` inside `root`, with the same care.
pub(crate) fn create_beneath(root: &Path, relative: &Path, _: Option<&Account>) -> io::Result<()> {
    let (names, name) = plain_steps(relative)?;
    descend(root, names.into_iter().chain([name])).map(drop)
}

fn plain_steps(relative: &Path) -> io::Result<(Vec<&OsStr>, &OsStr)> {
    // A colon would name a drive, or an alternate data stream of another file.
    match relative.as_os_str().as_encoded_bytes().contains(&b':') {
        true => Err(io::Error::other("a name on Windows cannot hold a colon")),
        false => steps_inside(relative),
    }
}

/// Creates the folders that are missing.
fn descend<'a>(root: &Path, names: impl IntoIterator<Item = &'a OsStr>) -> io::Result<PathBuf> {
    let mut path = root.to_owned();
    for step in names {
        path.push(step);
        create_folder(&path, Access::Private, None)?;
        if !path.symlink_metadata()?.is_dir() {
            return Err(io::Error::other(format!("{} is not a plain folder", path.display())));
        }
    }
    Ok(path)
}

/// Does nothing: NTFS journals changes to folders, and `rename_over` waits for the disk.
pub(crate) fn sync_folder(_: &Path) -> io::Result<()> {
    Ok(())
}

/// Frees the disk space of a file's first `length` bytes, which then read as zeros.
pub(crate) fn discard_range(file: &File, length: u64) -> io::Result<()> {
    let control = |code, input: &[u64]| {
        let (file, bytes, mut returned) = (file.as_raw_handle(), size_of_val(input) as u32, 0);
        let input = if input.is_empty() { std::ptr::null() } else { input.as_ptr().cast() };
        // SAFETY: the handle is open, the input has the stated size, and no output is asked for.
        check(unsafe {
            DeviceIoControl(file, code, input, bytes, null_mut(), 0, &mut returned, null_mut())
        })
    };
    control(FSCTL_SET_SPARSE, &[])?;
    control(FSCTL_SET_ZERO_DATA, &[0, length])
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_open_file_is_known_under_its_name_and_no_other() {
        let folder = tempfile::tempdir().unwrap();
        let [one, other] = ["one", "other"].map(|name| folder.path().join(name));
        let files = [&one, &other].map(|path| open_shared(path).unwrap());
        assert!(is_at(&files[0], &one) && !is_at(&files[0], &other));
    }

    #[test]
    fn writing_beneath_a_folder_stays_inside() {
        let root = tempfile::tempdir().unwrap();
        let write =
            |path: &str| write_beneath(root.path(), Path::new(path), &b"new"[..], 0o644, None);
        for outside in [r"a\..\..\file", r"C:\file", r"\file", r"a\C:file", "file:stream"] {
            assert!(write(outside).is_err(), "{outside}");
        }
        write(r"a b/c\file").unwrap();
        assert_eq!(fs::read(root.path().join(r"a b\c\file")).unwrap(), b"new");
        assert!(is_own_folder(&root.path().join("a b")).unwrap());
    }
}
