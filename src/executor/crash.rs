//! Named places at which a test can make the agent or an executor die. Absent from release builds.

use std::fs;
use std::path::Path;

/// Names a folder. A file in it, named after a crash point, arms that point for one crash.
const VARIABLE: &str = "OPSCTL_CRASH_POINTS";

/// Dies on the spot, as if killed, if a test has armed this point.
pub(crate) fn crash_point(name: &str) {
    if cfg!(debug_assertions)
        && let Some(folder) = std::env::var_os(VARIABLE)
        && fs::remove_file(Path::new(&folder).join(name)).is_ok()
    {
        crate::os::die();
    }
}

/// What an executor needs in its environment for its crash points to work.
pub(crate) fn crash_variables() -> Vec<(&'static str, String)> {
    let folder = std::env::var(VARIABLE).ok().filter(|_| cfg!(debug_assertions));
    folder.map(|folder| (VARIABLE, folder)).into_iter().collect()
}
