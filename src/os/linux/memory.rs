//! A process's memory, without counting shared pages in full.

use std::io;

use super::procfs::Folder;
use super::table::process;
use crate::model::Identity;

/// Its PSS in bytes: each page is divided among the processes that share it. Zero once it has ended.
///
/// The kernel walks the process's page tables for this, so it is slow for a large one.
pub fn proportional_memory(identity: &Identity) -> io::Result<u64> {
    let rollup = Folder::of(identity.pid).and_then(|folder| folder.text("smaps_rollup"));
    if !process(identity.pid)?.is_some_and(|it| it.is_alive() && it.identity.is(identity)) {
        return Ok(0);
    }
    let kib = |line: &str| line.strip_prefix("Pss:")?.split_whitespace().next()?.parse().ok();
    let kib: Option<u64> = rollup?.lines().find_map(kib);
    Ok(kib.ok_or_else(|| io::Error::other("smaps_rollup has no Pss"))? << 10)
}
