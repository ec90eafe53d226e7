//! A further command inside a run, for `alloc exec` and script checks.

use std::io;
use std::os::fd::OwnedFd;
use std::os::unix::process::{CommandExt, ExitStatusExt};
use std::process::{Child, Command};

use rustix::pty::{OpenptFlags, ioctl_tiocgptpeer, openpt, unlockpt};
use rustix::termios::{Winsize, tcsetwinsize};
use tokio::io::AsyncRead;
use tokio::net::unix::pipe::{Receiver, Sender};

use super::Containment;
use crate::os::{self, Exec, ExecStreams, Exit, Launch, Pinned};

pub(crate) struct ExecProcess {
    /// `None` once it has been collected.
    child: Option<Child>,
    terminal: Option<OwnedFd>,
}

impl Launch {
    /// Starts `program` with all the settings of this task, in a session of its own. If it cannot be
    /// run, it says so and exits as it would in a shell.
    pub(crate) fn exec(
        &self,
        containment: &Containment,
        program: &str,
        args: &[String],
        streams: ExecStreams,
    ) -> io::Result<Exec> {
        let mut command = Command::new(program);
        let (mut terminal, mut stderr) = (None, None);
        let (stdin, stdout): (OwnedFd, OwnedFd) = if streams == ExecStreams::Terminal {
            let flags = OpenptFlags::RDWR | OpenptFlags::NOCTTY | OpenptFlags::CLOEXEC;
            let master = terminal.insert(openpt(flags)?);
            unlockpt(&*master)?;
            let slave = ioctl_tiocgptpeer(&*master, flags)?;
            super::files::give(&slave.try_clone()?.into(), self.account.as_ref())?;
            command.stdin(slave.try_clone()?).stdout(slave.try_clone()?).stderr(slave);
            (master.try_clone()?, master.try_clone()?)
        } else {
            let ((input, stdin), (stdout, output)) = (io::pipe()?, io::pipe()?);
            let errors = match streams {
                ExecStreams::Separate => {
                    let (reader, writer) = io::pipe()?;
                    stderr = Some(reader.into());
                    writer
                }
                _ => output.try_clone()?,
            };
            command.stdin(input).stdout(output).stderr(errors);
            (stdin.into(), stdout.into())
        };
        let inherit = self.inheritance(containment, containment.cgroup())?;
        let run = self.replacement(program.as_ref(), args)?;
        let complaint = format!("opsctl: cannot run {program}\n");
        // SAFETY: the function only makes system calls, and never returns once it has closed descriptors.
        unsafe {
            command.pre_exec(move || {
                rustix::process::setsid()?;
                if streams == ExecStreams::Terminal {
                    rustix::process::ioctl_tiocsctty(rustix::stdio::stdin())?;
                }
                // The task's cgroup may be frozen. A process that waits there must hold none of the
                // caller's locks, and not the pipe on which `spawn` waits.
                close_all_but_stdio();
                let error = inherit().err().unwrap_or_else(&run);
                let _ = rustix::io::write(rustix::stdio::stderr(), complaint.as_bytes());
                libc::_exit(if error.kind() == io::ErrorKind::NotFound { 127 } else { 126 })
            })
        };
        rustix::io::ioctl_fionbio(&stdin, true)?;
        Ok(Exec {
            stdin: Box::new(Sender::from_owned_fd_unchecked(stdin)?),
            stdout: reader(stdout)?,
            stderr: stderr.map_or_else(|| Ok(Box::new(tokio::io::empty()) as _), reader)?,
            process: ExecProcess { child: Some(command.spawn()?), terminal },
        })
    }
}

/// # Safety
///
/// The owners of those descriptors must never run again.
unsafe fn close_all_but_stdio() {
    // SAFETY: neither call takes a pointer. The first is missing before Linux 5.9.
    unsafe {
        if libc::syscall(libc::SYS_close_range, 3, u32::MAX, 0) != 0 {
            (3..os::open_files().min(1 << 20)).for_each(|it| _ = libc::close(it as i32));
        }
    }
}

fn reader(end: OwnedFd) -> io::Result<Box<dyn AsyncRead + Send + Unpin>> {
    rustix::io::ioctl_fionbio(&end, true)?;
    Ok(Box::new(Receiver::from_owned_fd_unchecked(end)?))
}

impl ExecProcess {
    /// Returns a function that gives the terminal so many rows and columns.
    pub(crate) fn resizer(&mut self) -> impl Fn(u16, u16) + Send + use<> {
        let terminal = self.terminal.take();
        move |ws_row, ws_col| {
            let size = Winsize { ws_row, ws_col, ws_xpixel: 0, ws_ypixel: 0 };
            let _ = terminal.as_ref().map(|terminal| tcsetwinsize(terminal, size));
        }
    }

    pub(crate) async fn wait(&mut self) -> io::Result<Exit> {
        let Some(child) = &mut self.child else { return Ok(Exit::Unknown) };
        os::exited(&Pinned::open_own(child.id())?).await;
        let status = child.wait()?;
        self.child = None;
        Ok(Exit::from_status(status.into_raw()))
    }
}

impl Drop for ExecProcess {
    fn drop(&mut self) {
        let Some(child) = self.child.take() else { return };
        // The number cannot have been reused, because the child has not been collected.
        let group = rustix::process::Pid::from_child(&child);
        let _ = rustix::process::kill_process_group(group, rustix::process::Signal::KILL);
        // A process that waits for a disk can take any time to end.
        let collect = async move {
            if let Ok(process) = Pinned::open_own(child.id()) {
                os::exited(&process).await;
                os::collect_executor(&process);
            }
        };
        let _ = tokio::runtime::Handle::try_current().map(|runtime| runtime.spawn(collect));
    }
}
