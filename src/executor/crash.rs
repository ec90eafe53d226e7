//! Named places at which a test can make the agent or an executor die. Absent from release builds.

use std::fs;
use std::path::Path;

use crate::model::Signal;
use crate::os::{self, Pinned};

/// Names a folder. A file in it, named after a crash point, arms that point for one crash.
const VARIABLE: &str = "OPSCTL_CRASH_POINTS";

/// Dies on the spot, as if killed, if a test has armed this point. If the file says `freeze`, it
/// stops as if by SIGSTOP instead.
pub(crate) fn crash_point(name: &str) {
    if cfg!(debug_assertions)
        && let Some(path) = std::env::var_os(VARIABLE).map(|folder| Path::new(&folder).join(name))
        && let Ok(how) = fs::read(&path)
        && fs::remove_file(&path).is_ok()
    {
        if how != b"freeze" {
            os::die();
        }
        let me = os::own_identity().and_then(|me| Pinned::open(&me));
        let _ = me.ok().flatten().map(|me| me.signal(Signal::Stop));
    }
}

/// What an executor needs in its environment for its crash points to work.
pub(crate) fn crash_variables() -> Vec<(&'static str, String)> {
    let folder = std::env::var(VARIABLE).ok().filter(|_| cfg!(debug_assertions));
    folder.map(|folder| (VARIABLE, folder)).into_iter().collect()
}
