//! A shell in a task. `opsctl alloc exec` runs it, so it is audited like that command.

use std::fs::File;
use std::io::{self, Seek};
use std::process::{Child, Command};

use opsctl::model::{Pid, Platform, Signal, TaskRef};
use opsctl::os::Pinned;

/// Starts this program with the TUI's connection and audit log.
pub(crate) type OwnCommand = Box<dyn Fn() -> io::Result<Command>>;

pub(super) struct Shell {
    child: Child,
    /// opsctl's own messages. On the terminal, the TUI would cover them at once.
    errors: File,
}

impl Shell {
    pub(super) fn start(own: &OwnCommand, task: &TaskRef, platform: Platform) -> io::Result<Self> {
        let shell: &[&str] = match platform {
            Platform::Linux => {
                &["/bin/sh", "-c", "command -v bash >/dev/null && exec bash; exec /bin/sh"]
            }
            Platform::Windows => &["cmd"],
        };
        let (mut command, errors) = (own()?, tempfile::tempfile()?);
        command.args(["alloc", "exec", "--tty", &format!("--task={}", task.name)]);
        command.args([task.alloc.as_str(), "--"]).args(shell).stderr(errors.try_clone()?);
        Ok(Self { child: command.spawn()?, errors })
    }

    pub(super) fn has_ended(&mut self) -> io::Result<bool> {
        Ok(self.child.try_wait()?.is_some())
    }

    /// Asks `alloc exec` to end, which closes the shell's terminal.
    pub(super) fn end(&self) -> io::Result<()> {
        // It has not been waited for, so the PID is still its own.
        Pinned::open_pid(Pid(self.child.id()))?.map_or(Ok(()), |it| it.signal(Signal::Term))
    }

    /// What `alloc exec` has complained of, or else how the shell has ended, unless that was well.
    pub(super) fn trouble(mut self) -> io::Result<Option<String>> {
        self.errors.rewind()?;
        let (said, status) = (io::read_to_string(self.errors)?, self.child.wait()?);
        Ok(match said.split_whitespace().collect::<Vec<_>>().join(" ") {
            said if !said.is_empty() => Some(said),
            _ => (!status.success()).then(|| format!("the shell ended with {status}")),
        })
    }
}
