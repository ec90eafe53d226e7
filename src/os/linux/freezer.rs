//! Stopping processes that are about to be killed, with no risk of leaving them stopped.
//!
//! opsctl can be interrupted, killed or suspended between SIGSTOP and SIGKILL. So a helper process
//! is told of each process first, and kills it if opsctl has not done so in time.

use std::env;
use std::io::{self, BufRead, Read, Write};
use std::os::unix::process::CommandExt;
use std::process::{Child, Command, Stdio, exit};
use std::time::Instant;

use super::pinned::Pinned;
use super::wait::poll;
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
    let _ = io::stdout().write_all(b"\n");
    let so_far = input_until(Instant::now() + LONGEST_FREEZE * 2);
    let lines = so_far.as_slice().chain(io::stdin().lock()).lines().map_while(Result::ok);
    for identity in lines.filter_map(|line| line.parse::<Identity>().ok()) {
        let _ = Pinned::open(&identity).map(|it| it.map(|it| it.signal(Signal::Kill)));
    }
    exit(0)
}

/// Reads stdin until it ends or the time is up. It uses no thread, because the helper may have got
/// the host's last PID.
fn input_until(deadline: Instant) -> Vec<u8> {
    let (stdin, mut input, mut chunk) = (rustix::stdio::stdin(), Vec::new(), [0; 4096]);
    while let Some(left) = deadline.checked_duration_since(Instant::now()) {
        let read = |is_ready| if is_ready { rustix::io::read(stdin, &mut chunk) } else { Ok(0) };
        match poll([stdin], Some(left)).and_then(read) {
            Ok(length @ 1..) => input.extend(&chunk[..length]),
            Err(rustix::io::Errno::INTR) => {}
            Ok(0) | Err(_) => break,
        }
    }
    input
}
