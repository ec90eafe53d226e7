//! What `explain --file` learns from the file itself.

use std::io::{self, ErrorKind};
use std::path::{Path, PathBuf};

use opsctl::model::text::span;
use opsctl::model::{Observation, Pid, Unchecked};
use opsctl::os;
use opsctl::survey::{PidFile, PidFileStatus};
use serde::Serialize;

/// The absolute path, free of links, as the kernel names an open file. A deleted file cannot be
/// resolved, but can still be locked, so its folder is resolved instead.
pub(super) fn resolve(path: &Path) -> PathBuf {
    let absolute = std::path::absolute(path).unwrap_or_else(|_| path.to_owned());
    let in_folder = || Some(os::real_path(absolute.parent()?).ok()?.join(absolute.file_name()?));
    os::real_path(path).ok().or_else(in_folder).unwrap_or(absolute)
}

pub(super) struct Content<'a> {
    path: &'a Path,
    read: io::Result<Option<PidFile>>,
}

/// What a PID file says, and whether that still holds.
///
/// Public format: `pid_file` in `explain --json`.
#[derive(Serialize)]
pub(super) struct Claim {
    pub pid: Pid,
    /// `None`: it cannot be told.
    pub status: Option<PidFileStatus>,
    pub summary: String,
}

impl<'a> Content<'a> {
    pub(super) fn read(path: &'a Path) -> Self {
        Self { path, read: PidFile::read(path) }
    }

    pub(super) fn is_missing(&self) -> bool {
        let kind = self.read.as_ref().err().map(io::Error::kind);
        matches!(kind, Some(ErrorKind::NotFound | ErrorKind::NotADirectory))
    }

    pub(super) fn unreadable(&self) -> Option<Unchecked> {
        let error = self.read.as_ref().err().filter(|_| !self.is_missing())?;
        let reason = format!("cannot read {}: {error}", self.path.display());
        Some(Unchecked::gap("whether it is a PID file", reason))
    }

    /// `None`: it is no PID file. If the claim cannot be checked, `unchecked` gets the reason.
    pub(super) fn claim(
        &self,
        observation: &Observation,
        unchecked: &mut Vec<Unchecked>,
    ) -> Option<Claim> {
        let file = self.read.as_ref().ok()?.as_ref()?;
        let (path, pid, age) = (self.path.display(), file.pid, span(file.age()));
        let status = file.status(&resolve(self.path), observation);
        let summary = match status {
            Ok(PidFileStatus::Current) => format!(
                "{path} is a PID file, written {age} ago: it names pid {pid}, which was running by then"
            ),
            Ok(PidFileStatus::Ended) => format!(
                "{path} is a stale PID file, written {age} ago: it names pid {pid}, and no such process is running"
            ),
            Ok(PidFileStatus::Reused) => format!(
                "{path} is a stale PID file, written {age} ago: it names pid {pid}, which started later, so the PID has been reused"
            ),
            Err(_) => format!("{path} is a PID file, written {age} ago: it names pid {pid}"),
        };
        let gap = |why| unchecked.push(Unchecked::gap("whether the PID file is stale", why));
        Some(Claim { pid, status: status.map_err(gap).ok(), summary })
    }
}
