//! Stubs for the task driver, which is for Linux only and ends at `parent_process`.

use std::io;
use std::path::{Path, PathBuf};

use super::{Account, Containment, Endpoint};
use crate::model::{Identity, Pid};
use crate::os::{Pinned, Usage};

fn unsupported<T>() -> io::Result<T> {
    Err(io::Error::new(io::ErrorKind::Unsupported, "the task driver is for Linux only"))
}

pub(crate) fn parent_process() -> io::Result<Option<Pinned>> {
    unsupported()
}

pub(crate) fn program_of(_: Pid) -> PathBuf {
    PathBuf::new()
}

pub(crate) async fn connect_socket(_: &Path) -> io::Result<tokio::net::TcpStream> {
    unsupported()
}

pub(crate) fn find_program(_: &str) -> Option<PathBuf> {
    None
}

pub(crate) fn make_executable(_: &Path) -> io::Result<()> {
    unsupported()
}

pub(crate) fn usage(_: Pid) -> Option<Usage> {
    None
}

pub(crate) fn has_only_cgroups_v2() -> bool {
    false
}

impl Account {
    pub(crate) fn ids(_: Option<&Self>) -> io::Result<(u32, Vec<u32>)> {
        unsupported()
    }
}

impl Containment {
    pub(crate) fn listed(&self, _roots: &[Identity]) -> Vec<Pid> {
        Vec::new()
    }

    pub(crate) fn in_task_cgroup(&self, _: &Path, _is_ours: bool, _memory: Option<&Path>) -> Self {
        self.clone()
    }
}

impl Endpoint {
    pub(crate) fn bind_once(_: &Path) -> io::Result<Self> {
        unsupported()
    }
}
