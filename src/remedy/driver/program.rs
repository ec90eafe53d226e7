//! The driver's file in the plugin folder.
//!
//! Nomad launches the programs there at its start, and does not start if one fails. So a file gets
//! its name only once it is whole, on disk and known to work.

use std::io::{self, BufRead, Read};
use std::path::{Path, PathBuf};
use std::process::Command;
use std::time::Duration;
use std::{env, fs};

use serde::Serialize;

use crate::model::{Identity, Pid, UserId};
use crate::os::{self, Access};

pub(super) const VERSION: &str = env!("CARGO_PKG_VERSION");
/// Stored format: every build holds this text, so that a file can be recognised without being run.
const MARKER: &str = concat!("\x7fopsctl task driver ", env!("CARGO_PKG_VERSION"), "\n");
/// Nomad skips folders, so a draft inside one is harmless even if a crash leaves it there.
const DRAFT_PREFIX: &str = ".opsctl-draft-";
const HANDSHAKE_WITHIN: Duration = Duration::from_secs(30);

/// Public format: `file` in the document of `driver status`.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize)]
#[serde(rename_all = "kebab-case")]
pub(super) enum FileKind {
    #[default]
    Absent,
    /// A copy of this very program.
    Current,
    /// A copy of another build, or one that not every user can run.
    Different,
    /// A link to opsctl. It will dangle when that program is removed.
    Link,
    /// A link to an opsctl that is gone.
    BrokenLink,
    /// Anything else. It is never replaced or deleted.
    Foreign,
}

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub(super) struct PluginProgram {
    pub path: PathBuf,
    pub kind: FileKind,
    pub version: Option<String>,
}

impl PluginProgram {
    pub(super) fn inspect(path: PathBuf) -> io::Result<Self> {
        let (kind, version) = classify(&path)?;
        Ok(Self { path, kind, version })
    }

    pub(super) fn is_ours(&self) -> bool {
        !matches!(self.kind, FileKind::Absent | FileKind::Foreign)
    }

    pub(super) fn folder(&self) -> &Path {
        self.path.parent().unwrap_or(&self.path)
    }

    pub(super) fn remove(&self) -> io::Result<()> {
        remove_drafts(self.folder());
        fs::remove_file(&self.path)
    }
}

fn classify(path: &Path) -> io::Result<(FileKind, Option<String>)> {
    let Some(entry) = os::unless_missing(path.symlink_metadata())? else {
        return Ok((FileKind::Absent, None));
    };
    let Some(target) = os::unless_missing(path.metadata())? else {
        let is_ours = fs::read_link(path)?.ends_with("opsctl");
        return Ok((if is_ours { FileKind::BrokenLink } else { FileKind::Foreign }, None));
    };
    if !target.is_file() {
        return Ok((FileKind::Foreign, None));
    }
    let mut content = Vec::new();
    os::open_without_waiting(path)?.read_to_end(&mut content)?;
    let version = version_in(&content);
    let kind = match version {
        None => FileKind::Foreign,
        Some(_) if entry.is_symlink() => FileKind::Link,
        Some(_) if content == own_program()? && os::is_runnable(path)? => FileKind::Current,
        Some(_) => FileKind::Different,
    };
    Ok((kind, version))
}

fn version_in(mut content: &[u8]) -> Option<String> {
    // Without `black_box`, the compiler could keep only the part of the marker that is compared.
    let marker = std::hint::black_box(MARKER).as_bytes();
    let (first, words) = marker[..marker.len() - VERSION.len() - 1].split_first()?;
    while content.skip_until(*first).ok()? > 0 {
        if let Some(rest) = content.strip_prefix(words) {
            let version = rest.iter().take(64).take_while(|it| **it != b'\n');
            return Some(version.map(|it| char::from(*it)).collect());
        }
    }
    None
}

/// It is right even if a package upgrade has replaced the file since this process started.
fn own_program() -> io::Result<Vec<u8>> {
    fs::read(os::program_of(Pid(std::process::id())))
}

/// Whether the file that a process was started from has been replaced or removed since.
pub(super) fn is_replaced(process: Identity) -> bool {
    fs::read_link(os::program_of(process.pid))
        .is_ok_and(|it| it.to_string_lossy().ends_with(" (deleted)"))
}

/// A copy of this program that is on the plugin folder's file system, and that Nomad does not see.
pub(super) struct Draft(PathBuf);

impl Draft {
    pub(super) fn write(target: &PluginProgram) -> io::Result<Self> {
        remove_drafts(target.folder());
        let folder = target.folder().join(format!("{DRAFT_PREFIX}{}", uuid::Uuid::new_v4()));
        os::create_folder(&folder, Access::Readable, None)?;
        let draft = Self(folder.join(target.path.file_name().unwrap_or_default()));
        os::write_program(&draft.0, &own_program()?).map(|()| draft)
    }

    /// Launches it as the agent would, and checks its handshake. A plugin opens no data folder and
    /// touches no run before it is called.
    pub(super) fn try_out(&self, agent: Option<Identity>, user: UserId) -> io::Result<()> {
        let of_agent = agent.and_then(|it| os::variable(it.pid, "TMPDIR").ok());
        let temporary = of_agent.map_or_else(|| Some(env::temp_dir()), |it| it.map(PathBuf::from));
        let mut command = Command::new(&self.0);
        command.env_clear().current_dir("/").env("NOMAD_PLUGIN_MAGIC_COOKIE", "trial");
        command.envs(temporary.filter(|it| it.has_root() && it.is_dir()).map(|it| ("TMPDIR", it)));
        let line = os::first_line_of(command, user, HANDSHAKE_WITHIN)?;
        let socket = line.strip_prefix("1|2|unix|").and_then(|it| it.strip_suffix("|grpc"));
        let socket =
            Path::new(socket.ok_or_else(|| io::Error::other(format!("it said {line:?}")))?);
        if socket.file_name().is_some_and(|it| it.to_string_lossy().starts_with("plugin-opsctl-")) {
            let _ = fs::remove_file(socket);
        }
        Ok(())
    }

    pub(super) fn rename_to(self, target: &PluginProgram) -> io::Result<()> {
        os::rename_over(&self.0, &target.path)
    }
}

impl Drop for Draft {
    fn drop(&mut self) {
        let _ = self.0.parent().map(os::remove_tree);
    }
}

/// Removes what an interrupted install has left. The audit log's lock keeps two from overlapping.
fn remove_drafts(folder: &Path) {
    for entry in fs::read_dir(folder).into_iter().flatten().flatten() {
        if entry.file_name().to_string_lossy().starts_with(DRAFT_PREFIX) {
            let _ = os::remove_tree(&entry.path());
        }
    }
}
