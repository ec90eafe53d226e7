//! Files that opsctl writes for people: reports, snapshots and the audit log.

use std::fs::{DirBuilder, File, Permissions, TryLockError};
use std::io::{self, Write};
use std::os::unix::fs::{DirBuilderExt, MetadataExt, OpenOptionsExt, PermissionsExt};
use std::path::{Path, PathBuf};

use super::host::{current_user, default_data_dir};
use crate::model::UserId;
use crate::os::access::{Readers, folder_of};

/// A reader sees the old content or the new, never a part. A link at `path` is replaced, not
/// followed; a device or pipe, such as `/dev/stdout`, is written to.
pub fn replace_file(path: &Path, content: &[u8], readers: Readers) -> io::Result<()> {
    let is_device = path.starts_with("/dev") && !path.starts_with("/dev/shm");
    if is_device || path.symlink_metadata().is_ok_and(|it| !(it.is_file() || it.is_symlink())) {
        return File::options().append(true).open(path)?.write_all(content);
    }
    let mut file = tempfile::Builder::new().prefix(".opsctl-").tempfile_in(folder_of(path))?;
    if readers == Readers::Everyone {
        file.as_file().set_permissions(Permissions::from_mode(0o644))?;
    }
    file.write_all(content)?;
    file.as_file().sync_all()?;
    file.persist(path)?;
    Ok(())
}

pub(crate) fn default_audit_log() -> PathBuf {
    let folder =
        if current_user() == UserId::ROOT { "/var/log/opsctl".into() } else { default_data_dir() };
    folder.join("audit.jsonl")
}

/// Opens for reading and appending a file that nobody else can have planted or can change.
pub(crate) fn open_own_log(path: &Path) -> io::Result<File> {
    DirBuilder::new().recursive(true).mode(0o700).create(folder_of(path))?;
    let mut options = File::options();
    options.read(true).append(true).create(true).mode(0o600);
    let file = options.custom_flags(libc::O_NOFOLLOW | libc::O_NONBLOCK).open(path)?;
    let found = file.metadata()?;
    let is_own = found.is_file() && found.nlink() == 1 && UserId(found.uid()) == current_user();
    if !is_own || found.mode() & 0o022 != 0 {
        return Err(io::Error::other("it is not a plain file that only this user can write"));
    }
    Ok(file)
}

/// Opens for reading. Neither this nor a read waits if the path has become a FIFO or a terminal.
pub(crate) fn open_without_waiting(path: &Path) -> io::Result<File> {
    File::options().read(true).custom_flags(libc::O_NONBLOCK | libc::O_NOCTTY).open(path)
}

/// Locks the file until it is closed, without keeping anybody from reading or writing it.
/// `false`: somebody else has the lock.
pub(crate) fn try_lock(file: &File) -> io::Result<bool> {
    match file.try_lock() {
        Err(TryLockError::Error(error)) => Err(error),
        locked => Ok(locked.is_ok()),
    }
}

pub(crate) fn unlock(file: &File) -> io::Result<()> {
    file.unlock()
}

/// Opens what [`try_lock`] needs in order to lock a folder of another program's, and gives its path.
pub(crate) fn open_folder_lock(folder: &Path) -> io::Result<(File, PathBuf)> {
    Ok((File::open(folder)?, real_path(folder)?))
}

/// Sets the time of change of a file that is open for appending.
pub(crate) fn touch(file: &File) -> io::Result<()> {
    file.set_modified(std::time::SystemTime::now())
}

/// Empties a file that is open for appending.
pub(crate) fn truncate(file: &File) -> io::Result<()> {
    file.set_len(0)
}

/// Renames `draft` over `path`, which the caller must not have open.
pub(crate) fn rename_over(draft: &Path, path: &Path) -> io::Result<()> {
    std::fs::rename(draft, path)
}

/// The absolute path, free of links, and spelt as other programs expect it.
pub fn real_path(path: &Path) -> io::Result<PathBuf> {
    path.canonicalize()
}

/// Makes this program startable from `folder` under another name, and returns that path.
pub fn alias_program(folder: &Path, name: &str) -> io::Result<PathBuf> {
    let alias = folder.join(name);
    std::os::unix::fs::symlink(std::env::current_exe()?, &alias).map(|()| alias)
}

#[cfg(test)]
mod tests {
    use std::fs;

    use super::*;

    #[test]
    fn a_planted_link_leads_no_write_astray() {
        let folder = tempfile::tempdir().unwrap();
        let [target, soft, hard] = ["target", "soft", "hard"].map(|name| folder.path().join(name));
        fs::write(&target, "precious").unwrap();
        std::os::unix::fs::symlink(&target, &soft).unwrap();
        fs::hard_link(&target, &hard).unwrap();

        for planted in [soft, hard] {
            assert!(open_own_log(&planted).is_err());
            replace_file(&planted, b"report", Readers::Owner).unwrap();
            assert_eq!(fs::read(&planted).unwrap(), b"report");
        }
        assert_eq!(fs::read(&target).unwrap(), b"precious");
    }
}
