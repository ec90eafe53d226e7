//! Files under Windows' rules: a lock blocks readers, and an open file cannot be replaced.

use std::fs::{self, File};
use std::io::{self, Seek, SeekFrom, Write};
use std::os::windows::fs::OpenOptionsExt;
use std::os::windows::io::AsRawHandle;
use std::path::{Component, Path, PathBuf, Prefix};
use std::time::{Duration, Instant};

use windows_sys::Win32::Foundation::{
    ERROR_ACCESS_DENIED, ERROR_LOCK_VIOLATION, ERROR_SHARING_VIOLATION, GENERIC_READ, GENERIC_WRITE,
};
use windows_sys::Win32::Storage::FileSystem::{
    BY_HANDLE_FILE_INFORMATION, FILE_FLAG_BACKUP_SEMANTICS, FILE_SHARE_DELETE, FILE_SHARE_READ,
    FILE_SHARE_WRITE, GetFileInformationByHandle, LockFile, MOVEFILE_REPLACE_EXISTING,
    MOVEFILE_WRITE_THROUGH, MoveFileExW, READ_CONTROL, ReOpenFile, UnlockFile,
};

use super::raw::{check, is_error, long_path, own};
use super::security::{CHANGE, Descriptor, Protection};
use crate::os::access::{Access, Readers, folder_of};
use crate::os::{create_file, create_folder, default_data_dir};

/// How long to wait for a virus scanner or an indexer, which briefly opens a changed file.
const HELD_FOR: Duration = Duration::from_secs(2);
/// The upper half of the offset of the one byte that is locked, far beyond any file's end.
const LOCKED_BYTE: u32 = 1 << 30;

/// A reader sees the old content or the new, never a part. A link at `path` is replaced, not
/// followed.
pub fn replace_file(path: &Path, content: &[u8], readers: Readers) -> io::Result<()> {
    // Create the file here: tempfile would flag it as temporary, so it might never reach the disk.
    let create = |path: &Path| File::create_new(path);
    let mut file = tempfile::Builder::new().prefix(".opsctl-").make_in(folder_of(path), create)?;
    if readers == Readers::Owner {
        Descriptor::private()?.apply(file.path())?;
    }
    file.write_all(content)?;
    file.as_file().sync_all()?;
    rename_over(&file.into_temp_path(), path)
}

/// Renames `draft` over `path`, which the caller must not have open. Waits a while for other
/// processes to close `path`.
pub(crate) fn rename_over(draft: &Path, path: &Path) -> io::Result<()> {
    let (from, to, start) = (long_path(draft)?, long_path(path)?, Instant::now());
    loop {
        let flags = MOVEFILE_REPLACE_EXISTING | MOVEFILE_WRITE_THROUGH;
        // SAFETY: both paths are terminated.
        let moved = check(unsafe { MoveFileExW(from.as_ptr(), to.as_ptr(), flags) });
        let is_held = |error| {
            is_error(error, ERROR_ACCESS_DENIED) || is_error(error, ERROR_SHARING_VIOLATION)
        };
        if !moved.as_ref().is_err_and(is_held) || start.elapsed() > HELD_FOR {
            return moved;
        }
        std::thread::sleep(Duration::from_millis(20));
    }
}

pub(crate) fn default_audit_log() -> PathBuf {
    default_data_dir().join("audit.jsonl")
}

/// Opens for reading and appending a file that nobody else can have planted or can change.
pub(crate) fn open_own_log(path: &Path) -> io::Result<File> {
    let missing =
        folder_of(path).ancestors().take_while(|it| !it.as_os_str().is_empty() && !it.exists());
    for folder in missing.collect::<Vec<_>>().into_iter().rev() {
        create_folder(folder, Access::Private, None)?;
    }
    let file = create_file(path, File::options().read(true).append(true), None)?;
    let mut found = BY_HANDLE_FILE_INFORMATION::default();
    // SAFETY: the handle is open, and the call fills in `found`.
    check(unsafe { GetFileInformationByHandle(file.as_raw_handle(), &mut found) })?;
    let protection = Protection::of_file(&file)?;
    let is_own = found.nNumberOfLinks == 1 && protection.owner.is_trusted();
    if !is_own || protection.admits_other_users(CHANGE) {
        return Err(io::Error::other("it is not a plain file that only this user can write"));
    }
    Ok(file)
}

/// Opens a file or a folder in order to read its access list.
pub(super) fn open_to_inspect(path: &Path) -> io::Result<File> {
    File::options().access_mode(READ_CONTROL).custom_flags(FILE_FLAG_BACKUP_SEMANTICS).open(path)
}

/// Locks the file until it is closed, without keeping anybody from reading or writing it.
/// `false`: somebody else has the lock.
pub(crate) fn try_lock(file: &File) -> io::Result<bool> {
    // SAFETY: the handle is open.
    match check(unsafe { LockFile(file.as_raw_handle(), 0, LOCKED_BYTE, 1, 0) }) {
        Err(error) if is_error(&error, ERROR_LOCK_VIOLATION) => Ok(false),
        locked => locked.map(|()| true),
    }
}

pub(crate) fn unlock(file: &File) -> io::Result<()> {
    // SAFETY: the handle is open.
    check(unsafe { UnlockFile(file.as_raw_handle(), 0, LOCKED_BYTE, 1, 0) })
}

/// Opens what [`try_lock`] needs in order to lock a folder of another program's. Windows locks only
/// files, and an agent does not expect one in the folder, so the file is beside it.
pub(crate) fn open_folder_lock(folder: &Path) -> io::Result<(File, PathBuf)> {
    let path = real_path(folder)?.with_added_extension("opsctl-lock");
    Ok((open_own_log(&path)?, path))
}

/// Sets the time of change of a file that is open for appending.
pub(crate) fn touch(file: &File) -> io::Result<()> {
    for_writing(file)?.set_modified(std::time::SystemTime::now())
}

/// Empties a file that is open for appending.
pub(crate) fn truncate(file: &File) -> io::Result<()> {
    for_writing(file)?.set_len(0)
}

/// Reopens the file, positioned at its end, with the rights that an append-only handle lacks.
pub(super) fn for_writing(file: &File) -> io::Result<File> {
    let sharing = FILE_SHARE_READ | FILE_SHARE_WRITE | FILE_SHARE_DELETE;
    let rights = GENERIC_READ | GENERIC_WRITE;
    // SAFETY: the handle is open, and the call gives a new one.
    let mut file =
        File::from(unsafe { own(ReOpenFile(file.as_raw_handle(), rights, sharing, 0)) }?);
    file.seek(SeekFrom::End(0)).map(|_| file)
}

/// Opens for reading. Pipes are not in the file system here, so a file cannot become one.
pub(crate) fn open_without_waiting(path: &Path) -> io::Result<File> {
    File::open(path)
}

/// The absolute path, free of links, and spelt as other programs expect it: `cmd.exe` cannot work
/// in a folder that begins with `\\?\`.
pub fn real_path(path: &Path) -> io::Result<PathBuf> {
    let real = path.canonicalize()?;
    let is_on_a_drive = matches!(
        real.components().next(),
        Some(Component::Prefix(prefix)) if matches!(prefix.kind(), Prefix::VerbatimDisk(_))
    );
    let plain = real.to_str().and_then(|text| text.strip_prefix(r"\\?\")).filter(|_| is_on_a_drive);
    Ok(plain.map_or_else(|| real.clone(), PathBuf::from))
}

/// Makes this program startable from `folder` under another name, and returns that path.
pub fn alias_program(folder: &Path, name: &str) -> io::Result<PathBuf> {
    // Link to a copy, because a link to the running program cannot be deleted while it runs.
    let (copy, alias) = (folder.join("program"), folder.join(name).with_added_extension("exe"));
    if !copy.exists() {
        fs::copy(std::env::current_exe()?, &copy)?;
    }
    fs::hard_link(&copy, &alias).or_else(|_| fs::copy(&copy, &alias).map(drop)).map(|()| alias)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_lock_excludes_other_locks_and_nothing_else() {
        let folder = tempfile::tempdir().unwrap();
        let path = folder.path().join(r"new folder\log");
        let [first, mut second] = [(); 2].map(|()| open_own_log(&path).unwrap());
        assert!(try_lock(&first).unwrap());
        assert!(!try_lock(&second).unwrap());
        second.write_all(b"line").unwrap();
        assert_eq!(fs::read(&path).unwrap(), b"line");
        truncate(&first).unwrap();
        assert_eq!(fs::read(&path).unwrap(), b"");
        unlock(&first).unwrap();
        assert!(try_lock(&second).unwrap());
    }

    #[test]
    fn a_file_that_somebody_holds_stays_whole_and_is_replaced_afterwards() {
        let folder = tempfile::tempdir().unwrap();
        let path = folder.path().join("report");
        replace_file(&path, b"old", Readers::Owner).unwrap();
        let reader = File::options().read(true).share_mode(FILE_SHARE_READ).open(&path).unwrap();
        assert!(replace_file(&path, b"new", Readers::Owner).is_err());
        assert_eq!(fs::read(&path).unwrap(), b"old");
        drop(reader);
        replace_file(&path, b"new", Readers::Owner).unwrap();
        assert_eq!(fs::read(&path).unwrap(), b"new");
        assert_eq!(fs::read_dir(folder.path()).unwrap().count(), 1);
        assert!(!crate::os::is_open_to_all(&path).unwrap());
    }

    #[test]
    fn a_planted_link_is_no_log() {
        let folder = tempfile::tempdir().unwrap();
        let [target, link] = ["target", "link"].map(|name| folder.path().join(name));
        fs::write(&target, "precious").unwrap();
        fs::hard_link(&target, &link).unwrap();
        assert!(open_own_log(&link).is_err());
    }
}
