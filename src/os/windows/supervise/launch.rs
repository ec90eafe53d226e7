//! Starting executors and tasks.

use std::fs::File;
use std::io;
use std::os::windows::io::{AsHandle, OwnedHandle};
use std::path::Path;

use serde::{Deserialize, Serialize};
use windows_sys::Win32::System::Console::SetConsoleCtrlHandler;
use windows_sys::Win32::System::Threading::{CREATE_BREAKAWAY_FROM_JOB, CREATE_NO_WINDOW};

use super::{Containment, remember_child};
use crate::model::Identity;
use crate::os::windows::file::for_writing;
use crate::os::windows::spawn::{Spawn, own_program};
use crate::os::{Launch, Pinned, own_identity};

/// The user that a task runs as. Never constructed: on Windows, tasks run as the agent's user.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct Account {
    pub name: String,
    pub home: String,
}

impl Account {
    pub(crate) fn find(_name: &str) -> io::Result<Self> {
        let why = "on Windows a task runs as the agent's user; leave `user` out";
        Err(io::Error::new(io::ErrorKind::Unsupported, why))
    }
}

/// Starts `<this program> executor <folder>` with only `variables` as its environment.
/// Returns the executor and its standard error, which says why it failed if it exits at once.
pub(crate) fn spawn_executor(
    folder: &Path,
    variables: &[(&str, String)],
) -> io::Result<(Pinned, File)> {
    let (errors, stderr) = io::pipe()?;
    let mut executor = own_program(&["executor".as_ref(), folder.as_os_str()], variables)?;
    executor.stdio[2] = Some(stderr.as_handle());
    // Leave the agent's job, if any, which may end with the agent. Some jobs forbid leaving.
    executor.flags |= CREATE_BREAKAWAY_FROM_JOB;
    let started = executor.start().or_else(|_| {
        executor.flags &= !CREATE_BREAKAWAY_FROM_JOB;
        executor.start()
    });
    Ok((started?, OwnedHandle::from(errors).into()))
}

/// The executor starts detached, so this only resets what tasks would inherit from the agent.
pub(crate) fn become_executor() -> io::Result<Identity> {
    // SAFETY: with no handler, the call only stops Ctrl-C from being ignored.
    unsafe { SetConsoleCtrlHandler(None, 0) };
    own_identity()
}

/// Does nothing here: the agent polls the record until it finds the executor there.
pub(crate) fn settle() {}

impl Launch {
    /// Starts the command inside `containment`, which the caller holds, on a console of its own.
    ///
    /// The command runs only after `announce` succeeds. So even if the caller dies, no unannounced
    /// command is left running.
    pub(crate) fn spawn(
        &self,
        containment: &Containment,
        [stdout, stderr]: [Option<File>; 2],
        announce: impl FnOnce(Identity) -> io::Result<()>,
    ) -> io::Result<()> {
        let hold = containment.hold()?;
        // Cygwin and MSYS programs cannot write to a handle that only appends.
        let [stdout, stderr] =
            [stdout, stderr].map(|file| file.as_ref().map(for_writing).transpose());
        let (stdout, stderr) = (stdout?, stderr?);
        let task = Spawn {
            program: self.program.clone(),
            arguments: self.args.iter().map(Into::into).collect(),
            variables: Some(self.env.clone().into_iter().collect()),
            directory: Some(self.directory.clone()),
            stdio: [None, stdout.as_ref(), stderr.as_ref()].map(|file| file.map(File::as_handle)),
            job: Some(&hold.0),
            flags: CREATE_NO_WINDOW,
        };
        task.start_after(announce).map(remember_child)
    }
}
