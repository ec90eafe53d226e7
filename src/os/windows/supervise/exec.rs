//! A further command inside a run, for `alloc exec` and script checks.

use std::io;
use std::os::windows::io::{AsHandle, OwnedHandle};

use tokio::fs::File;
use windows_sys::Win32::System::Threading::CREATE_NO_WINDOW;

use super::Containment;
use crate::model::Signal;
use crate::os::windows::spawn::Spawn;
use crate::os::{self, Exec, ExecStreams, Exit, Launch, Pinned};

/// What it has started stays in the run's job until the run ends.
pub(crate) struct ExecProcess(Pinned);

impl Launch {
    /// Starts `program` with all the settings of this task.
    pub(crate) fn exec(
        &self,
        containment: &Containment,
        program: &str,
        args: &[String],
        streams: ExecStreams,
    ) -> io::Result<Exec> {
        if streams == ExecStreams::Terminal {
            let why = "the agent gives no terminal on Windows; use --no-tty";
            return Err(io::Error::new(io::ErrorKind::Unsupported, why));
        }
        let ((input, stdin), (stdout, output), (stderr, errors)) =
            (io::pipe()?, io::pipe()?, io::pipe()?);
        let errors = if streams == ExecStreams::Merged { &output } else { &errors };
        let hold = containment.hold()?;
        let command = Spawn {
            program: program.into(),
            arguments: args.iter().map(Into::into).collect(),
            variables: Some(self.env.clone().into_iter().collect()),
            directory: Some(self.directory.clone()),
            stdio: [input.as_handle(), output.as_handle(), errors.as_handle()].map(Some),
            job: Some(&hold.0),
            flags: CREATE_NO_WINDOW,
        };
        let file = |end: OwnedHandle| Box::new(File::from_std(end.into()));
        Ok(Exec {
            process: ExecProcess(command.start()?),
            stdin: file(stdin.into()),
            stdout: file(stdout.into()),
            stderr: file(stderr.into()),
        })
    }
}

impl ExecProcess {
    /// There is no terminal to resize.
    pub(crate) fn resizer(&mut self) -> fn(u16, u16) {
        |_, _| {}
    }

    pub(crate) async fn wait(&mut self) -> io::Result<Exit> {
        os::exited(&self.0).await;
        Ok(self.0.exit())
    }
}

impl Drop for ExecProcess {
    fn drop(&mut self) {
        let _ = self.0.signal(Signal::Kill);
    }
}
