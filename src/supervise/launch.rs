//! The steps of starting an executor. Each can wait for the disk, so they run on a thread.

use std::fs::File;
use std::io;

use tracing::warn;

use super::run::RunSetup;
use crate::executor::{RunFolder, Spec, crash_point, crash_variables, create_outputs};
use crate::os::{self, Pinned};

/// Asks for the run's place in the cgroup tree, which can take systemd a while.
pub(super) fn reserve(setup: &RunSetup) -> io::Result<()> {
    match setup.containment.reserve() {
        Err(error) if os::is_shortage(&error) => return Err(error),
        Err(error) => warn!(%error, "systemd made no scope, so its limits may not apply to tasks"),
        Ok(()) => {}
    }
    Ok(())
}

/// Reads the run's spec, or makes it if it is missing or damaged. A run that `is_new` has had no
/// executor, and also gets what its first one needs. The inner error is that of [`RunSetup::prepare`].
pub(super) fn prepare(setup: &RunSetup, is_new: bool) -> io::Result<Result<Spec, String>> {
    let folder = &setup.folder;
    let (spec, is_saved) = match os::unless_damaged(folder.read_spec())? {
        Some(spec) => (spec, true),
        None => match (setup.prepare)()? {
            Ok(spec) => (spec, false),
            Err(why) => return Ok(Err(why)),
        },
    };
    if is_new {
        create_outputs(folder, &spec)?;
    }
    if is_new && !is_saved {
        os::create_file(&folder.permit(), File::options().write(true), None)?;
    }
    // The spec comes last, for the sake of `has_used_permit`.
    if !is_saved {
        folder.write(&folder.spec(), &spec)?;
    }
    Ok(Ok(spec))
}

/// Whether an executor has set out to start the command, whatever the record says now.
pub(super) fn has_used_permit(folder: &RunFolder) -> bool {
    folder.spec().exists() && folder.permit().try_exists().is_ok_and(|exists| !exists)
}

/// Returns the executor and its standard error.
pub(super) fn spawn_executor(setup: &RunSetup) -> io::Result<(Pinned, File)> {
    crash_point("agent-prepared");
    let executor = os::spawn_executor(setup.folder.path(), &crash_variables())?;
    crash_point("agent-spawned");
    Ok(executor)
}
