//! What a full-screen program needs to know about its terminal and job control.

use std::{env, io, mem, ptr};

use tokio::signal::unix::{Signal, SignalKind, signal};

use crate::os::Interruption;

/// The signals that would otherwise end or stop the program before it has restored the terminal.
pub struct Interruptions(Vec<(Signal, Interruption)>);

impl Interruptions {
    pub fn listen() -> io::Result<Self> {
        Self::of(&[
            (libc::SIGHUP, Interruption::Leave),
            (libc::SIGINT, Interruption::Leave),
            (libc::SIGQUIT, Interruption::Leave),
            (libc::SIGTERM, Interruption::Leave),
            (libc::SIGTSTP, Interruption::Suspend),
            (libc::SIGCONT, Interruption::Resumed),
        ])
    }

    pub(super) fn of(meanings: &[(libc::c_int, Interruption)]) -> io::Result<Self> {
        let listen = |&(number, meaning)| Ok((signal(SignalKind::from_raw(number))?, meaning));
        meanings.iter().map(listen).collect::<io::Result<_>>().map(Self)
    }

    pub async fn next(&mut self) -> Interruption {
        std::future::poll_fn(|context| {
            let mut signals = self.0.iter_mut();
            let arrived = signals
                .find_map(|(it, meaning)| it.poll_recv(context).is_ready().then_some(*meaning));
            arrived.map_or(std::task::Poll::Pending, std::task::Poll::Ready)
        })
        .await
    }
}

/// Stops this job as Ctrl-Z would, and returns when it is continued. Call it on the main thread.
///
/// If no shell could continue the job, the kernel drops the signal and this returns at once.
pub fn suspend() {
    // SAFETY: an all-zero action is the default one, and the previous handler is restored.
    unsafe {
        let (default, mut ours): (libc::sigaction, libc::sigaction) = mem::zeroed();
        libc::sigaction(libc::SIGTSTP, &default, &mut ours);
        libc::kill(0, libc::SIGTSTP);
        libc::sigaction(libc::SIGTSTP, &ours, ptr::null_mut());
    }
}

/// Whether the locale says that the terminal takes UTF-8.
pub fn terminal_takes_utf8() -> bool {
    let set = |name| env::var(name).ok().filter(|value| !value.is_empty());
    let locale = ["LC_ALL", "LC_CTYPE", "LANG"].into_iter().find_map(set).unwrap_or_default();
    locale.to_ascii_lowercase().replace('-', "").contains("utf8")
}
