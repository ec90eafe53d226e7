//! The named pipes that are a task's standard output and standard error.

use std::fs::{self, File};
use std::io::{self, Read, Write};
use std::os::fd::{AsFd, AsRawFd, BorrowedFd, OwnedFd};
use std::os::unix::fs::{FileTypeExt, OpenOptionsExt};
use std::path::{Path, PathBuf};

use rustix::fs::{CWD, Mode, OFlags};
use rustix::io::{Errno, fcntl_dupfd_cloexec};
use rustix::pipe::{SpliceFlags, fcntl_getpipe_size, fcntl_setpipe_size, splice, tee};

use super::Account;
use super::files::give;
use crate::model::Identity;
use crate::os::{Pinned, open_without_waiting, try_lock, unless_missing};

const USUAL_CAPACITY: usize = 64 * 1024;
/// The most that Linux gives an ordinary user by default.
const LARGE_CAPACITY: usize = 1024 * 1024;
/// Out of the way of shell scripts, and within the kernel's smallest table of descriptors.
const FIRST_SPARE: i32 = 60;

/// Opens the end that the task writes to, and creates the pipe if need be.
pub(crate) fn create_output(path: &Path, owner: Option<&Account>) -> io::Result<File> {
    match rustix::fs::mkfifoat(CWD, path, Mode::RUSR | Mode::WUSR) {
        Ok(()) | Err(Errno::EXIST) => {}
        Err(error) => return Err(error.into()),
    }
    let open =
        |reads| File::options().read(reads).append(true).custom_flags(libc::O_NOFOLLOW).open(path);
    // Opening a pipe only for writing waits until it has a reader.
    let (_reader, file) = (open(true)?, open(false)?);
    give(&file, owner).map(|()| file)
}

/// A reading end for the task to inherit, so that it gets no SIGPIPE when every other reader has
/// died. Its output itself must not be readable: `tail -f` and Python's asyncio take that to mean
/// that the pipe is broken. `None`: the output is not a pipe.
pub(super) fn spare_reader(output: &File) -> io::Result<Option<OwnedFd>> {
    if !output.metadata()?.file_type().is_fifo() {
        return Ok(None);
    }
    let path = format!("/proc/self/fd/{}", output.as_raw_fd());
    let reader = File::options().read(true).custom_flags(libc::O_NONBLOCK).open(path)?;
    Ok(Some(fcntl_dupfd_cloexec(&reader, FIRST_SPARE).unwrap_or_else(|_| reader.into())))
}

/// Opens a task's output to copy from it. If it has been deleted, one of `holders` may still have it.
pub(crate) fn open_output(path: &Path, holders: &[Identity]) -> io::Result<File> {
    let open = |path: &Path| {
        File::options().read(true).write(true).custom_flags(libc::O_NONBLOCK).open(path)
    };
    let error = match open(path) {
        Ok(file) => return Ok(file),
        Err(error) => error,
    };
    let deleted = format!("{} (deleted)", path.display());
    let is_it =
        |link: &Path| fs::read_link(link).is_ok_and(|it| it == path || it == Path::new(&deleted));
    // A shell moves its descriptors all the time, so the name is checked on a reference of our own.
    let reopen = |link: PathBuf| {
        let found = rustix::fs::open(link, OFlags::PATH | OFlags::CLOEXEC, Mode::empty()).ok()?;
        let own = PathBuf::from(format!("/proc/self/fd/{}", found.as_raw_fd()));
        is_it(&own).then(|| open(&own).ok())?
    };
    let through = |holder: &Identity| {
        let links = fs::read_dir(format!("/proc/{}/fd", holder.pid)).ok()?.flatten();
        let file = links.map(|it| it.path()).filter(|link| is_it(link)).find_map(reopen)?;
        Pinned::open(holder).ok()?.map(|_| file)
    };
    holders.iter().find_map(through).ok_or(error)
}

pub(crate) struct Pipe {
    file: File,
    capacity: usize,
}

impl Pipe {
    /// Gives the file back if it is not a pipe.
    pub(crate) fn of(file: File) -> Result<Self, File> {
        match file.metadata().is_ok_and(|it| it.file_type().is_fifo()) {
            true => {
                Ok(Self { capacity: fcntl_getpipe_size(&file).unwrap_or(USUAL_CAPACITY), file })
            }
            false => Err(file),
        }
    }

    /// Locks a folder until the result is dropped. `None`: somebody else has the lock. A folder that
    /// has been deleted keeps nobody out.
    pub(crate) fn lock(folder: &Path) -> io::Result<Option<impl Sized + use<>>> {
        let folder = unless_missing(open_without_waiting(folder))?;
        Ok(folder.as_ref().map_or(Ok(true), try_lock)?.then_some(folder))
    }

    pub(crate) fn capacity(&self) -> u64 {
        self.capacity as u64
    }

    pub(crate) fn pending(&self) -> io::Result<u64> {
        Ok(rustix::io::ioctl_fionread(&self.file)?)
    }

    pub(crate) fn enlarge(&mut self) {
        self.resize(self.capacity.max(LARGE_CAPACITY));
    }

    /// All the pipes of an ordinary user share one allowance, so an idle one gives its part back.
    pub(crate) fn shrink(&mut self) {
        self.resize(self.capacity.min(USUAL_CAPACITY));
    }

    /// If the kernel refuses, the pipe works as well as before.
    fn resize(&mut self, capacity: usize) {
        if capacity != self.capacity && fcntl_setpipe_size(&self.file, capacity).is_ok() {
            self.capacity = capacity;
        }
    }

    /// Up to so many of the next bytes, which stay in the pipe.
    pub(crate) fn peek(&self, bytes: u64) -> io::Result<Vec<u8>> {
        let (mut reader, length) = self.duplicate(bytes)?;
        let mut copy = vec![0; length];
        reader.read_exact(&mut copy).map(|()| copy)
    }

    /// Another pipe that refers to up to so many of the next bytes, and how many those are.
    fn duplicate(&self, bytes: u64) -> io::Result<(io::PipeReader, usize)> {
        let (reader, writer) = io::pipe()?;
        let _ = fcntl_setpipe_size(&writer, self.capacity);
        Ok((reader, tee(&self.file, writer, bytes as usize, SpliceFlags::NONBLOCK)?))
    }

    /// As [`Self::move_to`], but in two steps, so that the task can write meanwhile.
    pub(crate) fn copy_to(&self, file: &File, bytes: u64, between: impl Fn()) -> io::Result<u64> {
        let null = File::options().write(true).open("/dev/null");
        // The single step needs no spare descriptor.
        let (Ok(null), Ok((copy, length))) = (null, self.duplicate(bytes)) else {
            return self.move_to(file, bytes);
        };
        match splice(copy, None, file, None, length, SpliceFlags::NONBLOCK) {
            Err(Errno::INVAL) => self.move_to(file, bytes),
            copied => {
                between();
                self.move_to(&null, copied? as u64)
            }
        }
    }

    /// Moves up to so many bytes to the position of `file`. Even if the caller is killed, each byte
    /// is in one of the two places, and not in both.
    pub(crate) fn move_to(&self, mut file: &File, bytes: u64) -> io::Result<u64> {
        match splice(&self.file, None, file, None, bytes as usize, SpliceFlags::NONBLOCK) {
            // The file system cannot do that. A kill between these two steps repeats some output.
            Err(Errno::INVAL) => self.discard(file.write(&self.peek(bytes)?)? as u64),
            moved => Ok(moved? as u64),
        }
    }

    pub(crate) fn discard(&self, bytes: u64) -> io::Result<u64> {
        io::copy(&mut (&self.file).take(bytes), &mut io::sink())
    }

    pub(super) fn as_fd(&self) -> BorrowedFd<'_> {
        self.file.as_fd()
    }
}

#[cfg(test)]
mod tests {
    use std::process::Command;

    use super::*;

    #[test]
    fn a_deleted_output_is_never_confused_with_what_replaces_its_descriptor() {
        let folder = tempfile::tempdir().unwrap();
        let path = folder.path().canonicalize().unwrap().join("stdout");
        let mut shell = Command::new("sh");
        shell.args(["-c", "while :; do : >>other; done"]).current_dir(&folder);
        let mut shell = shell.stdout(create_output(&path, None).unwrap()).spawn().unwrap();
        fs::remove_file(&path).unwrap();

        let holder = [Pinned::open_own(shell.id()).unwrap().identity()];
        let opened = std::iter::repeat_with(|| open_output(&path, &holder)).flatten();
        let are_pipes = opened.take(2000).all(|file| Pipe::of(file).is_ok());
        shell.kill().and_then(|()| shell.wait()).unwrap();
        assert!(are_pipes);
    }
}
