//! Reading `/proc` with few system calls and short paths, which is where an observation spends its time.

use std::io;
use std::mem::MaybeUninit;
use std::os::fd::{AsFd, OwnedFd};

use rustix::fs::{AtFlags, CWD, Mode, OFlags, RawDir};

use super::table::is_gone_or_hidden;
use crate::model::{EntryId, Pid, UserId};

/// `PATH_MAX`. For a longer path the kernel gives an error.
const LONGEST_LINK: usize = 4096;

/// An open folder of `/proc`. A process's folder stays that process's, even if its PID is reused.
pub(super) struct Folder(OwnedFd);

impl Folder {
    const FLAGS: OFlags = OFlags::DIRECTORY.union(OFlags::CLOEXEC);

    pub(super) fn at(path: &str) -> io::Result<Self> {
        Ok(Self(rustix::fs::openat(CWD, path, Self::FLAGS, Mode::empty())?))
    }

    pub(super) fn root() -> io::Result<Self> {
        Self::at("/proc")
    }

    pub(super) fn of(pid: Pid) -> io::Result<Self> {
        Self::at(&format!("/proc/{pid}"))
    }

    pub(super) fn below(&self, name: &str) -> io::Result<Self> {
        Ok(Self(rustix::fs::openat(&self.0, name, Self::FLAGS, Mode::empty())?))
    }

    /// The entries that are numbers: processes, threads or descriptors. Call it only once for each folder.
    pub(super) fn numbers(&self) -> io::Result<Vec<u32>> {
        Ok(self.numbered_entries()?.into_iter().map(|(number, _)| number).collect())
    }

    pub(super) fn numbered_entries(&self) -> io::Result<Vec<(u32, EntryId)>> {
        let mut buffer = [MaybeUninit::uninit(); 16 * 1024];
        let (mut entries, mut numbers) = (RawDir::new(&self.0, &mut buffer), Vec::new());
        while let Some(entry) = entries.next() {
            let entry = entry?;
            let number = entry.file_name().to_str().ok().and_then(|it| it.parse().ok());
            numbers.extend(number.map(|number| (number, EntryId(entry.ino()))));
        }
        Ok(numbers)
    }

    pub(super) fn read(&self, name: &str, limit: usize) -> io::Result<Vec<u8>> {
        read_at(&self.0, name, limit)
    }

    /// The whole of such a file.
    pub(super) fn text(&self, name: &str) -> io::Result<String> {
        self.read(name, usize::MAX).map(text)
    }

    pub(super) fn entries(&self, name: &str, limit: usize) -> io::Result<Vec<String>> {
        self.read(name, limit).map(entries)
    }

    /// `None`: it has been closed, or this user may not see it.
    pub(super) fn link(&self, name: &str) -> io::Result<Option<String>> {
        let mut buffer = [MaybeUninit::uninit(); LONGEST_LINK];
        match rustix::fs::readlinkat_raw(&self.0, name, &mut buffer).map_err(io::Error::from) {
            Ok((target, _)) => Ok(Some(String::from_utf8_lossy(target).into_owned())),
            Err(error) if is_gone_or_hidden(&error) => Ok(None),
            Err(error) => Err(error),
        }
    }

    pub(super) fn owner(&self, name: &str) -> io::Result<UserId> {
        Ok(UserId(rustix::fs::statat(&self.0, name, AtFlags::empty())?.st_uid))
    }
}

/// At most `limit` bytes. It stops at the first short read, which saves a system call. That is
/// right for a process's own files, but not for tables such as `net/unix`.
pub(super) fn read_at(folder: impl AsFd, name: &str, limit: usize) -> io::Result<Vec<u8>> {
    let file = rustix::fs::openat(folder, name, OFlags::CLOEXEC, Mode::empty())?;
    let (mut chunk, mut bytes) = ([MaybeUninit::uninit(); 4096], Vec::new());
    loop {
        let (filled, left) = rustix::io::retry_on_intr(|| {
            let (filled, left) = rustix::io::read(&file, &mut chunk)?;
            bytes.extend_from_slice(filled);
            Ok((bytes.len(), left.len()))
        })?;
        if left > 0 || filled >= limit {
            bytes.truncate(limit);
            return Ok(bytes);
        }
    }
}

/// The NUL-separated entries of a file such as `cmdline`.
pub(super) fn entries(bytes: Vec<u8>) -> Vec<String> {
    // A program that rewrites its title pads it with NULs.
    text(bytes).trim_end_matches('\0').split_terminator('\0').map(str::to_owned).collect()
}

fn text(bytes: Vec<u8>) -> String {
    String::from_utf8(bytes)
        .unwrap_or_else(|it| String::from_utf8_lossy(it.as_bytes()).into_owned())
}

#[cfg(test)]
mod tests {
    use std::io::{Read, Write};
    use std::process::{Command, Stdio};

    use super::*;

    #[test]
    fn a_file_is_read_to_its_end_or_its_limit_whatever_its_length() {
        for length in [1, 4095, 4096, 4097, 8192, 100_000] {
            let entry = format!("A={}", "x".repeat(length.max(4) - 3));
            let mut command = Command::new("/bin/cat");
            command.env_clear().env("A", &entry[2..]).stdin(Stdio::piped()).stdout(Stdio::piped());
            let mut child = command.spawn().unwrap();
            // Its environment is in place once it echoes.
            child.stdin.as_mut().unwrap().write_all(b".").unwrap();
            child.stdout.as_mut().unwrap().read_exact(&mut [0]).unwrap();

            let folder = Folder::of(Pid(child.id())).unwrap();
            assert_eq!(folder.entries("environ", usize::MAX).unwrap(), [&*entry]);
            assert_eq!(folder.entries("environ", 5000).unwrap(), [&entry[..entry.len().min(5000)]]);
            child.wait().unwrap();
        }
    }
}
