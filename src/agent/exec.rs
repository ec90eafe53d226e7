//! A further command inside a run, for `alloc exec` and script checks.

use std::borrow::Cow;
use std::io;

use super::Setup;
use super::state::RunKey;
use crate::os::{Exec, ExecStreams};
use crate::supervise;

pub(super) fn start(
    setup: &Setup,
    run: &RunKey,
    command: &[String],
    streams: ExecStreams,
) -> io::Result<Exec> {
    let folder = setup.layout.run(run);
    let spec = folder.read_spec()?;
    let launch = match spec.completed_launch() {
        // A task may delete the file of its secrets once it has started.
        Err(error) if error.kind() == io::ErrorKind::NotFound => Cow::Borrowed(&spec.launch),
        other => other?,
    };
    supervise::exec::start(&folder, &spec.containment, &launch, command, streams)
}
