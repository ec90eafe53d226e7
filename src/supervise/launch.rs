//! The steps of starting an executor. Each can wait for the disk, so they run on a thread.

use std::fs::File;
use std::io;

use tracing::warn;

use super::run::RunSetup;
use crate::executor::{Spec, crash_point, crash_variables, create_outputs};
use crate::os::{self, Pinned};

/// Reads the run's spec, or makes it if it is missing or damaged. The inner error is that of
/// [`RunSetup::prepare`].
pub(super) fn load_spec(setup: &RunSetup) -> io::Result<Result<Spec, String>> {
    use io::ErrorKind::{InvalidData, NotFound, UnexpectedEof};
    let folder = &setup.folder;
    match folder.read_spec() {
        Err(error) if matches!(error.kind(), NotFound | InvalidData | UnexpectedEof) => {
            let spec = (setup.prepare)()?;
            spec.iter().try_for_each(|spec| folder.write(&folder.spec(), spec))?;
            Ok(spec)
        }
        read => read.map(Ok),
    }
}

/// Makes all that an executor needs in the run's folder. The inner error is as in [`load_spec`].
pub(super) fn prepare(setup: &RunSetup, is_new: bool) -> io::Result<Result<(), String>> {
    let spec = load_spec(setup)?;
    if let (Ok(spec), true) = (&spec, is_new) {
        match setup.containment.reserve() {
            Err(error) if os::is_shortage(&error) => return Err(error),
            Err(error) => {
                warn!(%error, "systemd made no scope, so its limits may not apply to tasks")
            }
            Ok(()) => {}
        }
        create_outputs(&setup.folder, spec)?;
        os::create_file(&setup.folder.permit(), File::options().write(true), None)?;
    }
    crash_point("agent-prepared");
    Ok(spec.map(drop))
}

/// Returns the executor and its standard error.
pub(super) fn spawn_executor(setup: &RunSetup) -> io::Result<(Pinned, File)> {
    let executor = os::spawn_executor(setup.folder.path(), &crash_variables())?;
    crash_point("agent-spawned");
    Ok(executor)
}
