//! Stopping processes that are about to be killed, with no risk of leaving them stopped.
//!
//! opsctl can be interrupted, killed or suspended between SIGSTOP and SIGKILL. So a helper process
//! is told of each process first, and kills it if opsctl has not done so in time.

use std::io::{self, BufRead, Read, Write};
use std::os::unix::process::CommandExt;
use std::process::{Child, Command, Stdio, exit};
use std::sync::mpsc;
use std::time::Instant;
use std::{env, thread};

use super::pinned::Pinned;
use crate::model::termination::LONGEST_FREEZE;
use crate::model::{Identity, Signal};

const HELPER: &str = "--kill-frozen";

/// Whatever it has frozen is killed when it is dropped, when this process ends, or a few seconds
/// after it was made, whichever comes first.
pub(crate) struct Freezer(Child);

impl Freezer {
    pub(crate) fn start() -> io::Result<Self> {
        let mut command = Command::new("/proc/self/exe");
        command.arg0("opsctl").arg(HELPER).env_clear().current_dir("/");
        command.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::null());
        let mut freezer = Self(command.spawn()?);
        // The helper answers once the terminal's signals can no longer end it.
        freezer.0.stdout.take().ok_or(io::ErrorKind::BrokenPipe)?.read_exact(&mut [0])?;
        Ok(freezer)
    }

    pub(crate) fn freeze(&mut self, process: &Pinned) -> io::Result<()> {
        let helper = self.0.stdin.as_mut().ok_or(io::ErrorKind::BrokenPipe)?;
        helper.write_all(format!("{}\n", process.identity()).as_bytes())?;
        process.signal(Signal::Stop)
    }
}

impl Drop for Freezer {
    fn drop(&mut self) {
        // This closes the helper's input first.
        let _ = self.0.wait();
    }
}

/// Does the helper's work and exits, if this process is the helper.
pub(super) fn run_if_helper() {
    if !env::args_os().skip(1).eq([HELPER]) {
        return;
    }
    let _ = rustix::process::setsid();
    // SAFETY: ignoring a signal runs no code.
    unsafe { libc::signal(libc::SIGTERM, libc::SIG_IGN) };
    let (sender, frozen) = mpsc::channel::<Identity>();
    thread::spawn(move || {
        let lines = io::stdin().lock().lines().map_while(Result::ok);
        lines.filter_map(|line| line.parse().ok()).try_for_each(|it| sender.send(it))
    });
    let _ = io::stdout().write_all(b"\n");
    let deadline = Instant::now() + LONGEST_FREEZE * 2;
    let in_time = || frozen.recv_timeout(deadline.checked_duration_since(Instant::now())?).ok();
    let so_far: Vec<_> = std::iter::from_fn(in_time).collect();
    for identity in so_far.into_iter().chain(frozen) {
        let _ = Pinned::open(&identity).map(|it| it.map(|it| it.signal(Signal::Kill)));
    }
    exit(0)
}
